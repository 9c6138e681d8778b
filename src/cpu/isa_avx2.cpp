#include "cpu/kernels.hpp"

#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#include "cpu/simd_label.hpp"

namespace flashkmeans::cpu {
namespace {

struct Avx2 {
  using Floats [[gnu::vector_size(32)]] = float;
  using Doubles [[gnu::vector_size(32)]] = double;
  static constexpr int kRowVectors = 2;
  static constexpr int kPanelCentroids = 6;

  static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Floats fma(Floats a, Floats b, Floats c) { return multiply_add(a, b, c); }
  static Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
  static Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
  static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  static bool all(decltype(Floats{} < Floats{}) mask) {
    return _mm256_movemask_ps(reinterpret_cast<Floats>(mask)) == 0xff;
  }
  static Doubles from_halves(const Half* values) { return _mm256_cvtps_pd(_mm_cvtph_ps(_mm_loadu_si64(values))); }
};

}  // namespace

constinit const Kernels kAvx2Kernels = SimdLabeller<Avx2>::kernels("avx2");

}  // namespace flashkmeans::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
