// Finds a centre that can be taken from every centroid without rounding. docs/bound.md says what that gains.
#pragma once

#include "direct/direct.hpp"
#include "direct/exact_centre.hpp"
#include "direct/piece.cuh"

namespace flashkmeans::kernels {

/// Of shared memory, for each dimension.
constexpr int kCentreFinderBytes = 10;

/// The whole block calls its functions together.
template <class T>
class CentreFinder {
 public:
  __device__ __forceinline__ CentreFinder(uint4* memory, int padded_dims)
      : dims_(padded_dims),
        lows_(reinterpret_cast<uint32_t*>(memory)),
        highs_(lows_ + dims_),
        centre_(reinterpret_cast<T*>(highs_ + dims_)) {
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < dims_; i += static_cast<int>(blockDim.x)) {
      lows_[i] = UINT16_MAX;
      highs_[i] = 0;
    }
    __syncthreads();
  }

  /// Of the block's problem, or null if it is zero. A few centroids mostly show that.
  __device__ __forceinline__ const uint4* find(const RowBlock& centroids) const {
    constexpr int32_t kFew = 16;
    int32_t first = 0;
#pragma unroll 1
    for (int32_t end = min(kFew, centroids.longest); first < end; first = end, end = centroids.longest) {
      scan(centroids, first, end);
      __syncthreads();
      bool any = false;
#pragma unroll 1
      for (auto dim = static_cast<int>(threadIdx.x); dim < dims_; dim += static_cast<int>(blockDim.x)) {
        centre_[dim] = exact_centre<T>(lows_[place(dim / 8, dim % 8)], highs_[place(dim / 8, dim % 8)]);
        any |= centre_[dim].bits != 0;
      }
      if (__syncthreads_or(any) == 0) return nullptr;
    }
    return reinterpret_cast<const uint4*>(centre_);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int place(int piece, int i) const { return i * (dims_ / 8) + piece; }

  /// A thread takes one piece of evenly spaced centroids.
  __device__ __forceinline__ void scan(const RowBlock& centroids, int32_t first, int32_t end) const {
    constexpr int kInFlight = 8;
    const auto problem = static_cast<int32_t>(blockIdx.y);
    const int pieces = dims_ / 8;
    const int spacing = max(1, min(static_cast<int>(blockDim.x) / pieces, ceil_div(end - first, kInFlight)));
#pragma unroll 1
    for (auto task = static_cast<int>(threadIdx.x); task < pieces * spacing; task += static_cast<int>(blockDim.x)) {
      const int piece = task % pieces;
      const T* values = centroids.row<T>(problem, problem * centroids.longest);
      Piece<T> low = {{~0U, ~0U, ~0U, ~0U}};
      Piece<T> high = {};
      with_word(alignment_of(centroids), [&]<class Word>(Word) {
#pragma unroll 1
        for (int32_t k = first + task / pieces; k < end; k += kInFlight * spacing) {
#pragma unroll(sizeof(Word) == 16 ? kInFlight : 1)
          for (int turn = 0; turn < kInFlight; ++turn) {
            const auto own = Piece<T>::template load<Word>(
                values + min(k + turn * spacing, end - 1) * centroids.row_stride, 8 * piece, centroids.dims);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
              low.words[i] = __vminu2(low.words[i], own.words[i]);
              high.words[i] = __vmaxu2(high.words[i], own.words[i]);
            }
          }
        }
      });
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        atomicMin(&lows_[place(piece, i)], low[i].bits);
        atomicMax(&highs_[place(piece, i)], high[i].bits);
      }
    }
  }

  int dims_;
  uint32_t* lows_;
  uint32_t* highs_;
  T* centre_;
};

}  // namespace flashkmeans::kernels
