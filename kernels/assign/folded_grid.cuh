// A `ScoreGrid` in half the registers: it takes half a group at a time, and both halves share eight columns.
#pragma once

#include "assign/epilogue.cuh"

namespace flashkmeans::kernels {

class FoldedGrid {
 public:
  __device__ __forceinline__ FoldedGrid() { reset_minima(columns_, keys_); }

  /// `half` counts through the halves of all groups.
  __device__ __forceinline__ void add(const float (&scores)[kGroupScores / 2], int half, int group_mask) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const auto score = [&](int column) { return __float_as_int(scores[column / 2 * 4 + 2 * r + column % 2]); };
      const int least = __vimin3_s32(__vimin3_s32(score(0), score(1), score(2)),
                                     __vimin3_s32(score(3), score(4), score(5)), min(score(6), score(7)));
      keep_least(keys_[r], (least & ~half_mask(group_mask)) | half);
#pragma unroll
      for (int i = 0; i < kHalfColumns; ++i) columns_[r][i] = min(columns_[r][i], score(i));
    }
  }

  template <Ending kEnding>
  __device__ __forceinline__ void end(const FilterArgs& args, int32_t problem, int32_t split, OwnRow own) const {
    static_assert(kEnding != Ending::grids, "lists of the nearest need the columns' true minima");
    unfolded(args.group_mask).end<kEnding>(args, problem, split, own);
  }

 private:
  static constexpr int kHalfColumns = kColumns / 2;

  __device__ __forceinline__ static int half_mask(int group_mask) { return 2 * group_mask + 1; }

  /// Its least score is the true one, and its other minima are lower bounds. Two keys may name the same group.
  [[nodiscard]] __device__ __forceinline__ ScoreGrid unfolded(int group_mask) const {
    const int mask = half_mask(group_mask);
    ScoreGrid grid;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int (&keys)[3] = keys_[r];
      int least = columns_[r][0];
#pragma unroll
      for (int i = 1; i < kHalfColumns; ++i) least = min(least, columns_[r][i]);
#pragma unroll
      for (int i = 0; i < 3; ++i) grid.keys_[r][i] = (max(keys[i] & ~mask, least) & ~group_mask) | (keys[i] & mask) / 2;

      // No score in the other half of any group is under this.
      const int other_key = ((keys[0] ^ keys[1]) & 1) != 0 ? keys[1] : keys[2];
      const int other_floor = min(other_key & ~mask, __float_as_int(kExcludedScore));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int floor = (keys[0] & 1) == half ? INT_MIN : other_floor;
#pragma unroll
        for (int i = 0; i < kHalfColumns; ++i) grid.columns_[r][half * kHalfColumns + i] = max(columns_[r][i], floor);
      }
    }
    return grid;
  }

  int columns_[2][kHalfColumns];
  int keys_[2][3];  // Ascending minima of halves, with the half's number in the low bits.
};

}  // namespace flashkmeans::kernels
