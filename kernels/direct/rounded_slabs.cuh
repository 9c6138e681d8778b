// A thread's two float32 rows, a slab at a time.
#pragma once

#include "assign/fragments.cuh"
#include "direct/rounded_rows.cuh"

namespace flashkmeans::kernels {

template <int kDepth>
class RoundedSlabs {
 public:
  using Stored = float;
  using Operand = Half;
  using Frame = SharedFrame;
  using Norms = RoundedNorms;

  __device__ __forceinline__ RoundedSlabs(const ScoringArgs& args, int32_t end)
      : stored_(args.work.rows, 0),
        dims_(args.work.rows.dims),
        alignment_(alignment_of(args.work.rows, sizeof(float))),
        last_row_(end - 1) {}

  /// The block is at the rows from `first`.
  __device__ __forceinline__ void load(int32_t first, int first_dim) {
    with_word<uint32_t>(alignment_, [&]<class Word>(Word) {
      const int dims_left = dims_ - first_dim - 8 * quad_thread();
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float* from = stored_.of(min(first + first_place() + 8 * r, last_row_)) + first_dim;
#pragma unroll
        for (int i = 0; i < kDepth / 16; ++i)
          values_[i / 2][r].pieces[i % 2] =
              bits_as<uint4>(Piece<float>::load<Word, true>(from, i / 2 * kLanes + i % 2 * 4, dims_left));
      }
    });
  }

  /// `is_new` if the slab is not yet in the norms.
  __device__ __forceinline__ void move_to(uint4 (&fragments)[kDepth / 16], const Frame& frame, int first_dim,
                                          bool is_new, Norms& norms) const {
    const auto round = [&]<bool kAddsSquares>() {
#pragma unroll
      for (int chunk = 0; chunk < kDepth / kLanes; ++chunk)
        frame.round<kAddsSquares>(values_[chunk], first_dim + chunk * kLanes, &fragments[2 * chunk], norms);
    };
    is_new ? round.template operator()<true>() : round.template operator()<false>();
  }

  /// `move_to` had the values at hand for that.
  __device__ __forceinline__ void add_squares(const uint4 (& /*fragments*/)[kDepth / 16], int /*first_dim*/,
                                              bool /*is_centred*/, Norms& /*norms*/) const {}

 private:
  OwnColumns<float> stored_;
  int dims_;
  int alignment_;
  int32_t last_row_;
  Eight<float> values_[kDepth / kLanes][2];
};

}  // namespace flashkmeans::kernels
