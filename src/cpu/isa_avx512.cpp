#include "cpu/kernels.hpp"

#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c")
#endif

#include "cpu/simd_label.hpp"

namespace flashkmeans::cpu {
namespace {

struct Avx512 {
  using Floats [[gnu::vector_size(64)]] = float;
  using Doubles [[gnu::vector_size(64)]] = double;
  static constexpr int kRowVectors = 2;
  static constexpr int kPanelCentroids = 12;

  static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Floats fma(Floats a, Floats b, Floats c) { return multiply_add(a, b, c); }
  static Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
  // With a full mask these are the plain instructions, whose own intrinsics trip a false warning in GCC 12.
  static Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(0xffff, a, b); }
  static Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(0xffff, a, b); }
  static bool all(decltype(Floats{} < Floats{}) mask) {
    return _mm512_cmpeq_epi32_mask(reinterpret_cast<__m512i>(mask), __m512i{}) == 0;
  }
  static Doubles from_halves(const Half* values) {
    return _mm512_maskz_cvtps_pd(0xff, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(values))));
  }
};

}  // namespace

constinit const Kernels kAvx512Kernels = SimdLabeller<Avx512>::kernels("avx512");

}  // namespace flashkmeans::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
