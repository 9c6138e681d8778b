#include "engine/stages/seeding/plus_plus.hpp"

#include <algorithm>
#include <numbers>

#include "base/trace.hpp"

namespace flashkmeans::engine {
namespace {

constexpr int32_t kMostGreedyPicks = 2048;
constexpr int64_t kMostGreedyWork = int64_t{1} << 33;  // About a second on two cores.

/// 2 + ln(picks), as scikit-learn has it, without a library's logarithm.
int32_t usual_trials(int32_t picks) {
  int32_t trials = 2;
  for (double power = std::numbers::e; power <= picks && trials < kMaxTrials; ++trials) power *= std::numbers::e;
  return trials;
}

struct GreedyArrays {
  /// `capacity` takes the place of the number of rows of a single problem.
  GreedyArrays(Carver& carver, const Executor& exec, const Task& task, RowBlock rows, const GreedyDraw& draw,
               bool with_divisors, int64_t capacity) {
    // The back end gets the given centres as its first rows.
    const bool widens = draw.given > 0 || (task.cosine() && !with_divisors);
    if (widens) rows.type = DType::f64;
    size_t scratch_bytes = 0;
    for (const int64_t count : {int64_t{rows.rows}, capacity}) {
      if (rows.problems == 1) rows.rows = rows.longest = static_cast<int32_t>(count + draw.given);
      scratch_bytes = std::max(scratch_bytes, exec.ops.greedy_scratch(rows, draw));
    }
    scratch = carver.device(static_cast<int64_t>(scratch_bytes));
    picks = carver.device<int32_t>(int64_t{rows.problems} * draw.picks);
    stored = carver.device(int64_t{rows.problems} * draw.picks * rows.dims * size_of(rows.type));
    widened = carver.device<double>(widens ? int64_t{rows.rows} * rows.dims : 0);
    weights = carver.device<double>(draw.given > 0 ? rows.rows : 0);
    if (draw.given > 0) carver.allow({0, bytes_for<double>(rows.rows)});
  }

  std::byte* scratch;
  int32_t* picks;
  std::byte* stored;
  double* widened;
  double* weights;
};

}  // namespace

SeedingSizes::SeedingSizes(const Task& task, int64_t rows)
    : pilot_rows(std::clamp<int64_t>((int64_t{1} << 22) / task.dims(), 256, 16384)),
      rough_centres(std::min(task.clusters, 256)) {
  const int64_t clusters = task.clusters;
  const int64_t generous = task.dims() <= 1024 ? std::min<int64_t>(16 * clusters, kMaxGreedyRows) : 0;
  sample_rows = std::min(rows, std::max({pilot_rows, generous, 8 * clusters}));
  uses_all_rows = sample_rows == rows;
  const bool fits = clusters <= kMostGreedyPicks && sample_rows + task.given <= kMaxGreedyRows;
  const int64_t affordable = fits ? kMostGreedyWork / (sample_rows * task.dims() * clusters) : 0;
  trials = affordable >= 2 ? static_cast<int32_t>(std::min<int64_t>(usual_trials(task.clusters), affordable)) : 0;
}

void pick_greedily(const Executor& exec, const Task& task, RowBlock rows, const GreedyDraw& draw, bool unit,
                   double* centres, int64_t capacity) {
  const TraceRange range("seed greedily");
  const int64_t given_values = int64_t{draw.given} * rows.dims;
  const auto arrays =
      take_workspace<GreedyArrays>(exec.memory, exec, task, rows, draw, rows.divisors != nullptr, capacity);
  if (arrays.widened != nullptr) {
    rows.divisors = nullptr;
    exec.ops.widen(rows, task.cosine(), arrays.widened + given_values, nullptr);
    if (draw.given > 0) {
      const std::vector<double> ones(rows.weights == nullptr ? rows.rows : 0, 1.0);
      exec.copy(arrays.widened, centres, given_values);
      exec.zero(arrays.weights, draw.given);
      exec.copy_now(arrays.weights + draw.given, ones.empty() ? rows.weights : ones.data(), rows.rows);
    }
    const double* own_weights = draw.given > 0 ? arrays.weights : rows.weights;
    rows = dense_block(arrays.widened, DType::f64, rows.dims, draw.given + rows.rows);
    rows.weights = own_weights;
    unit = unit && !task.cosine();
  }
  exec.ops.seed_greedily(rows, draw, arrays.picks, arrays.scratch);
  const int32_t count = rows.problems * draw.picks - draw.given;
  exec.ops.gather(rows, arrays.picks + draw.given, count, arrays.stored);
  exec.ops.widen(dense_block(arrays.stored, rows.type, rows.dims, count), unit, centres + given_values, nullptr);
}

Bytes greedy_workspace(const Executor& exec, const Task& task, const RowBlock& rows, const GreedyDraw& draw,
                       bool with_divisors) {
  return workspace_bytes<GreedyArrays>(exec, task, rows, draw, with_divisors, rows.rows);
}

}  // namespace flashkmeans::engine
