// A quad's two float32 rows, moved into the problem's frame and rounded to fp16.
#pragma once

#include "direct/quad_distance.cuh"
#include "direct/scoring.cuh"

namespace flashkmeans::kernels {

/// The thread's shares of the squares, until `finish`.
struct RoundedNorms {
  float offsets[2];
  float squared_residuals[2];
  RowNorms own;  ///< Of the lane's own row of two.

  /// Each is a little over what was summed, for the roundings of the sums and of the frame.
  __device__ __forceinline__ void finish() {
    own.half_square = fmaf(quad_total(offsets), 0x1.001p-1F, 0x1p-16F);
    own.residual = fmaf(sqrtf(quad_total(squared_residuals)), 1 + 0x1p-10F, 0x1p-22F * sqrtf(own.half_square));
#pragma unroll
    for (int r = 0; r < 2; ++r) offsets[r] = of_quad_row(own.half_square, r);
  }

  /// For the lane's own row of two.
  [[nodiscard]] __device__ __forceinline__ float threshold(float best, const ScoringArgs& args,
                                                           OperandSize largest) const {
    const BoundTerms terms = {.centroids = {.norm = (1 + 0x1p-20F) * sqrtf(2 * largest.half_square),
                                            .residual = largest.excess,
                                            .relative_residual = 1.002F * 0x1p-11F,
                                            .any_far = 1},
                              .accumulation = args.space.accumulation,
                              .absolute_residual = 0x1p-18F,
                              .underflow = 0x1p-60F};
    return RowBound(terms, own).threshold(best);
  }
};

/// A thread block's copy of its problem's frame.
class SharedFrame {
 public:
  /// The whole block calls it together, and synchronises before it rounds.
  __device__ __forceinline__ SharedFrame(const DirectWorkspace& space, float* memory) : values_(memory) {
#pragma unroll 4
    for (auto i = static_cast<int>(threadIdx.x); i < space.frame_values(); i += static_cast<int>(blockDim.x))
      memory[i] = space.frame(static_cast<int32_t>(blockIdx.y))[i];
  }

  /// Makes the fragments of two steps from both rows' values of the 32 dimensions from `first_dim`.
  template <bool kAddsSquares>
  __device__ __forceinline__ void round(const Eight<float> (&rows)[2], int first_dim, uint4* steps,
                                        RoundedNorms& norms) const {
    const float scale = values_[0];
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      const auto shifts =
          reinterpret_cast<const Quad<float>*>(values_ + kFirstShift + first_dim)[2 * quad_thread() + step];
      const auto pair = [&](int r, int i) {
        const float values[2] = {fmaf(rows[r][4 * step + i], scale, shifts.at[i]),
                                 fmaf(rows[r][4 * step + i + 1], scale, shifts.at[i + 1])};
        const uint32_t halves = two_halves(values[0], values[1]);
#pragma unroll
        for (int j = 0; kAddsSquares && j < 2; ++j) {
          const float rounded = to_float(Half{static_cast<uint16_t>(halves >> 16 * j)});
          norms.offsets[r] = fmaf(rounded, rounded, norms.offsets[r]);
          norms.squared_residuals[r] = fmaf(values[j] - rounded, values[j] - rounded, norms.squared_residuals[r]);
        }
        return halves;
      };
      steps[step] = {pair(0, 0), pair(1, 0), pair(0, 2), pair(1, 2)};
    }
  }

 private:
  const float* values_;
};

/// Whole rows of up to `kDepth` dimensions.
template <int kDepth>
struct RoundedRows {
  using Operand = Half;
  using Frame = SharedFrame;

  uint4 fragments[kDepth / 16];
  RoundedNorms norms = {};

  __device__ __forceinline__ RoundedRows(const float* first, const float* second, const ScoringArgs& args,
                                         const Frame& frame, OperandSize /*largest*/) {
    Eight<float> values[kDepth / kLanes][2];
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk) {
      values[chunk][0] = load_chunk<kDepth, true>(first, chunk, args.work.rows.dims);
      values[chunk][1] = load_chunk<kDepth, true>(second, chunk, args.work.rows.dims);
    }
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk)
      frame.round<true>(values[chunk], chunk * kLanes, &fragments[2 * chunk], norms);
    norms.finish();
  }

  /// The values are gone from the registers, but not yet from the caches.
  [[nodiscard]] __device__ __forceinline__ double share_of(int /*r*/, const float* row, const RowBlock& centroids,
                                                           uint32_t k) const {
    return streamed_share<kDepth>(row, centroids, k);
  }
};

}  // namespace flashkmeans::kernels
