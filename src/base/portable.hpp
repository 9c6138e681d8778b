// What a definition needs in order to compile, with the same bits, for both the CPU and the GPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define FK_PORTABLE __host__ __device__ __forceinline__
#else
#define FK_PORTABLE inline
#endif

#ifdef __CUDA_ARCH__
#define FK_PRAGMA(words) _Pragma(#words)
#define FK_UNROLL(times) FK_PRAGMA(unroll times)
#else
#define FK_UNROLL(times)
#endif

namespace flashkmeans {

template <class To, class From>
FK_PORTABLE To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));  // NOLINT(bugprone-undefined-memory-manipulation): __half2 is plain bits.
  return result;
}

template <class T>
FK_PORTABLE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
FK_PORTABLE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
FK_PORTABLE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
FK_PORTABLE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

FK_PORTABLE int bit_length(uint64_t value) {
#ifdef __CUDA_ARCH__
  return 64 - __clzll(static_cast<int64_t>(value));
#else
  return value == 0 ? 0 : 64 - __builtin_clzll(value);
#endif
}

}  // namespace flashkmeans
