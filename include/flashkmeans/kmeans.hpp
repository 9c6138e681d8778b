#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "flashkmeans/error.hpp"
#include "flashkmeans/export.h"
#include "flashkmeans/resources.hpp"
#include "flashkmeans/rows.hpp"

namespace flashkmeans {

enum class Metric { l2, cosine, dot };
enum class Init { kmeans_plus_plus, random };
enum class EmptyClusters { farthest, keep };
enum class Phase { checking, seeding, iterating, labelling, training };

struct IterationStats {
  double inertia = 0;  ///< After the update. Good to about five digits at the least, and usually to twelve.
  double shift = 0;    ///< Summed squared movement of the centroids.
  double changed = 0;  ///< Share of labels that changed; out of core, among the rows whose labels stay in memory.
  int64_t refilled = 0;
};

struct Progress {
  Phase phase = Phase::checking;
  int run = 0;            ///< Which of `n_init`, from 0.
  int iteration = 0;      ///< Iterations finished in this run.
  int64_t rows_done = 0;  ///< In the current pass, by this rank.
  int64_t rows_total = 0;
  IterationStats last = {};  ///< Of the latest finished iteration.
};

/// All that is needed to continue a run on one problem, on any hardware and any number of ranks.
struct Checkpoint {
  uint64_t data_fingerprint = 0;  ///< Of the rows and the weights.
  int run = 0;
  int iteration = 0;
  bool converged = false;
  std::vector<double> centroids;  ///< Empty if the run has not been seeded yet.
  /// After an iteration with empty clusters, or the last without `relabel`. During mini-batch training, which has
  /// `iteration` 0, the bits of its state. After it, `iteration` and `history` count the points of its running loss
  /// too.
  std::vector<double> previous_centroids;
  std::vector<IterationStats> history;

  /// The best of the earlier runs of `n_init`.
  std::vector<double> best_centroids;
  std::vector<IterationStats> best_history;
  double best_inertia = 0;
  bool best_converged = false;
};

struct Options {
  int64_t clusters = 0;  ///< May stay 0 when `start` holds all centroids.
  Init init = Init::kmeans_plus_plus;
  /// Starting centroids, one set for all problems or one for each. If fewer than `clusters`, `init` adds the rest.
  MatrixView start = {};
  int64_t frozen = 0;  ///< This many leading centroids of `start` never move.
  int max_iter = 300;
  double tol = 1e-4;
  uint64_t seed = 0;
  int n_init = 1;
  Metric metric = Metric::l2;
  EmptyClusters empty = EmptyClusters::farthest;
  Rows weights = {};   ///< One column with a value for every row, problem after problem.
  int64_t sample = 0;  ///< Train on this many seeded rows, then label all. 0: train on all.
  /// Off: labels and counts are those of the last iteration's assignment, made before the centroids' last move.
  /// Inertia and distances are to the returned centroids. With several runs or a sample, it is always on.
  bool relabel = true;

  /// Called on the calling thread, at least once a second. Returning false ends the call with `ErrorCode::cancelled`.
  std::function<bool(const Progress&)> on_progress = {};
  /// Called between iterations once `checkpoint_seconds` have passed, and before a cancelled call ends.
  std::function<void(const Checkpoint&)> on_checkpoint = {};
  double checkpoint_seconds = 30;
  const Checkpoint* resume = nullptr;
};

/// Mini-batch training: good centroids in far less time than Lloyd's iterations take. It starts from `Options::start`
/// and seeded rows, whatever `init` says. Labels are as exact as ever; with `relabel` off and nothing else that needs
/// them (iterations, several runs, a sample) there are none, nor counts, and the inertia is an estimate.
/// A history begins with `history.size() - iterations` points of the running loss.
struct MiniBatch {
  double epochs = 0;  ///< Rows visited, as a multiple of their number. 0: `default_epochs`.
  int max_iter = 0;   ///< Lloyd iterations afterwards, in place of `Options::max_iter`.
};

FLASHKMEANS_API double default_epochs(int64_t rows, int64_t dims, int64_t clusters);

/// The caller's own buffers, problem after problem. What is given here is left out of the `Result`.
struct Outputs {
  Location location = Location::host;
  double* centroids = nullptr;
  int64_t* counts = nullptr;
  int32_t* labels = nullptr;
  double* distances = nullptr;  ///< Squared. Computed only if asked for, here or by the sink.
  int64_t* order = nullptr;     ///< Row numbers within each problem, grouped by cluster and ascending in each.
  int64_t* offsets = nullptr;   ///< `clusters + 1` positions in `order` for each problem.
  RowSink* sink = nullptr;      ///< Takes the place of `labels` and `distances`. Each rank's sink gets its own rows.
};

/// Takes lists of nearest centroids piece by piece, so that they need not fit in memory.
class FLASHKMEANS_API NearestSink {
 public:
  virtual ~NearestSink() = default;
  /// The lists of the rows from `first` on. Each row comes once, in any order, one call at a time.
  virtual void write(int64_t first, std::span<const int32_t> centroids, std::span<const double> distances) = 0;
};

/// Asks for each row's nearest centroids and their squared distances, in order of distance and then of index.
/// Give either both buffers, with room for `count` values a row, or the sink.
struct Nearest {
  int count = 0;  ///< Up to 256, and to the number of clusters. 0: no lists.
  Location location = Location::host;
  int32_t* centroids = nullptr;
  double* distances = nullptr;
  NearestSink* sink = nullptr;
};

/// The most rows that a cluster may have. Give one of the two.
struct SizeLimit {
  int64_t max_size = 0;
  double balance = 0;  ///< From 1 up: the limit is this many times the mean size, rounded up.
  Location location = Location::host;
  /// If not null, receives a price for each cluster, problem after problem. Nearly every row's label has the least
  /// distance plus price.
  double* prices = nullptr;
};

/// Training under a size limit is longer.
FLASHKMEANS_API double default_epochs(int64_t rows, int64_t dims, int64_t clusters, const SizeLimit& limit);

struct Summary {
  double inertia = 0;
  int iterations = 0;
  bool converged = false;
  std::vector<IterationStats> history;
};

/// How the rows of one rank are laid out.
struct MemoryPlan {
  std::string device;  ///< Such as "cpu" or "cuda:0".
  int64_t block_rows = 0;
  int64_t resident_rows = 0;  ///< Stay where they are computed on.
  int64_t cached_rows = 0;    ///< Stay in host memory and cross the bus in every pass.
  int64_t streamed_rows = 0;  ///< Are read again in every pass.
  int64_t device_bytes = 0;
  int64_t host_bytes = 0;
};

struct Timings {
  double checking = 0;
  double seeding = 0;
  double iterating = 0;
  double labelling = 0;
  std::vector<double> iterations;  ///< Seconds for each iteration of the last run.
};

struct Result {
  int64_t clusters = 0;
  int64_t dims = 0;
  std::vector<double> centroids;
  std::vector<int64_t> counts;
  std::vector<int32_t> labels;
  std::vector<Summary> problems;
  MemoryPlan memory;
  Timings seconds;
};

/// Keeps a device, its threads and its memory between calls, so that a repeated call allocates nothing.
/// One thread may use a plan at a time; separate plans are independent.
class FLASHKMEANS_API Plan {
 public:
  explicit Plan(const Resources& resources = {});
  Plan(Plan&&) noexcept;
  Plan& operator=(Plan&&) noexcept;
  ~Plan();

  /// The result is valid until the next call.
  const Result& fit(const Rows& rows, const Options& options, const Outputs& outputs = {});
  const Result& fit_minibatch(const Rows& rows, const Options& options, const MiniBatch& method = {},
                              const Outputs& outputs = {});
  /// Labels rows. Of the options, only `metric`, `weights` and `on_progress` apply. Centroids that are on the
  /// device are not copied into the result.
  const Result& assign(const Rows& rows, const MatrixView& centroids, const Options& options = {},
                       const Outputs& outputs = {});
  /// What `fit` would do, without reading a row.
  MemoryPlan memory_plan(const Rows& rows, const Options& options);
  MemoryPlan minibatch_memory_plan(const Rows& rows, const Options& options, const MiniBatch& method = {});
  void set_stream(void* stream);
  /// Holds for all later calls, until it is set again. A fit then needs `Options::relabel`.
  void set_nearest(const Nearest& nearest);
  /// Whether a lower bound rules out centroids before they are scored. Like `Tuning`, it changes no result.
  void set_search(Switch search);
  /// Holds for all later calls, until it is set again; `{}` is no limit. Labels then have an inertia within 1% of the
  /// least that the limit allows. It takes no weights, and a fit needs `Options::relabel`.
  void set_size_limit(const SizeLimit& limit);
  /// From now on `assign` labels by the least distance plus price, with no limit. Give one for each cluster, once or
  /// for each problem; they are copied. Empty: by distance alone.
  void set_prices(std::span<const double> prices);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

FLASHKMEANS_API Result fit(const Rows& rows, const Options& options, const Resources& resources = {},
                           const Outputs& outputs = {});
FLASHKMEANS_API Result fit_minibatch(const Rows& rows, const Options& options, const MiniBatch& method = {},
                                     const Resources& resources = {}, const Outputs& outputs = {});
FLASHKMEANS_API Result assign(const Rows& rows, const MatrixView& centroids, const Options& options = {},
                              const Resources& resources = {}, const Outputs& outputs = {});

}  // namespace flashkmeans
