#pragma once

#include "base/exact_sum.hpp"
#include "common/lane_group.cuh"

namespace flashkmeans::kernels {

/// A thread block's part of a `WideSum`, in shared memory, where only 32-bit adds are native.
struct BlockWideSum {
  static constexpr int kMostTerms = 1 << (32 - WideSum::kWidth);
  uint32_t limbs[WideSum::kLimbs];

  __device__ void clear() {
    if (threadIdx.x < WideSum::kLimbs) limbs[threadIdx.x] = 0;
  }

  /// The whole warp calls it together.
  __device__ __forceinline__ void add(double value) {
    uint32_t digits[WideSum::kDigits];
    const int first = WideSum::split(value, digits);
#if __CUDA_ARCH__ >= 800
    const unsigned peers = __match_any_sync(kWholeWarp, first);
#pragma unroll
    for (uint32_t& digit : digits) digit = __reduce_add_sync(peers, digit);
    if (threadIdx.x % kWarp != __ffs(static_cast<int>(peers)) - 1) return;
#endif
#pragma unroll
    for (int i = 0; i < WideSum::kDigits; ++i) atomicAdd(&limbs[first + i], digits[i]);
  }

  __device__ void add_into(WideSum& total) const {
    if (threadIdx.x < WideSum::kLimbs && limbs[threadIdx.x] != 0) add_to(&total.limbs[threadIdx.x], limbs[threadIdx.x]);
  }
};

}  // namespace flashkmeans::kernels
