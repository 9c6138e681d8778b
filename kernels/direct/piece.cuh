// Reading values that may lie at any address.
#pragma once

#include "base/element.hpp"
#include "ptx/stored.cuh"

namespace flashkmeans::kernels {

/// `kStreams` for rows, which are many and mostly read once, and should not push all else out of the cache.
template <bool kStreams, class Word>
__device__ __forceinline__ Word load_word(const Word* word) {
  if constexpr (kStreams && sizeof(Word) == 16) {
    return ptx::load_evicting_first(word);
  } else {
    return __ldg(word);
  }
}

/// Sixteen bytes of neighbouring values.
template <class T>
struct alignas(16) Piece {
  uint32_t words[4];

  /// From `first` on, and zero from `end` on. The address and both of those allow for whole `Word`s.
  template <class Word, bool kStreams = false>
  __device__ __forceinline__ static Piece load(const T* values, int first, int end) {
    constexpr int kValues = sizeof(Word) / sizeof(T);
    constexpr int kWords = 16 / sizeof(Word);
    struct {
      Word at[kWords];
    } loaded = {};
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (first + i * kValues < end)
        loaded.at[i] = load_word<kStreams>(reinterpret_cast<const Word*>(values + first + i * kValues));
    }
    return bits_as<Piece>(loaded);
  }

  [[nodiscard]] __device__ __forceinline__ T operator[](int i) const {
    return {static_cast<uint16_t>(words[i / 2] >> i % 2 * 16)};
  }
};

/// Into the L2 cache, but for its ragged ends.
template <class T>
__device__ __forceinline__ void prefetch_row(const T* row, int dims) {
  const auto skipped = static_cast<int>(-reinterpret_cast<uintptr_t>(row) % 16);
  const int bytes = (dims * static_cast<int>(sizeof(T)) - skipped) / 16 * 16;
  if (bytes > 0) ptx::prefetch_bulk(row + skipped / sizeof(T), bytes);
}

/// Calls `visit` with a word of `alignment` bytes, which is at least a `Least`.
template <class Least = uint16_t, class Visitor>
__device__ __forceinline__ void with_word(int alignment, Visitor visit) {
  if (alignment == 16) return visit(uint4{});
  if (alignment == 8) return visit(uint2{});
  alignment == 4 && sizeof(Least) < 4 ? visit(uint32_t{}) : visit(Least{});
}

}  // namespace flashkmeans::kernels
