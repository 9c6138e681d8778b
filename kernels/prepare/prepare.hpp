// Everything that brings rows and centroids into the filter's frame.
#pragma once

#include "assign/assign.hpp"

namespace flashkmeans::kernels {

/// What the thread blocks that work on one problem's centroids add up. Zero between kernels.
struct CentroidReduction {
  CentroidExtremes extremes;
  int32_t arrivals;
};

/// For each problem: the filter sees (value - centre) * scale.
struct Frames {
  double* centres = nullptr;
  float* float_centres = nullptr;    ///< The same values, unless the rows are float64.
  uint16_t* half_centres = nullptr;  ///< The same values, if the rows go to the tensor cores as they are.
  double* scales = nullptr;
  BoundTerms* terms = nullptr;
  CentroidReduction* reductions = nullptr;
};

struct FrameArgs {
  RowBlock rows;
  Frames frames;
  bool centred = true;  ///< False where the centroids have unit length.
  bool unit_rows = false;
  bool in_place = false;  ///< The filter reads the fp16 rows themselves, so the scale is 1.
  float accumulation = 0;
  double* origins = nullptr;
};

void choose_frames(const Launch& launch, const FrameArgs& args);

struct PrepareRowsArgs {
  RowBlock rows;
  Frames frames;
  RowStates states;
  uint16_t* copy = nullptr;  ///< Dimensions rounded up to 8. Null if the filter reads the rows themselves.
  const double* origins = nullptr;
  SurveyCounters* counters = nullptr;
  Scatter* scatter = nullptr;
};

void prepare_rows(const Launch& launch, const PrepareRowsArgs& args);

struct PackArgs {
  const double* centroids = nullptr;
  int32_t problems = 1;
  int32_t clusters = 0;
  int32_t dims = 0;
  const RunStatus* status = nullptr;
  Frames frames;
  bool in_place = false;
  TileFormat format;
  int32_t problem_tiles = 0;
  std::byte* tiles = nullptr;
  uint16_t* rounded = nullptr;    ///< If not null, receives the fp16 centroids row by row.
  FloatCentroids floats = {};     ///< Likewise.
  CentroidSize* sizes = nullptr;  ///< Likewise.

  /// If not null, centroids that repeat an earlier one are left out, so that ties with them cost nothing.
  uint64_t* twin_table = nullptr;  ///< `twin_slots` for each problem, a power of two.
  int32_t twin_slots = 0;
  int32_t* twins = nullptr;  ///< For each centroid: 1 if it was left out.

  /// If not null, only the plan's movers are packed, in their order.
  const SkipPlan* plan = nullptr;
  const int32_t* movers = nullptr;
};

void pack_centroids(const Launch& launch, const PackArgs& args);

/// Chooses the slopes for these rows, and sets the biases in `tiles`, which are the filter's.
void set_allowances(const Launch& launch, const FilterArgs& args, int32_t clusters, std::byte* tiles);

void fingerprint_rows(const Launch& launch, const RowBlock& rows, uint64_t* sum);
void gather_rows(const Launch& launch, const RowBlock& rows, const int32_t* picks, int32_t count, void* out);
void widen_rows(const Launch& launch, const RowBlock& rows, bool unit, double* out, SurveyCounters* counters);

}  // namespace flashkmeans::kernels
