#pragma once

#include "base/row_block.hpp"

namespace flashkmeans {

/// Problems of one size, and their centroids as the caller stored them.
/// An invalid row gets the label -1, and so do all rows of a problem with an invalid centroid.
struct DirectAssignment {
  RowBlock rows;
  RowBlock centroids;  ///< As many problems as the rows have.
  int32_t* labels = nullptr;

  /// All three are null, or none is. They need not be cleared.
  int64_t* counts = nullptr;
  double* wide_centroids = nullptr;
  /// For each problem, in pinned memory. All NaN if the outputs are void, for an invalid value or too many near ties.
  double* inertia = nullptr;
  double* distances = nullptr;  ///< May be null, and must be if those are.
};

}  // namespace flashkmeans
