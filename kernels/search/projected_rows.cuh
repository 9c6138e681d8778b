// A warp's 32 projected rows in registers, and their products with projected points. A *step* is 32 bytes of each.
#pragma once

#include "common/quads.cuh"
#include "ptx/int8.cuh"
#include "ptx/mma.cuh"
#include "search/search.hpp"

namespace flashkmeans::kernels {

inline float sweep_accumulation(const Projection& projection) {
  return accumulation_error(projection.depth / 16, kAnyCardUnits);
}

/// The two columns of a large number, which together are no more than it.
__device__ __forceinline__ __half2 split_downwards(float value) {
  const __half high = __float2half_rd(value / kHighFactor);
  return __halves2half2(high, __float2half_rd(__fmaf_rd(__half2float(high), -kHighFactor, value)));
}

/// Of the first lane.
__device__ __forceinline__ int32_t fragment_index(int32_t word, int half, int steps, int step) {
  return ((word * 2 + half) * steps + step) * kWarp;
}

template <int kSteps>
struct ProjectedRows {
  uint4 fragments[2][kSteps];

  __device__ __forceinline__ ProjectedRows(const uint4* all, int32_t word) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      fragments[i / kSteps][i % kSteps] = all[fragment_index(word, i / kSteps, kSteps, i % kSteps) + lane_number()];
  }

  /// Adds the products with the `sixteen`-th 16 points to scores[row][i], for `tile_column(thread, i)` of those.
  /// Integer scores are those of codes.
  template <class Score>
  __device__ __forceinline__ void multiply(const uint4* points, int32_t sixteen, Score (&scores)[4][4]) const {
    Score sums[2][2][4];
    const auto sum = [&](int row, int i) -> Score& { return sums[row / 2][i / 2][row % 2 * 2 + i % 2]; };
#pragma unroll
    for (int i = 0; i < 16; ++i) sum(i / 4, i % 4) = scores[i / 4][i % 4];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4 others = __ldg(points + (int64_t{sixteen} * kSteps + step) * kWarp + lane_number());
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        add(sums[half][0], fragments[half][step], others.x, others.y);
        add(sums[half][1], fragments[half][step], others.z, others.w);
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) scores[i / 4][i % 4] = sum(i / 4, i % 4);
  }

 private:
  __device__ __forceinline__ static void add(float* sums, uint4 rows, uint32_t low, uint32_t high) {
    ptx::mma<false>(sums, rows, low, high);
  }
  __device__ __forceinline__ static void add(int32_t* sums, uint4 rows, uint32_t low, uint32_t high) {
    ptx::mma_int8(sums, rows, low, high);
  }
};

/// Calls `visit` with that one of `kChoices` as a constant which equals `steps`.
template <int... kChoices, class Visitor>
void with_steps(int steps, Visitor visit) {
  ((steps == kChoices ? visit(std::integral_constant<int, kChoices>()) : void()), ...);
}

}  // namespace flashkmeans::kernels
