// The GPU's counterparts of `quantize::OneLane`.
#pragma once

#include "base/distance.hpp"

namespace flashkmeans::kernels {

constexpr unsigned kWholeWarp = 0xffffffffU;

struct LoneThread {
  __device__ static void add(int64_t* sum, int64_t term) {
    if (term != 0) atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(term));
  }

  /// A stale look only costs an atomic.
  __device__ static void raise(uint64_t* largest, uint64_t value) {
    if (*largest < value) atomicMax(reinterpret_cast<unsigned long long*>(largest), value);
  }
};

struct WholeWarp : LoneThread {
  [[nodiscard]] __device__ static int lane() { return static_cast<int>(threadIdx.x) % kLanes; }
  [[nodiscard]] __device__ static bool leads() { return lane() == 0; }
  __device__ static void meet() { __syncwarp(); }

  template <class Body>
  __device__ __forceinline__ static void each(int count, Body body) {
#pragma unroll 4
    for (int j = lane(); j < count; j += kLanes) body(j);
  }

  template <class Term>
  __device__ __forceinline__ static double largest_magnitude(int count, Term term) {
    long long most = 0;
    each(count, [&](int j) { most = greater(most, bits_as<long long>(term(j)) & INT64_MAX); });
    for (int step = 1; step < kLanes; step *= 2) most = greater(most, __shfl_xor_sync(kWholeWarp, most, step));
    return bits_as<double>(most);
  }

  /// `fold_lanes`, for every lane.
  __device__ __forceinline__ static double fold(double own) {
    for (int step = 1; step < kLanes; step *= 2) own += __shfl_xor_sync(kWholeWarp, own, step);
    return own;
  }

  template <class Term>
  __device__ __forceinline__ static double sum_of_squares(int count, Term term) {
    double own = 0;
    each(count, [&](int j) {
      const double value = term(j);
      own = fma(value, value, own);
    });
    return fold(own);
  }
};

}  // namespace flashkmeans::kernels
