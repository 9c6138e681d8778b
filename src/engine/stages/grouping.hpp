// Writes `order` and `offsets`, from labels that are complete.
#pragma once

#include "engine/rows/row_store.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// For labels and targets on the device.
void group_on_device(const Executor& exec, const Task& task, const RowStore& store);
Bytes grouping_workspace(const Executor& exec, const Task& task);
/// For a whole call, wherever its targets are.
void group_on_host(const Executor& exec, const Task& call);

}  // namespace flashkmeans::engine
