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

  /// The whole warp calls it together. With a `total`, which takes what overflows, there may be any number of terms.
  __device__ __forceinline__ void add(double value, WideSum* total = nullptr) {
    uint32_t digits[WideSum::kDigits];
    const int first = WideSum::split(value, digits);
    const auto lane = static_cast<int>(threadIdx.x % kWarp);
    // Mostly one turn, for all values that begin at the same limb.
    for (int own = value != 0 ? first : -1, turn = warp_max(own); turn >= 0; turn = warp_max(own)) {
      uint32_t sum = 0;
#pragma unroll
      for (int i = 0; i < WideSum::kDigits; ++i) {
        const int digit = warp_sum(own == turn ? static_cast<int>(digits[i]) : 0);
        if (lane == i) sum = digit;
      }
      if (own == turn) own = -1;
      const uint32_t before = lane < WideSum::kDigits ? atomicAdd(&limbs[turn + lane], sum) : 0;
      if (total != nullptr && before + sum < before) add_to(&total->limbs[turn + lane], int64_t{1} << 32);
    }
  }

  __device__ void add_into(WideSum& total) const {
    if (threadIdx.x < WideSum::kLimbs && limbs[threadIdx.x] != 0) add_to(&total.limbs[threadIdx.x], limbs[threadIdx.x]);
  }
};

}  // namespace flashkmeans::kernels
