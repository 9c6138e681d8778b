// Wide rows whose centroids lie near a thin subspace are filtered as sketches. docs/search.md describes it.
#pragma once

#include "prepare/prepare.hpp"
#include "sketch/bound.hpp"

namespace flashkmeans::kernels {

/// Matrices of `kSketchColumns` columns. The last axis is 0, and so are those that the centroids have no use for.
struct SketchAxes {
  static constexpr int kMostPoints = 2048;

  double* values = nullptr;  ///< A line for each dimension.
  /// Each value as the sum of two fp16: [32 dimensions][8 columns][low, high][lane].
  uint4* operands = nullptr;
  float* folded_centre = nullptr;  ///< Its components.

  double* spare = nullptr;   ///< Like `values`.
  double* along = nullptr;   ///< A line for each point.
  double* square = nullptr;  ///< A line for each column.
};

/// So that the low parts of the axes are seldom subnormal.
constexpr float kAxisScale = 1024;
constexpr int kSketchChunkPieces = kSketchColumns / 8 * 2 * 32;

/// The column that a lane's place in the `eight`-th product stands for. A thread so ends with eight in a row.
FK_PORTABLE int sketch_column(int eight, int place) {
  return eight / 4 * 32 + place / 2 * 8 + eight % 4 * 2 + place % 2;
}

/// The centroids of one problem, and the filter's frame.
struct FramedCentroids {
  const double* values = nullptr;
  int32_t clusters = 0;
  int32_t dims = 0;
  Frames frames;
};

/// Finds about the centroids' leading principal axes.
void choose_sketch_axes(const Launch& launch, const FramedCentroids& centroids, const SketchAxes& axes, bool in_place);

struct SketchCentroidsArgs {
  FramedCentroids centroids;
  const double* axes = nullptr;
  const int32_t* twins = nullptr;  ///< May be null.
  TileFormat format;
  int32_t places = 0;
  float accumulation = 0;

  std::byte* tiles = nullptr;
  float* remainders = nullptr;  ///< For each place, rounded up.
  BoundTerms* terms = nullptr;
  SkipPlan* left = nullptr;  ///< Is made active.
};

void sketch_centroids(const Launch& launch, const SketchCentroidsArgs& args);

struct SketchRowsArgs {
  RowBlock rows;  ///< As for the filter, and of one problem.
  RowStates states;
  const BoundTerms* terms = nullptr;
  const SkipPlan* skip = nullptr;  ///< If it is active, only the listed rows are sketched.
  const int32_t* list = nullptr;
  SketchAxes axes;

  uint4* sketches = nullptr;
  PackedNorms* norms = nullptr;
};

void sketch_rows(const Launch& launch, const SketchRowsArgs& args);

}  // namespace flashkmeans::kernels
