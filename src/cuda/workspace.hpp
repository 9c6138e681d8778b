#pragma once

#include "cuda/search/arrays.hpp"
#include "cuda/search/sketches.hpp"
#include "cuda/tree.hpp"
#include "prepare/prepare.hpp"
#include "update/update.hpp"

namespace flashkmeans::gpu {

/// The arrays inside `Model::workspace`. Those that a tiling does not need are null.
struct Workspace {
  Workspace(const engine::Shape& shape, const Tiling& tiling, void* memory);

  kernels::Frames frames;
  std::byte* tiles = nullptr;
  kernels::Allowances allowances;
  double2* cluster_terms = nullptr;
  int64_t change_keys = 0;  ///< That the counters and cursors have room for.
  int32_t* counters = nullptr;
  int32_t* cursors = nullptr;
  kernels::FloatCentroids float_centroids;

  uint64_t* twin_table = nullptr;
  int32_t twin_slots = 0;
  int32_t* twins = nullptr;

  kernels::SkipPlan* skip_plan = nullptr;
  float* drifts = nullptr;
  uint16_t* rounded = nullptr;
  int32_t* movers = nullptr;
  std::byte* mover_tiles = nullptr;
  int32_t* list = nullptr;

  /// `filtered.candidates` also holds the scores against the movers before the filter runs, and the sort's entries
  /// after it.
  kernels::FilterOutput filtered;
  void* sort_scratch = nullptr;

  SearchArrays search;
  SketchArrays sketches;
  TreeArrays tree;

  size_t bytes = 0;
};

}  // namespace flashkmeans::gpu
