// Compiles a loop twice, for the baseline and for AVX2 with FMA, and runs the one that suits the processor.
#pragma once

#include <type_traits>

namespace flashkmeans::cpu {

template <class T, int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes)]] = T;
};

#ifdef __x86_64__
/// All that it calls is inlined, so no shared function gets the wider instructions.
template <class Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(const Body& body) {
  body(std::integral_constant<int, 32>{});
}
#endif

/// Calls `body` with the size of a vector in bytes, as a constant.
template <class Body>
void with_widest_vectors(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2(body);
#endif
  body(std::integral_constant<int, 16>{});
}

}  // namespace flashkmeans::cpu
