// Reading 16-bit values that may lie at any address.
#pragma once

#include "base/element.hpp"

namespace flashkmeans::kernels {

/// Eight neighbouring values.
template <class T>
struct alignas(16) Piece {
  uint32_t words[4];

  /// From `first` on, and zero from `end` on. The address and both of those allow for whole `Word`s.
  template <class Word>
  __device__ __forceinline__ static Piece load(const T* values, int first, int end) {
    constexpr int kValues = sizeof(Word) / sizeof(T);
    struct {
      Word at[8 / kValues];
    } loaded = {};
#pragma unroll
    for (int i = 0; i < 8 / kValues; ++i) {
      if (first + i * kValues < end) loaded.at[i] = __ldg(reinterpret_cast<const Word*>(values + first + i * kValues));
    }
    return bits_as<Piece>(loaded);
  }

  [[nodiscard]] __device__ __forceinline__ T operator[](int i) const {
    return {static_cast<uint16_t>(words[i / 2] >> i % 2 * 16)};
  }
};

/// Calls `visit` with a word of `alignment` bytes.
template <class Visitor>
__device__ __forceinline__ void with_word(int alignment, Visitor visit) {
  if (alignment == 16) return visit(uint4{});
  if (alignment == 8) return visit(uint2{});
  alignment == 4 ? visit(uint32_t{}) : visit(uint16_t{});
}

}  // namespace flashkmeans::kernels
