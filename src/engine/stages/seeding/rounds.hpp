#pragma once

#include "base/random.hpp"
#include "engine/memory/plan.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// k-means++ in rounds of many centres each, after the `task.given` first ones. The workspace is for `capacity` rows.
void pick_in_rounds(const Executor& exec, const Task& task, const Layout& layout, const RowBlock& rows,
                    RandomStream random, double* centres, int64_t capacity);
Bytes rounds_workspace(const Executor& exec, const Task& task, const Layout& layout, int64_t rows);

}  // namespace flashkmeans::engine
