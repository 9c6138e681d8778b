// The slow path of an iteration: handing the farthest rows to the empty clusters.
#pragma once

#include <vector>

#include "engine/stages/device_model.hpp"

namespace flashkmeans::engine {

struct Refill {
  int32_t problem = 0;
  int64_t rows_taken = 0;
  uint64_t label_hash = 0;
};

/// Moves the taken rows within `sums`, for the listed problems (ascending). The centroids must still be prepared,
/// unless `labeller` writes the labels that a block has not kept.
void refill(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model, const SumLayout& layout,
            int64_t* sums, std::vector<Refill>& refills, bool hash_labels, const BlockVisitor& labeller = {});
Bytes refill_workspace(const Executor& exec, const Task& task, const SumLayout& layout, const Layout& rows);

/// The `label_hash` that one problem has under these centroids. It overwrites the labels.
uint64_t hash_assignment(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
                         double* centroids);

}  // namespace flashkmeans::engine
