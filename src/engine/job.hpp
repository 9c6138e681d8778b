#pragma once

#include <mutex>
#include <vector>

#include "engine/memory_pool.hpp"
#include "engine/row_input.hpp"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans::engine {

/// Where one output goes, if anywhere.
template <class T>
struct Target {
  T* data = nullptr;
  bool at_hand = false;  ///< The back end can write to it.

  explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] Target from(int64_t index) const { return {data != nullptr ? data + index : nullptr, at_hand}; }
  [[nodiscard]] T* direct() const { return at_hand ? data : nullptr; }
};

struct Targets {
  Target<double> centroids;
  Target<int64_t> counts;
  Target<int32_t> labels;
  Target<double> distances;
  Target<int64_t> order;
  Target<int64_t> offsets;
  RowSink* sink = nullptr;
  bool sink_wants_distances = false;
  std::mutex* sink_turn = nullptr;
  Summary* summaries = nullptr;

  [[nodiscard]] bool want_distances() const { return distances || sink_wants_distances; }
};

/// A call whose arguments have been checked.
struct Call {
  const Options* options = nullptr;
  Tuning tuning;
  bool trains = true;
  RowInput rows;
  bool weighted = false;
  RowInput weights;
  int32_t clusters = 0;
  RowInput start;     ///< One problem, or as many as the rows have.
  int32_t given = 0;  ///< Centroids in `start` for each problem.
  Targets targets;
};

/// The part of a call that one device does in one go: its share of a problem, or whole problems of a batch.
/// `rows`, `weights`, `start` and `targets` are cut down to that part.
struct Job : Call {
  int32_t problems = 1;
  int64_t longest = 0;          ///< Rows of the largest problem, on all devices together.
  std::vector<int32_t> starts;  ///< As in `RowBlock`; empty if all problems have `longest` rows.
  int64_t first_row = 0;        ///< The place of `rows` in its problem.
  DType weight_type = DType::f64;
  bool start_is_final = false;  ///< It has been scaled for the metric already.
  bool only_trains = false;     ///< The rows are a sample, and will not be labelled.
  Bytes held;                   ///< Memory that is taken already, and counts against the budgets.

  [[nodiscard]] int32_t dims() const { return rows.dims(); }
  [[nodiscard]] int64_t centroid_values() const { return int64_t{problems} * clusters * dims(); }
  [[nodiscard]] int64_t begin(int32_t problem) const { return starts.empty() ? problem * longest : starts[problem]; }
  [[nodiscard]] int64_t rows_of(int32_t problem) const { return begin(problem + 1) - begin(problem); }
  [[nodiscard]] bool cosine() const { return options->metric == Metric::cosine; }
  [[nodiscard]] bool seeds() const { return trains && given < clusters; }
  [[nodiscard]] int runs() const { return seeds() ? options->n_init : 1; }
  [[nodiscard]] bool relabels() const { return options->relabel || runs() > 1 || only_trains; }

  /// A rough time for an iteration on a GPU. It only decides how work is queued.
  [[nodiscard]] double expected_seconds() const {
    const auto count = static_cast<double>(rows.rows());
    return 20e-6 + count * clusters * greater(dims(), 16) / 2e14 + count * static_cast<double>(rows.row_bytes()) / 2e12;
  }

  /// The row counts of a batch, for back ends to size their scratch by.
  [[nodiscard]] RowBlock outline() const {
    RowBlock block = dense_block(nullptr, rows.type(), dims(), rows.rows());
    block.problems = problems;
    if (problems > 1) block.longest = static_cast<int32_t>(longest);
    return block;
  }

  /// Calls `visit(problem, first, end)` for each problem's part of the rows [first, end).
  template <class Visitor>
  void split_by_problem(int64_t first, int64_t end, Visitor visit) const {
    RowBlock batch = outline();
    batch.starts = starts.empty() ? nullptr : starts.data();
    for (int32_t problem = batch.problem_of(static_cast<int32_t>(first)); first < end; ++problem) {
      const int64_t stop = lesser(end, begin(problem + 1));
      visit(problem, first, stop);
      first = stop;
    }
  }
};

constexpr int64_t kMaxClusters = int64_t{1} << 24;

/// Throws unless the arguments are valid. `centroids` is null for `fit`. The targets are left empty.
Call check_call(const Rows& rows, const MatrixView* centroids, const Options& options);
void check_outputs(const Outputs& outputs);
void check_resources(const Resources& resources);

}  // namespace flashkmeans::engine
