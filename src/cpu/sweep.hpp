// Takes tiles of rows past all centroids under limits that tighten on the way.
#pragma once

#include <array>
#include <bit>

#include "cpu/filter.hpp"

namespace flashkmeans::cpu {

/// Calls `offer(index, cluster)`, in ascending order for each row, unless the cluster scores above `limits[index]`.
/// `offer` may lower that limit. Limits past `count` must be minus infinity.
template <class Offer>
void sweep_tiles(const Kernels& kernels, const float* tiles, int count, const Filter& filter, int dims,
                 const float* limits, const Offer& offer) {
  constexpr int64_t kCachedValues = 32 << 10;  // Stay in L2 while all tiles pass by.
  const int64_t panels = panel_count(kernels, filter.clusters);
  const int64_t cached = ceil_div(kCachedValues, panel_values(kernels, dims));
  std::array<int32_t, kMaxLabelRows> hits;
  for (int64_t first = 0; first < panels; first += cached) {
    const int64_t end = std::min(panels, first + cached);
    for (int base = 0; base < count; base += kernels.tile_rows) {
      const float* tile = tiles + base * tile_steps(dims);
      for (int64_t panel = first;
           (panel = kernels.sweep(tile, filter.panels, dims, panel, end, limits + base, hits.data())) < end; ++panel) {
        for (int lane = 0; lane < std::min(kernels.tile_rows, count - base); ++lane) {
          for (auto left = static_cast<uint32_t>(hits[lane]); left != 0; left &= left - 1) {
            const int64_t cluster = panel * kernels.panel_centroids + std::countr_zero(left);
            if (cluster < filter.clusters) offer(base + lane, static_cast<int32_t>(cluster));
          }
        }
      }
    }
  }
}

/// The length that `Kernels::pack` has left beside a row.
inline float packed_length(const Kernels& kernels, const float* tiles, int dims, int index) {
  const int lane = index % kernels.tile_rows;
  return tiles[(index - lane) * tile_steps(dims) + int64_t{dims} * kernels.tile_rows + lane];
}

/// Makes a row of a tile zero. One that is too long would have scores that are not numbers.
inline void clear_packed_row(const Kernels& kernels, float* tiles, int dims, int index) {
  const int lane = index % kernels.tile_rows;
  for (int64_t step = 0; step <= dims; ++step)
    tiles[(index - lane) * tile_steps(dims) + step * kernels.tile_rows + lane] = 0;
}

}  // namespace flashkmeans::cpu
