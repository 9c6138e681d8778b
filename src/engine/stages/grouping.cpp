#include "engine/stages/grouping.hpp"

#include <numeric>

namespace flashkmeans::engine {

Bytes grouping_workspace(const Executor& exec, const Task& task) {
  return {
      task.rows.rows() > 0 ? bytes_for(static_cast<int64_t>(exec.ops.group_scratch(task.outline(), task.clusters))) : 0,
      0};
}

void group_on_device(const Executor& exec, const Task& task, const RowStore& store) {
  const Targets& targets = task.targets;
  if (store.blocks().empty()) {
    exec.zero(targets.offsets.data, task.clusters + 1);
    return;
  }
  RowBlock rows = task.outline();
  rows.starts = store.blocks()[0].rows.starts;
  const auto scratch = exec.memory.take(grouping_workspace(exec, task).device);
  exec.ops.group(rows, task.clusters, targets.labels.data, targets.order.data, targets.offsets.data, scratch.get());
}

void group_on_host(const Executor& exec, const Task& call) {
  const Targets& targets = call.targets;
  const bool on_gpu = !exec.device.reaches(Location::host);
  for (int64_t problem = 0; problem < call.rows.problems(); ++problem) {
    const int64_t first = call.rows.problem_start(problem);
    const int64_t rows = call.rows.problem_start(problem + 1) - first;
    const auto downloaded = exec.download(targets.labels.data + first, on_gpu && targets.labels.at_hand ? rows : 0);
    const int32_t* labels = downloaded.empty() ? targets.labels.data + first : downloaded.data();
    std::vector<int64_t> next(call.clusters + 1);
    for (int64_t row = 0; row < rows; ++row) ++next[labels[row] + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    exec.copy_now(targets.offsets.data + problem * std::ssize(next), next.data(), std::ssize(next));
    std::vector<int64_t> staged(on_gpu && targets.order.at_hand ? rows : 0);
    int64_t* order = staged.empty() ? targets.order.data + first : staged.data();
    for (int64_t row = 0; row < rows; ++row) order[next[labels[row]]++] = row;
    exec.copy_now(targets.order.data + first, staged.data(), std::ssize(staged));
  }
}

}  // namespace flashkmeans::engine
