// A warp's 32 projected rows in registers, and their products with projected points.
#pragma once

#include "search/row_products.cuh"

namespace flashkmeans::kernels {

inline float sweep_accumulation(const Projection& projection) {
  return accumulation_error(projection.depth / 16, kAnyCardUnits);
}

/// The two columns of a large number, which together are no more than it.
__device__ __forceinline__ __half2 split_downwards(float value) {
  const __half high = __float2half_rd(value / kHighFactor);
  return __halves2half2(high, __float2half_rd(__fmaf_rd(__half2float(high), -kHighFactor, value)));
}

__device__ __forceinline__ uint4& fragment_of(const SearchArgs& args, int32_t word, int half, int step, int lane) {
  return args.arrays.projected[((word * 2 + half) * (args.projection.depth / 16) + step) * kWarp + lane];
}

template <int kSteps>
struct ProjectedRows {
  uint4 fragments[2][kSteps];

  __device__ __forceinline__ ProjectedRows(const SearchArgs& args, int32_t word) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      fragments[i / kSteps][i % kSteps] = args.arrays.projected[(word * 2 * kSteps + i) * kWarp + lane_number()];
  }

  /// Adds the products with the `sixteen`-th 16 points to scores[row][i], for `tile_column(thread, i)` of those.
  __device__ __forceinline__ void multiply(const uint4* points, int32_t sixteen, float (&scores)[4][4]) const {
    float sums[2][2][4];
    const auto sum = [&](int row, int i) -> float& { return sums[row / 2][i / 2][row % 2 * 2 + i % 2]; };
#pragma unroll
    for (int i = 0; i < 16; ++i) sum(i / 4, i % 4) = scores[i / 4][i % 4];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4 others = __ldg(points + (int64_t{sixteen} * kSteps + step) * kWarp + lane_number());
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        ptx::mma<false>(sums[half][0], fragments[half][step], others.x, others.y);
        ptx::mma<false>(sums[half][1], fragments[half][step], others.z, others.w);
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) scores[i / 4][i % 4] = sum(i / 4, i % 4);
  }
};

/// Calls `visit` with the projection's number of steps as a constant.
template <class Visitor>
void with_steps(const Projection& projection, Visitor visit) {
  switch (projection.depth / 16) {
    case 1: return visit(std::integral_constant<int, 1>());
    case 2: return visit(std::integral_constant<int, 2>());
    case 3: return visit(std::integral_constant<int, 3>());
    case 4: return visit(std::integral_constant<int, 4>());
    case 6: return visit(std::integral_constant<int, 6>());
    default: return visit(std::integral_constant<int, 8>());
  }
}

}  // namespace flashkmeans::kernels
