#pragma once

#include "prepare/prepare.hpp"

namespace flashkmeans::kernels {

struct FinalizeArgs {
  SumLayout layout;
  const int64_t* sums = nullptr;
  double* centroids = nullptr;
  const double* origins = nullptr;
  bool unit = false;
  int32_t frozen = 0;
  int32_t max_iter = 0;
  bool halt_on_empty = false;
  RunStatus* status = nullptr;
  IterationRecord* history = nullptr;
  double most_explained = 0;

  double2* terms = nullptr;  ///< Scratch: each cluster's shift and explained scatter.
  float* drifts = nullptr;   ///< If not null, receives at least each centroid's movement, in the filter's frame.

  PackArgs packing;  ///< As the centroids were last packed.
  /// Whether to bring the tiles up to date too, which saves a launch. Not with twins, allowances or skipping.
  bool packs = false;
};

void finalize(const Launch& launch, const FinalizeArgs& args);

}  // namespace flashkmeans::kernels
