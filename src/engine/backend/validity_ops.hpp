#pragma once

#include "engine/backend/ops.hpp"

namespace flashkmeans::engine {

/// Reports invalid values in the outputs, for calls whose host never looks. Like `Ops`, these only enqueue.
/// `spoiled` has a flag for each problem.
class ValidityOps {
 public:
  virtual ~ValidityOps() = default;

  /// Sets the flag of each problem that has an invalid value, and leaves the others.
  virtual void find_spoiled(const RowBlock& rows, int32_t* spoiled) = 0;
  /// `find_spoiled` and `Ops::widen` together.
  virtual void widen_centroids(Ops& ops, const RowBlock& centroids, bool unit, double* out, int32_t* spoiled) {
    find_spoiled(centroids, spoiled);
    ops.widen(centroids, unit, out, nullptr);
  }
  /// Gives the label -1 to invalid rows, and to all rows of a spoiled problem. The block has been prepared.
  virtual void strike_labels(const Block& block, size_t state_per_row, const int32_t* spoiled) = 0;
  /// Fills the centroids of spoiled problems with NaN.
  virtual void strike_centroids(const Model& model, const int32_t* spoiled) = 0;
};

}  // namespace flashkmeans::engine
