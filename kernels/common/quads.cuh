// The four lanes of a *quad* share the rows of a matrix fragment.
#pragma once

#include "common/lane_group.cuh"

namespace flashkmeans::kernels {

__device__ __forceinline__ int lane_number() { return static_cast<int>(threadIdx.x) % kWarp; }
__device__ __forceinline__ int quad_thread() { return static_cast<int>(threadIdx.x) % 4; }

template <class T>
__device__ __forceinline__ T of_quad_row(T own, int row) {
  return __shfl_sync(kWholeWarp, own, row, 4);
}

/// Where a quad has two rows, each of them has two lanes to answer for it.
__device__ __forceinline__ int own_of_two() { return static_cast<int>(threadIdx.x) % 2; }

/// The quad's `values` for the lane's own row of two, combined.
template <class T, class Combine>
__device__ __forceinline__ T across_two(const T (&values)[2], Combine combine) {
  const bool is_second = own_of_two() == 1;
  const T half =
      combine(is_second ? values[1] : values[0], __shfl_xor_sync(kWholeWarp, is_second ? values[0] : values[1], 1));
  return combine(half, __shfl_xor_sync(kWholeWarp, half, 2));
}

template <class T>
__device__ __forceinline__ T quad_total(const T (&values)[2]) {
  return across_two(values, [](T a, T b) { return a + b; });
}

__device__ __forceinline__ float quad_least(const float (&values)[2]) {
  return across_two(values, [](float a, float b) { return fminf(a, b); });
}

__device__ __forceinline__ uint32_t two_halves(float low, float high) {
  return bits_as<uint32_t>(__floats2half2_rn(low, high));
}

__device__ __forceinline__ float add_squares(uint32_t halves, float sum) {
  const float2 values = __half22float2(bits_as<__half2>(halves));
  return fmaf(values.x, values.x, fmaf(values.y, values.y, sum));
}

}  // namespace flashkmeans::kernels
