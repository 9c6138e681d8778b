#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/greedy_seeding.hpp"
#include "base/lloyd_state.hpp"
#include "base/row_block.hpp"
#include "base/thread_pool.hpp"
#include "engine/backend/device.hpp"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans::balance {
struct Step;
}

namespace flashkmeans::engine {

class MiniBatchOps;

constexpr int32_t kMostNearest = 256;

struct Shape {
  DType type = DType::f32;
  int32_t dims = 0;
  int32_t clusters = 0;
  int32_t problems = 1;
  Metric metric = Metric::l2;
  int64_t rows = 0;        ///< On this device, all blocks and problems together.
  int32_t block_rows = 0;  ///< Of the largest block.
  /// Every row starts on a 16-byte boundary. Dense rows in the engine's own buffers do if their size allows it.
  bool aligned = false;
  bool iterates = true;  ///< False if each row is assigned only once, and nothing is summed.
  Tuning tuning = {};
  Switch search = Switch::off;
  int32_t nearest = 0;    ///< If not 0, the model is of one problem and serves only `list_nearest`, with this many.
  bool one_pass = false;  ///< Blocks have no weights, and go only through `prepare_and_assign` and `measure`.
  bool has_lloyd = true;  ///< False for a fit with none of Lloyd's iterations, such as most by mini-batches.

  /// Whether later passes gain from what one has learnt or built.
  [[nodiscard]] bool repeats_passes() const { return iterates && has_lloyd; }
};

/// Device memory that a back end needs, beyond what `Model` and `Block` name.
struct Footprint {
  size_t workspace = 0;      ///< For a model, with scratch for one block. Never shrinks as `block_rows` grows.
  size_t state_per_row = 0;  ///< For `Block::state`.
  size_t copy_per_row = 0;   ///< For `Block::copy`; 0 if the back end reads these rows as they are.
  /// The largest block worth having: its scratch stays small and it takes well under a second. It does not depend on
  /// `Shape::block_rows`. A batch is one block and may exceed it.
  int32_t best_block_rows = 0;
  size_t host_heap = 0;  ///< Not device memory.
};

/// The centroids of a run and what goes with them, in device memory.
struct Model {
  Shape shape;
  double* centroids = nullptr;  ///< problems x clusters x dims.
  double* origins = nullptr;    ///< problems x dims: each problem's first row, from which `Scatter` is measured.
  /// One for each problem. Problems that are not `running` are passed over. Null: none is passed over.
  RunStatus* status = nullptr;
  void* workspace = nullptr;
  /// If it has values, they are the same centroids as the caller stored them, which may be quicker to read.
  RowBlock stored_centroids = {};
};

struct Block {
  RowBlock rows;
  int32_t* labels = nullptr;
  void* state = nullptr;  ///< The back end's own record of each row.
  void* copy = nullptr;   ///< The rows as the filter reads them.
  /// May be null. `assign` may give any label to a row whose squared distance to every centroid is at least its
  /// ceiling. Those are normal numbers or infinite. Only for a model that does not iterate.
  const float* ceilings = nullptr;
};

enum class Visit {
  first,  ///< The labels hold nothing yet.
  again,  ///< Labels and state are as the previous `assign` left them, and exactly one `finalize` has moved the
          ///< centroids since. `prepare_rows` may have been repeated in between.
};

struct UpdateRule {
  SumLayout layout;
  int32_t frozen = 0;
  int32_t max_iter = 0;
  /// If an unfrozen cluster is empty, change nothing and set the problem's state to `needs_refill`.
  bool halt_on_empty = false;
  IterationRecord* history = nullptr;  ///< problems x kHistoryDepth.
  double most_explained = 0;  ///< Raises that of every status, so that a single problem need not upload its own.
};

/// The arithmetic of k-means. Calls only enqueue on the compute lane and never allocate; all pointers are device
/// memory. Several models can take turns. Every back end gives the same bits. The exception to the first rule is a
/// large `assign` to new centroids, which may wait for the device while it plans a search.
/// A row's values are always taken as float64, and divided by its divisor if the block has divisors.
class Ops {
 public:
  virtual ~Ops() = default;

  [[nodiscard]] virtual Footprint footprint(const Shape& shape) const = 0;

  /// Comes first for a model. Initialises the workspace, chooses the filter's centre and scale from a sample of these
  /// rows (which may be invalid; their divisors are not set yet), and sets `origins` from their first rows.
  virtual void begin(const Model& model, const RowBlock& rows) = 0;

  /// Fills the block's divisors, copy and state. Needed before `assign` whenever one of those was overwritten.
  /// With `counters`, also adds the rows to it and to `scatter`, which has one entry for each problem. Without
  /// `scatter`, only the counters of faults and of weights need be right.
  virtual void prepare_rows(const Model& model, const Block& block, SurveyCounters* counters, Scatter* scatter) = 0;

  /// Adds `value_fingerprint` of every value and weight, as stored, to `sum`.
  virtual void fingerprint(const RowBlock& rows, uint64_t* sum) = 0;

  /// Needed before `assign` whenever the centroids have changed. `again`: they were the last to be prepared, and
  /// only one `finalize` has changed them since.
  virtual void prepare_centroids(const Model& model, Visit visit) = 0;

  /// Labels the block. With `sums`, a first visit adds every row to its cluster, and a later one moves the rows whose
  /// label changed and adds their number to the change counter.
  virtual void assign(const Model& model, const Block& block, Visit visit, const SumLayout& layout, int64_t* sums) = 0;

  /// `prepare_rows` without a scatter, then a first `assign` without sums. A back end may do both in one read.
  virtual void prepare_and_assign(const Model& model, const Block& block, SurveyCounters* counters) {
    prepare_rows(model, block, counters, nullptr);
    assign(model, block, Visit::first, {}, nullptr);
  }

  /// Adds every row to the cluster of its label.
  virtual void sum_by_label(const Model& model, const Block& block, const SumLayout& layout, int64_t* sums) = 0;

  /// Writes each row's `shape.nearest` nearest centroids and their distances, by distance and then by index.
  /// The first is also the row's label.
  virtual void list_nearest(const Model& model, const Block& block, int32_t* centroids, double* distances) = 0;

  /// Moves each unfrozen cluster that is not empty to its mean, `round_exact(sum) / mass`, scaled to unit length
  /// unless the metric is l2. Then calls `close_iteration`. Empty clusters add 0 to the record. Needs `status`.
  virtual void finalize(const Model& model, const UpdateRule& rule, const int64_t* sums) = 0;

  /// Each row's squared distance to the centroid of its label. Each output may be null. `inertia` (one for each
  /// problem) gains weight * distance and `counts` (problems x clusters) the rows. No problem is passed over.
  virtual void measure(const Model& model, const Block& block, double* distances, WideSum* inertia,
                       int64_t* counts) = 0;

  /// Adds every row, with its weight if the block has weights, to the only cluster of `layout`.
  virtual void sum_columns(const RowBlock& rows, const SumLayout& layout, int64_t* sums) = 0;

  /// to[i] += from[i]
  virtual void add(int64_t* to, const int64_t* from, int64_t count) = 0;

  /// Copies the picked rows densely, as stored. Without picks, the first `count`.
  virtual void gather(const RowBlock& rows, const int32_t* picks, int32_t count, void* out) = 0;

  /// Writes all rows densely as float64, scaled to unit length if `unit`. The block has no divisors.
  /// With `counters`, the first invalid row goes to `bad_centroid`.
  virtual void widen(const RowBlock& rows, bool unit, double* out, SurveyCounters* counters) = 0;

  /// Writes `order` and `offsets` as `Outputs` describes them, from the labels of `rows`; only its row counts matter.
  [[nodiscard]] virtual size_t group_scratch(const RowBlock& rows, int32_t clusters) const = 0;
  virtual void group(const RowBlock& rows, int32_t clusters, const int32_t* labels, int64_t* order, int64_t* offsets,
                     void* scratch) = 0;

  /// Greedy k-means++ as base/greedy_seeding.hpp defines it, on problems of at most `kMaxGreedyRows` rows.
  /// `picks` (problems x draw.picks) receives row numbers of the block.
  [[nodiscard]] virtual size_t greedy_scratch(const RowBlock& rows, const GreedyDraw& draw) const = 0;
  virtual void seed_greedily(const RowBlock& rows, const GreedyDraw& draw, int32_t* picks, void* scratch) = 0;

  /// The arithmetic of size limits, as base/balance defines it.
  virtual void for_each(int64_t items, const balance::Step& step) = 0;

  virtual MiniBatchOps& minibatch() = 0;
};

struct Backend {
  std::unique_ptr<Device> device;
  std::unique_ptr<Ops> ops;  ///< Refers to `device`.
};

using BackendFactory = std::function<Backend(ThreadPool&)>;

}  // namespace flashkmeans::engine
