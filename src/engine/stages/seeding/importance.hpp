// A weighted sample that stands in for all rows during seeding, and has a row of even the smallest far cluster.
#pragma once

#include "engine/rows/gather.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// Takes two passes. `pilot` is a uniform sample.
GatheredRows importance_sample(const Executor& exec, const Task& task, RowStore& store, GatheredRows pilot);
/// For a problem of this many rows, with the pilot but without the result.
Bytes importance_workspace(const Executor& exec, const Task& task, const Layout& layout, int64_t rows);

}  // namespace flashkmeans::engine
