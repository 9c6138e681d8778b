// k-means++ on a weighted sample that is on the device.
#pragma once

#include "engine/rows/gather.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// How one problem is seeded. It depends on nothing but the problem's shape, so that all plans pick the same rows.
struct SeedingSizes {
  SeedingSizes(const Task& task, int64_t rows);

  int64_t pilot_rows;
  int32_t rough_centres;
  int64_t sample_rows;  ///< At most.
  bool uses_all_rows;
  int32_t trials;  ///< Of greedy k-means++; 0 if that would be too slow, and centres are drawn in rounds.
};

/// Picks centres for every problem of `rows` and writes them after the `draw.given` that `centres` holds.
/// `rows` may be of one problem only if there are given centres, or if it lacks the divisors that its metric needs.
void pick_greedily(const Executor& exec, const Task& task, RowBlock rows, const GreedyDraw& draw, bool unit,
                   double* centres, int64_t capacity);
/// `rows` has the row counts of the largest block to be seeded. `with_divisors`: it has them if they are needed.
Bytes greedy_workspace(const Executor& exec, const Task& task, const RowBlock& rows, const GreedyDraw& draw,
                       bool with_divisors);

}  // namespace flashkmeans::engine
