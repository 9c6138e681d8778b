#pragma once

#include <span>

#include "engine/backend/ops.hpp"
#include "search/search.hpp"

namespace flashkmeans::gpu {

/// How many centroids a look may take for under a hundredth of a pass.
int32_t centroids_to_look_at(const engine::Shape& shape);

/// What a quick look at the rows says.
struct Outlook {
  Outlook(const engine::Shape& shape, std::span<const kernels::RowSample> samples);

  double crowd = 0;           ///< Centroids that the filter leaves each row to measure.
  double usual_distance = 0;  ///< To the nearest centroid.
  bool has_structure = false;
  double needed_depth = 0;  ///< About how deep a projection has to be.
  int32_t least_depth = 0;  ///< That is worth a trial.
};

}  // namespace flashkmeans::gpu
