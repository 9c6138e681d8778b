#pragma once

#include "engine/stages/device_model.hpp"

namespace flashkmeans::engine {

/// Whether training may leave clusters so small that some get no row, and a pass to find out is cheap or needed.
inline bool may_leave_empty_clusters(const Task& task) {
  return task.options->empty == EmptyClusters::farthest &&
         (task.longest <= 1 << 20 || task.longest <= int64_t{64} * task.clusters);
}

/// Moves centroids without rows onto rows drawn by their distance, until none is left or every row has its own.
/// The tracked rows then have their labels.
void fill_empty_clusters(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model);
Bytes filling_workspace(const Executor& exec, const Task& task, const Layout& layout);

}  // namespace flashkmeans::engine
