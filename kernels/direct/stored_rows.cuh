// A quad's two 16-bit rows, as they are stored.
#pragma once

#include "assign/fragments.cuh"
#include "direct/quad_distance.cuh"
#include "direct/scoring.cuh"
#include "ptx/scheduling.cuh"
#include "ptx/stored.cuh"

namespace flashkmeans::kernels {

/// A little over a half, so that a row's offset is no less than its half square although the centre's subtraction
/// rounds.
constexpr float kOffsetShare = 0x1.04p-1F;

struct StoredNorms {
  float offsets[2];

  /// For offsets that are the thread's shares of the squares.
  __device__ __forceinline__ void finish() {
    for (float& offset : offsets) offset = kOffsetShare * lane_sum(offset, 4);
  }
  /// For the lane's own row of two.
  [[nodiscard]] __device__ __forceinline__ float threshold(float best, const ScoringArgs& args,
                                                           OperandSize largest) const {
    return args.margin.threshold(best, own_of_two() == 0 ? offsets[0] : offsets[1], largest);
  }
};

/// Stored rows are not moved.
struct NoFrame {
  __device__ __forceinline__ NoFrame(const DirectWorkspace& /*space*/, float* /*memory*/) {}
};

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
  using Operand = T;
  using Frame = NoFrame;

  uint4 fragments[kDepth / 16];
  StoredNorms norms;

  __device__ __forceinline__ StoredRows(const T* first, const T* second, const ScoringArgs& args, Frame /*frame*/,
                                        OperandSize largest) {
    const int dims = args.work.rows.dims;
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk)
      to_fragments(load_chunk<kDepth, true>(first, chunk, dims).pieces[0],
                   load_chunk<kDepth, true>(second, chunk, dims).pieces[0], &fragments[2 * chunk]);
    largest.is_centred() ? find_offsets<true>(args.space.centre(static_cast<int32_t>(blockIdx.y)))
                         : find_offsets<false>(nullptr);
  }

  /// As `streamed_share`, for row `r`.
  [[nodiscard]] __device__ __forceinline__ double share_of(int r, const T* /*row*/, const RowBlock& centroids,
                                                           uint32_t k) const {
    const T* centroid = OwnColumns<T>(centroids, static_cast<int32_t>(blockIdx.y) * centroids.longest).of(k);
    DistanceShare share;
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk) {
      if (kDepth > 128 && chunk % 8 == 0) ptx::end_block(centroids.dims, r * kDepth + chunk);
      const uint4 a = fragments[2 * chunk];
      const uint4 b = fragments[2 * chunk + 1];
      share.add(Eight<T>{{r == 0 ? uint4{a.x, a.z, b.x, b.z} : uint4{a.y, a.w, b.y, b.w}}},
                load_chunk<kDepth>(centroid, chunk, centroids.dims));
    }
    return share.total();
  }

 private:
  /// The squares are the diagonal of the warp's rows times themselves.
  template <bool kCentred>
  __device__ __forceinline__ void find_offsets(const uint16_t* centre) {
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
      norms.offsets[r] =
          kOffsetShare *
          __shfl_sync(kWholeWarp, kChains == 1 ? diagonal(0) : diagonal(0) + diagonal(kChains - 1), row / 2, 4);
    }
  }
};

}  // namespace flashkmeans::kernels
