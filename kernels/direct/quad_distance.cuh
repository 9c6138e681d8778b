// The float64 distance by a quad. Of every 32 dimensions a thread has eight in a row, and so eight neighbouring partial
// sums of base/distance.hpp.
#pragma once

#include "common/quads.cuh"
#include "direct/direct.hpp"
#include "direct/piece.cuh"

namespace flashkmeans::kernels {

/// A problem's rows or centroids, from the thread's first dimension on.
template <class T>
struct OwnColumns {
  const std::byte* first;
  uint32_t pitch;

  __device__ __forceinline__ OwnColumns(const RowBlock& block, int32_t row)
      : first(reinterpret_cast<const std::byte*>(block.row<T>(static_cast<int32_t>(blockIdx.y), row) +
                                                 8 * (threadIdx.x % 4))),
        pitch(static_cast<uint32_t>(block.row_stride) * sizeof(T)) {}

  [[nodiscard]] __device__ __forceinline__ const T* of(uint32_t row) const {
    return reinterpret_cast<const T*>(first + uint64_t{row} * pitch);
  }
};

/// The thread's eight values of 32 dimensions.
template <class T>
struct Eight {
  static constexpr int kPieces = sizeof(T) / 2;
  uint4 pieces[kPieces];

  /// From `OwnColumns` on 16-byte boundaries. Values past the row's end are zero.
  template <bool kStreams = false>
  __device__ __forceinline__ static Eight load(const T* row, int first_dim, int dims, bool is_whole = false) {
    Eight own = {};
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      if (is_whole || first_dim + 8 / kPieces * i + 8 * static_cast<int>(threadIdx.x % 4) < dims)
        own.pieces[i] = load_word<kStreams>(reinterpret_cast<const uint4*>(row + first_dim) + i);
    }
    return own;
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t word(int i) const {
    const uint4 piece = pieces[i / 4];
    return i % 4 == 0 ? piece.x : i % 4 == 1 ? piece.y : i % 4 == 2 ? piece.z : piece.w;
  }

  /// For `add_term`: a 16-bit value is the upper half of a word.
  [[nodiscard]] __device__ __forceinline__ auto as_centroid(int i) const {
    if constexpr (sizeof(T) == 2) return word(i / 2) << (i % 2 == 0 ? 16 : 0);
    if constexpr (sizeof(T) == 4) return __uint_as_float(word(i));
    if constexpr (sizeof(T) == 8)
      return __hiloint2double(static_cast<int>(word(2 * i + 1)), static_cast<int>(word(2 * i)));
  }

  [[nodiscard]] __device__ __forceinline__ T operator[](int i) const {
    if constexpr (sizeof(T) == 2) {
      return {static_cast<uint16_t>(word(i / 2) >> i % 2 * 16)};
    } else {
      return as_centroid(i);
    }
  }
};

/// Of a row that is too deep for the next smaller `kDepth`.
template <int kDepth, bool kStreams = false, class T>
__device__ __forceinline__ Eight<T> load_chunk(const T* row, int chunk, int dims) {
  return Eight<T>::template load<kStreams>(row, chunk * kLanes, dims,
                                           (chunk + 1) * kLanes <= kDepth - DirectWorkspace::step_for(kDepth));
}

/// Adds a term to a partial sum. Conversions to float64 would be the limit, so the centroid's value takes none: a
/// finite value's bits, moved into place, are its float64 over a power of two.
template <class T, class Centroid>
__device__ __forceinline__ void add_term(double& sum, T row, Centroid centroid) {
  constexpr bool kIsHalf = std::is_same_v<T, Half>;
  constexpr int kShift = kIsHalf ? 6 : 3;
  constexpr uint32_t kMagnitude = sizeof(T) == 2 ? 0x7fff0000U : 0x7fffffffU;
  double difference = 0;
  if constexpr (sizeof(Centroid) == 8) {
    difference = to_double(row) - centroid;
  } else {
    const auto bits = bits_as<int>(centroid);
    const int upper = bits >> kShift & static_cast<int>(0x80000000U | kMagnitude >> kShift);
    const int lower = sizeof(T) == 2 ? 0 : bits << (32 - kShift);
    difference = fma(__hiloint2double(upper, lower), kIsHalf ? -0x1p1008 : -0x1p896, to_double(row));
  }
  sum = fma(difference, difference, sum);
}

/// A thread's eight of the partial sums.
class DistanceShare {
 public:
  template <class T, class Centroid>
  __device__ __forceinline__ void add(const Eight<T>& row, const Eight<Centroid>& centroid) {
#pragma unroll
    for (int i = 0; i < 8; ++i) add_term(sums_[i], row[i], centroid.as_centroid(i));
  }

  [[nodiscard]] __device__ __forceinline__ double total() const {
    return ((sums_[0] + sums_[1]) + (sums_[2] + sums_[3])) + ((sums_[4] + sums_[5]) + (sums_[6] + sums_[7]));
  }

 private:
  double sums_[8] = {};
};

/// The share of the distance between a row in memory and the problem's valid centroid `k`.
template <int kDepth, class T, class Centroid = T>
__device__ __forceinline__ double streamed_share(const T* row, const RowBlock& centroids, uint32_t k) {
  if constexpr (std::is_same_v<Centroid, float>) {
    if (centroids.type == DType::f64) return streamed_share<kDepth, T, double>(row, centroids, k);
  }
  constexpr int kInFlight = lesser(kDepth / kLanes, sizeof(Centroid) == 8 ? 2 : 4);
  const Centroid* centroid =
      OwnColumns<Centroid>(centroids, static_cast<int32_t>(blockIdx.y) * centroids.longest).of(k);
  DistanceShare share;
#pragma unroll 1
  for (int left = centroids.dims; left > 0;
       left -= kInFlight * kLanes, row += kInFlight * kLanes, centroid += kInFlight * kLanes) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      share.add(Eight<T>::load(row, i * kLanes, left), Eight<Centroid>::load(centroid, i * kLanes, left));
  }
  return share.total();
}

}  // namespace flashkmeans::kernels
