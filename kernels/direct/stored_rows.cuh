// A quad's two rows, as they are stored. Of every 32 dimensions a thread has eight in a row, and so eight neighbouring
// partial sums of base/distance.hpp.
#pragma once

#include "assign/fragments.cuh"
#include "direct/direct.hpp"
#include "ptx/scheduling.cuh"
#include "ptx/stored.cuh"

namespace flashkmeans::kernels {

/// A problem's rows or centroids, from the thread's first dimension on.
template <class T>
struct OwnColumns {
  const std::byte* first;
  uint32_t pitch;

  __device__ __forceinline__ OwnColumns(const RowBlock& block, int32_t row)
      : first(reinterpret_cast<const std::byte*>(block.row<T>(static_cast<int32_t>(blockIdx.y), row) +
                                                 8 * (threadIdx.x % 4))),
        pitch(static_cast<uint32_t>(block.row_stride) * 2) {}

  [[nodiscard]] __device__ __forceinline__ const uint4* of(uint32_t row) const {
    return reinterpret_cast<const uint4*>(first + uint64_t{row} * pitch);
  }
};

/// Adds a term to a partial sum. Conversions to float64 would be the limit, so the centroid's value, which is the
/// upper half of its word, takes none: a finite value's bits, moved into place, are its float64 over a power of two.
template <class T>
__device__ __forceinline__ void add_term(double& sum, T row, uint32_t centroid) {
  constexpr bool kIsHalf = std::is_same_v<T, Half>;
  constexpr int kShift = kIsHalf ? 6 : 3;
  const int upper = static_cast<int>(centroid) >> kShift & static_cast<int>(0x80000000U | 0x7fff0000U >> kShift);
  const double difference = fma(__hiloint2double(upper, 0), kIsHalf ? -0x1p1008 : -0x1p896, to_double(row));
  sum = fma(difference, difference, sum);
}

/// A thread's eight of the partial sums.
template <class T>
class DistanceShare {
 public:
  __device__ __forceinline__ void add(uint4 row, uint4 centroid) {
    const uint32_t own[4] = {row.x, row.y, row.z, row.w};
    const uint32_t other[4] = {centroid.x, centroid.y, centroid.z, centroid.w};
#pragma unroll
    for (int i = 0; i < 8; ++i)
      add_term(sums_[i], T{static_cast<uint16_t>(own[i / 2] >> i % 2 * 16)}, other[i / 2] << (i % 2 == 0 ? 16 : 0));
  }

  [[nodiscard]] __device__ __forceinline__ double total() const {
    return ((sums_[0] + sums_[1]) + (sums_[2] + sums_[3])) + ((sums_[4] + sums_[5]) + (sums_[6] + sums_[7]));
  }

 private:
  double sums_[8] = {};
};

/// The thread's eight values of the 32 from `first_dim`, or zeros past the row's end.
__device__ __forceinline__ uint4 piece_of(const uint4* row, int first_dim, int dims) {
  return first_dim + 8 * static_cast<int>(threadIdx.x % 4) < dims ? __ldg(row + first_dim / 8) : uint4{};
}

/// The share of the distance between a row and a valid centroid in memory.
template <class T, int kDepth>
__device__ __forceinline__ double streamed_share(const uint4* row, const uint4* centroid, int dims) {
  constexpr int kInFlight = lesser(kDepth / kLanes, 4);
  DistanceShare<T> share;
#pragma unroll 1
  for (int first = 0; first < dims; first += kInFlight * kLanes, row += 4 * kInFlight, centroid += 4 * kInFlight) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      share.add(piece_of(row, i * kLanes, dims - first), piece_of(centroid, i * kLanes, dims - first));
  }
  return share.total();
}

/// A little over a half, so that a row's offset is no less than its half square although the centre's subtraction
/// rounds.
constexpr float kOffsetShare = 0x1.04p-1F;

/// A step's fragment less the problem's centre, which `centre` points to from the rows' first dimension on.
template <class T>
__device__ __forceinline__ uint4 centred(uint4 fragment, const uint16_t* centre, int step) {
  const uint2 own = reinterpret_cast<const uint2*>(centre)[step / 2 * 8 + threadIdx.x % 4 * 2 + step % 2];
  return {ptx::subtract_pairs<T>(fragment.x, own.x), ptx::subtract_pairs<T>(fragment.y, own.x),
          ptx::subtract_pairs<T>(fragment.z, own.y), ptx::subtract_pairs<T>(fragment.w, own.y)};
}

/// Whole rows of up to `kDepth` dimensions.
template <class T, int kDepth>
struct StoredRows {
  int dims;
  uint4 fragments[kDepth / 16];

  __device__ __forceinline__ StoredRows(const uint4* first, const uint4* second, int row_dims) : dims(row_dims) {
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk)
      to_fragments(piece(first, chunk), piece(second, chunk), &fragments[2 * chunk]);
  }

  /// The squares are the diagonal of the warp's rows times themselves.
  template <bool kCentred>
  __device__ __forceinline__ void find_offsets(const uint16_t* centre, float (&offsets)[2]) const {
    constexpr int kChains = kDepth > 128 ? 2 : 1;
    float products[kChains][2][4] = {};
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step) {
      const uint4 own = kCentred ? centred<T>(fragments[step], centre, step) : fragments[step];
      ptx::mma_of<T>(products[step % kChains][0], own, own.x, own.z);
      ptx::mma_of<T>(products[step % kChains][1], own, own.y, own.w);
    }
    const int row = static_cast<int>(threadIdx.x % kWarp / 4);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const auto diagonal = [&](int chain) {
        return row % 2 == 0 ? products[chain][r][2 * r] : products[chain][r][2 * r + 1];
      };
      offsets[r] =
          kOffsetShare *
          __shfl_sync(kWholeWarp, kChains == 1 ? diagonal(0) : diagonal(0) + diagonal(kChains - 1), row / 2, 4);
    }
  }

  /// As `streamed_share`, for row `r`.
  [[nodiscard]] __device__ __forceinline__ double share_of(int r, const uint4* centroid) const {
    DistanceShare<T> share;
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk) {
      if (kDepth > 128 && chunk % 8 == 0) ptx::end_block(dims, r * kDepth + chunk);
      const uint4 a = fragments[2 * chunk];
      const uint4 b = fragments[2 * chunk + 1];
      share.add(r == 0 ? uint4{a.x, a.z, b.x, b.z} : uint4{a.y, a.w, b.y, b.w}, piece(centroid, chunk));
    }
    return share.total();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ uint4 piece(const uint4* row, int chunk) const {
    const bool is_whole = (chunk + 1) * kLanes <= kDepth - DirectWorkspace::step_for(kDepth);
    return is_whole ? __ldg(row + 4 * chunk) : piece_of(row, chunk * kLanes, dims);
  }
};

}  // namespace flashkmeans::kernels
