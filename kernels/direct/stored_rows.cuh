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

/// A thread's eight of the partial sums.
template <class T>
class DistanceShare {
 public:
  /// Conversions to float64 would be the limit, so the centroid takes none. A finite value's bits, moved into place,
  /// are its float64 over a power of two.
  __device__ __forceinline__ void add(uint4 row, uint4 centroid) {
    constexpr bool kIsHalf = std::is_same_v<T, Half>;
    constexpr int kShift = kIsHalf ? 6 : 3;
    const uint32_t own[4] = {row.x, row.y, row.z, row.w};
    const uint32_t other[4] = {centroid.x, centroid.y, centroid.z, centroid.w};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int upper = static_cast<int>(other[i / 2] << (i % 2 == 0 ? 16 : 0)) >> kShift &
                        static_cast<int>(0x80000000U | 0x7fff0000U >> kShift);
      const double difference = fma(__hiloint2double(upper, 0), kIsHalf ? -0x1p1008 : -0x1p896,
                                    to_double(T{static_cast<uint16_t>(own[i / 2] >> i % 2 * 16)}));
      sums_[i] = fma(difference, difference, sums_[i]);
    }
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

/// Holds `kDepth` dimensions. Unless `kInSlabs`, those are all there are.
template <class T, int kDepth, bool kInSlabs>
struct StoredRows {
  const uint4* rows[2];
  int dims;
  uint4 fragments[kDepth / 16];

  __device__ __forceinline__ void load(int first_dim) {
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk)
      to_fragments(piece(rows[0], first_dim, chunk), piece(rows[1], first_dim, chunk), &fragments[2 * chunk]);
  }

  /// Adds half the squares of what is loaded: the diagonal of the warp's rows times themselves.
  __device__ __forceinline__ void add_half_squares(float (&sums)[2]) const {
    constexpr int kChains = kDepth > 128 && !kInSlabs ? 2 : 1;
    float products[kChains][2][4] = {};
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step) {
      const uint4 own = fragments[step];
      ptx::mma_of<T>(products[step % kChains][0], own, own.x, own.z);
      ptx::mma_of<T>(products[step % kChains][1], own, own.y, own.w);
    }
    const int row = static_cast<int>(threadIdx.x % kWarp / 4);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const auto diagonal = [&](int chain) {
        return row % 2 == 0 ? products[chain][r][2 * r] : products[chain][r][2 * r + 1];
      };
      sums[r] =
          fmaf(__shfl_sync(kWholeWarp, kChains == 1 ? diagonal(0) : diagonal(0) + diagonal(kChains - 1), row / 2, 4),
               0.5F, sums[r]);
    }
  }

  /// As `streamed_share`, for row `r`.
  [[nodiscard]] __device__ __forceinline__ double share_of(int r, const uint4* centroid) const {
    if constexpr (kInSlabs) return streamed_share<T, kDepth>(rows[r], centroid, dims);
    DistanceShare<T> share;
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk) {
      if (kDepth > 128 && chunk % 8 == 0) ptx::end_block(dims, r * kDepth + chunk);
      const uint4 a = fragments[2 * chunk];
      const uint4 b = fragments[2 * chunk + 1];
      share.add(r == 0 ? uint4{a.x, a.z, b.x, b.z} : uint4{a.y, a.w, b.y, b.w}, piece(centroid, 0, chunk));
    }
    return share.total();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ uint4 piece(const uint4* row, int first_dim, int chunk) const {
    const bool is_whole = !kInSlabs && (chunk + 1) * kLanes <= kDepth - DirectWorkspace::step_for(kDepth);
    return is_whole ? __ldg(row + 4 * chunk) : piece_of(row + first_dim / 8, chunk * kLanes, dims - first_dim);
  }
};

}  // namespace flashkmeans::kernels
