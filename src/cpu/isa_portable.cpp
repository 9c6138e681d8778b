// 128-bit vectors, which every target has without asking: NEON on Arm, SSE2 on x86.
#include "cpu/simd_label.hpp"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

namespace flashkmeans::cpu {
namespace {

struct Portable {
  using Floats [[gnu::vector_size(16)]] = float;
  using Doubles [[gnu::vector_size(16)]] = double;

  static bool all(decltype(Floats{} < Floats{}) mask) { return (mask[0] & mask[1] & mask[2] & mask[3]) != 0; }

#ifdef __aarch64__
  static constexpr const char* kName = "neon";
  static constexpr int kRowVectors = 4;
  static constexpr int kPanelCentroids = 5;

  static Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static Floats fma(Floats a, Floats b, Floats c) { return multiply_add(a, b, c); }
  static Doubles fma(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
  static Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
  static Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
#else
  static constexpr const char* kName = "baseline";
  static constexpr int kRowVectors = 2;
  static constexpr int kPanelCentroids = 5;

  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats fma(Floats a, Floats b, Floats c) {
    for (int lane = 0; lane < 4; ++lane) c[lane] = std::fma(a[lane], b[lane], c[lane]);
    return c;
  }
  static Doubles fma(Doubles a, Doubles b, Doubles c) {
    return Doubles{std::fma(a[0], b[0], c[0]), std::fma(a[1], b[1], c[1])};
  }
  static Floats min(Floats a, Floats b) { return a < b ? a : b; }
  static Floats max(Floats a, Floats b) { return a > b ? a : b; }
#endif
};

}  // namespace

constinit const Kernels kPortableKernels = SimdLabeller<Portable>::kernels(Portable::kName);

}  // namespace flashkmeans::cpu
