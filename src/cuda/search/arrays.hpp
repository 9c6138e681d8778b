#pragma once

#include "base/arena.hpp"
#include "cuda/tiling.hpp"
#include "search/search.hpp"

namespace flashkmeans::gpu {

/// The search's part of `Model::workspace`.
struct SearchArrays {
  SearchArrays() = default;
  SearchArrays(const engine::Shape& shape, const Tiling& tiling, Arena& arena);
  /// What planning takes on the host's heap.
  static size_t host_bytes(const engine::Shape& shape, const Tiling& tiling);

  kernels::SlotArrays slots;
  kernels::CentroidGroups groups;
  kernels::Projection projection;
  kernels::Codes codes;
  kernels::RowSample* samples = nullptr;
  kernels::SearchTally* tally = nullptr;
  kernels::SkipPlan* left = nullptr;
  int32_t* left_rows = nullptr;
};

}  // namespace flashkmeans::gpu
