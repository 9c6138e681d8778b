// Settles a row that has several candidates. Each quad of the warp measures one of them in a round.
#pragma once

#include "direct/quad_distance.cuh"
#include "direct/rivals.cuh"

namespace flashkmeans::kernels {

/// All quads have the same arguments. Returns -1 for an invalid row, or if the rounds run out.
template <int kDepth, class T>
__device__ __forceinline__ int32_t settle_row(const T* row, Rivals rivals, const RowBlock& centroids,
                                              int& rounds_left) {
  const int32_t clusters = centroids.longest;
  int32_t label = -1;
  double least = INFINITY;
  // The same in all lanes. A vote tells the compiler so, or the whole kernel would lose its uniform registers.
  const auto is_centroid = [&](int32_t k) { return __any_sync(kWholeWarp, k < clusters) != 0; };
  rivals.rewind();
#pragma unroll 1
  for (int32_t k = rivals.next(); is_centroid(k); --rounds_left) {
    if (rounds_left == 0) return -1;
    int32_t own = k;
#pragma unroll 1
    for (unsigned quad = 0; quad < kWarp / 4 && is_centroid(k); ++quad, k = rivals.next()) {
      if (quad == threadIdx.x % kWarp / 4) own = k;
    }
    const double distance = lane_sum(streamed_share<kDepth>(row, centroids, own), 4);
    if (__any_sync(kWholeWarp, !(distance < INFINITY))) return -1;
    label = distance < least ? own : label;
    least = fmin(distance, least);
  }
  const bool is_nearest = least == across_lanes(least, kWarp, [](double a, double b) { return fmin(a, b); });
  return -warp_max(is_nearest ? -label : INT_MIN);
}

}  // namespace flashkmeans::kernels
