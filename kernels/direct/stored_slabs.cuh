// A thread's two 16-bit rows, a slab at a time.
#pragma once

#include "direct/piece.cuh"
#include "direct/stored_rows.cuh"

namespace flashkmeans::kernels {

template <class T, int kDepth>
class StoredSlabs {
 public:
  using Stored = T;
  using Operand = T;
  using Frame = NoFrame;
  using Norms = StoredNorms;

  __device__ __forceinline__ StoredSlabs(const ScoringArgs& args, int32_t end)
      : args_(args), stored_(args.work.rows, 0), alignment_(alignment_of(args.work.rows)), last_row_(end - 1) {}

  /// The block is at the rows from `first`.
  __device__ __forceinline__ void load(int32_t first, int first_dim) {
    with_word(alignment_, [&]<class Word>(Word) {
      const int dims = args_.work.rows.dims;
      const int dims_left = dims - first_dim - static_cast<int>(threadIdx.x % 4 * 8);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const T* from = row(first, r) + first_dim;
#pragma unroll
        for (int chunk = 0; chunk < kDepth / kLanes; ++chunk) {
          // So many single values in flight would not fit in the registers.
          if (sizeof(Word) == 2 && r == 1 && (kDepth > 64 || chunk == 0)) ptx::end_block(dims, chunk);
          pieces_[r][chunk] = bits_as<uint4>(Piece<T>::template load<Word, true>(from, chunk * kLanes, dims_left));
        }
      }
    });
  }

  __device__ __forceinline__ void move_to(uint4 (&fragments)[kDepth / 16], Frame /*frame*/, int /*first_dim*/,
                                          bool /*is_new*/, Norms& /*norms*/) const {
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk)
      to_fragments(pieces_[0][chunk], pieces_[1][chunk], &fragments[2 * chunk]);
  }

  /// The tensor cores have no time to spare for this.
  __device__ __forceinline__ void add_squares(const uint4 (&fragments)[kDepth / 16], int first_dim, bool is_centred,
                                              Norms& norms) const {
    const auto add = [&]<bool kCentred>() {
      const uint16_t* centre = args_.space.centre(static_cast<int32_t>(blockIdx.y)) + first_dim;
#pragma unroll
      for (int step = 0; step < kDepth / 16; ++step) {
        const uint4 own = kCentred ? centred<T>(fragments[step], centre, step) : fragments[step];
        const uint32_t words[4] = {own.x, own.y, own.z, own.w};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float value = to_float(T{static_cast<uint16_t>(words[i % 4] >> i / 4 * 16)});
          norms.offsets[i % 2] = fmaf(value, value, norms.offsets[i % 2]);
        }
      }
    };
    is_centred ? add.template operator()<true>() : add.template operator()<false>();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ const T* row(int32_t first, int r) const {
    return stored_.of(min(first + first_place() + 8 * r, last_row_));
  }

  const ScoringArgs& args_;
  OwnColumns<T> stored_;
  int alignment_;
  int32_t last_row_;
  uint4 pieces_[2][kDepth / kLanes];
};

}  // namespace flashkmeans::kernels
