#include "engine/stages/nearest.hpp"

#include <algorithm>

namespace flashkmeans::engine {
namespace {

/// Lists come back as if each entry were a row's label and distance, in pieces of whole lists.
int64_t returned_at_once(const Task& task, const Layout& layout) {
  return round_up<int64_t>(layout.return_rows, task.nearest);
}

}  // namespace

NearestLists::Arrays::Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& layout) {
  Shape& shape = model.shape;
  shape = {.type = task.rows.type(),
           .dims = task.dims(),
           .clusters = task.clusters,
           .metric = task.options->metric,
           .rows = std::max<int64_t>(task.rows.rows(), 1),
           .block_rows = 1,
           .aligned = task.rows.lies_where(exec.device) ? is_aligned(task.rows.in_place(0, 0))
                                                        : task.rows.row_bytes() % 16 == 0,
           .iterates = false,
           .tuning = task.tuning,
           .nearest = task.nearest};
  const int64_t rows =
      std::clamp<int64_t>(std::min(layout.block_rows, task.longest), 1, exec.ops.footprint(shape).best_block_rows);
  shape.block_rows = static_cast<int32_t>(rows);
  const Footprint footprint = exec.ops.footprint(shape);
  model.workspace = carver.device(static_cast<int64_t>(footprint.workspace));
  model.origins = carver.device<double>(shape.dims);
  block.state = carver.device(rows * static_cast<int64_t>(footprint.state_per_row));
  block.copy = carver.device(rows * static_cast<int64_t>(footprint.copy_per_row));
  const int64_t entries = task.targets.nearest.centroids.at_hand ? 0 : rows * task.nearest;
  centroids = carver.device<int32_t>(entries);
  distances = carver.device<double>(entries);
}

Bytes NearestLists::workspace(const Executor& exec, const Task& task, const Layout& layout) {
  return workspace_bytes<Arrays>(exec, task, layout) + ResultDownloads::workspace(exec, returned_at_once(task, layout));
}

NearestLists::NearestLists(const Executor& exec, const Task& task, const Layout& layout, const DeviceModel& model)
    : exec_(exec),
      task_(task),
      all_centroids_(model.centroids()),
      own_(take_workspace<Arrays>(exec.memory, exec, task, layout)),
      downloads_(exec, returned_at_once(task, layout), [this](const RowResults& values) { deliver(values); }) {}

void NearestLists::visit(const StoredBlock& block) {
  const int32_t most = own_.model.shape.block_rows;
  for (int32_t problem = 0; problem < block.rows.problems; ++problem) {
    const auto begin = static_cast<int32_t>(task_.problems > 1 ? task_.begin(problem) : 0);
    const auto end = static_cast<int32_t>(task_.problems > 1 ? task_.begin(problem + 1) : block.rows.rows);
    const int32_t even = ceil_div(end - begin, std::max(1, ceil_div(end - begin, most)));
    for (int32_t first = begin; first < end; first += even) list(block, problem, first, std::min(even, end - first));
  }
}

void NearestLists::list(const StoredBlock& block, int32_t problem, int32_t first, int32_t count) {
  Ops& ops = exec_.ops;
  own_.block.rows = slice_block(block.rows, problem, first, count);
  own_.block.labels = block.labels + first;
  if (problem != prepared_problem_) {
    own_.model.centroids = all_centroids_ + int64_t{problem} * task_.clusters * task_.dims();
    ops.begin(own_.model, own_.block.rows);
    ops.prepare_centroids(own_.model, Visit::first);
    prepared_problem_ = problem;
  }
  ops.prepare_rows(own_.model, own_.block, nullptr, nullptr);
  const int64_t first_entry = (block.first + first) * task_.nearest;
  if (const NearestTargets& targets = task_.targets.nearest; targets.centroids.at_hand) {
    ops.list_nearest(own_.model, own_.block, targets.centroids.data + first_entry,
                     targets.distances.data + first_entry);
  } else {
    ops.list_nearest(own_.model, own_.block, own_.centroids, own_.distances);
    downloads_.send({first_entry, int64_t{count} * task_.nearest, own_.centroids, own_.distances});
  }
  exec_.heartbeat();
}

void NearestLists::deliver(const RowResults& values) const {
  const NearestTargets& targets = task_.targets.nearest;
  const auto count = static_cast<size_t>(values.count);
  if (targets.sink == nullptr) {
    std::copy_n(values.labels, count, targets.centroids.data + values.first);
    std::copy_n(values.distances, count, targets.distances.data + values.first);
    return;
  }
  const std::lock_guard turn(*task_.targets.sink_turn);
  targets.sink->write(task_.rows.first() + values.first / task_.nearest, {values.labels, count},
                      {values.distances, count});
}

}  // namespace flashkmeans::engine
