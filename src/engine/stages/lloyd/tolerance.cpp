#include "engine/stages/lloyd/tolerance.hpp"

#include <algorithm>

#include "base/distance.hpp"

namespace flashkmeans::engine {

std::vector<double> shift_thresholds(const Executor& exec, const Task& task, const DeviceModel& model,
                                     const Survey& survey, int64_t* column_sums) {
  const SumLayout& layout = survey.column_sums;
  const int64_t words = task.problems * layout.problem_words();
  const int32_t dims = task.dims();
  task.comm().all_reduce(exec, column_sums, words);
  const auto sums = exec.download(column_sums, words);
  const auto origins = exec.download(model.running().origins, int64_t{task.problems} * dims);
  std::vector<double> thresholds(task.problems);
  for (int32_t problem = 0; problem < task.problems; ++problem) {
    const auto rows = static_cast<double>(task.rows_of(problem));
    const int64_t* own = sums.data() + problem * layout.problem_words();
    const double* origin = origins.data() + int64_t{problem} * dims;
    const double offset =
        sum_of_squares(dims, [&](int j) { return round_exact(layout.values, own + j, dims) / rows - origin[j]; });
    const double variance = std::max(0.0, survey.plain_scatter[problem] / rows - offset) / dims;
    thresholds[problem] = task.options->tol * variance;
  }
  return thresholds;
}

}  // namespace flashkmeans::engine
