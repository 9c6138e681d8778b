// The operands of 16-bit centroids: those less a centre that leaves them exact.
#pragma once

#include "direct/centre.cuh"
#include "direct/centroid_sums.cuh"
#include "ptx/stored.cuh"

namespace flashkmeans::kernels {

template <class T>
class StoredCentroids {
 public:
  using Stored = T;
  /// Of shared memory, for each dimension.
  static constexpr int kSharedBytes = kCentreFinderBytes;

  /// The whole block calls this and `find_frame` together.
  __device__ __forceinline__ StoredCentroids(const DirectAssignment& work, const DirectWorkspace& space, uint4* memory)
      : centroids_(work.centroids), space_(space), finder_(memory, space.padded_dims()) {}

  __device__ __forceinline__ void find_frame() {
    centre_ = finder_.find(centroids_);
    if (centre_ == nullptr || blockIdx.x != 0) return;
#pragma unroll 1
    for (auto piece = static_cast<int>(threadIdx.x); piece < space_.padded_dims() / 8;
         piece += static_cast<int>(blockDim.x))
      reinterpret_cast<uint4*>(space_.centre(static_cast<int32_t>(blockIdx.y)))[piece] = centre_[piece];
  }

  /// The eight operands of a thread's two steps.
  __device__ __forceinline__ uint4 operands(const T* centroid, const T* before, int piece, CentroidSums& sums) const {
    // The tensor cores align an operand as if it were at least this large.
    constexpr float kSmallestAligned = std::is_same_v<T, Half> ? kSmallestNormal : 0x1p-80F;
    Piece<T> own;
    Piece<T> other;
    with_word(alignment_of(centroids_), [&]<class Word>(Word) {
      own = Piece<T>::template load<Word>(centroid, 8 * piece, centroids_.dims);
      other = Piece<T>::template load<Word>(before, 8 * piece, centroids_.dims);
    });
    const auto middle = centre_ != nullptr ? bits_as<Piece<T>>(centre_[piece]) : Piece<T>{};
    Piece<T> shifted;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (own.words[i] != other.words[i]) sums.differences = 1;
      shifted.words[i] = ptx::subtract_pairs<T>(own.words[i], middle.words[i]);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) sums.square = fma(to_double(shifted[i]), to_double(shifted[i]), sums.square);
    if (centre_ != nullptr) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sums.along_centre = fma(to_double(middle[i]), to_double(shifted[i]), sums.along_centre);
        sums.excess = fmaf(fabsf(to_float(middle[i])), fabsf(to_float(shifted[i])) + kSmallestAligned, sums.excess);
      }
    }
    return bits_as<uint4>(shifted);
  }

  __device__ __forceinline__ static float excess(const CentroidSums& totals) { return totals.excess; }

 private:
  const RowBlock& centroids_;
  const DirectWorkspace& space_;
  CentreFinder<T> finder_;
  const uint4* centre_ = nullptr;  // Null if it is zero.
};

}  // namespace flashkmeans::kernels
