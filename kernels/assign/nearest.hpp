#pragma once

#include "assign/assign.hpp"

namespace flashkmeans::kernels {

/// What the filter scored, as in `SkipArgs`.
struct RoundedPoints {
  RowBlock rows;
  const uint16_t* rounded = nullptr;
  const uint16_t* folded_centre = nullptr;
};

struct NearestArgs {
  RowBlock rows;  ///< Of one problem.
  RowStates states;
  const BoundTerms* terms = nullptr;
  const double* centroids = nullptr;
  int32_t clusters = 0;
  int32_t splits = 1;
  int32_t split_centroids = 0;
  int32_t group_mask = 0;
  ScoreGrids grids;
  int32_t count = 0;
  int32_t* labels = nullptr;
  int32_t* nearest = nullptr;
  double* distances = nullptr;
  RoundedPoints points;
};

/// In place of `settle`.
void list_nearest(const Launch& launch, const NearestArgs& args);

}  // namespace flashkmeans::kernels
