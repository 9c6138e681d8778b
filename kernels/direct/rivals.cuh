// Which centroids a thread's scores leave for a row. It keeps the minima of assign/epilogue.cuh, and docs/bound.md
// derives the threshold.
#pragma once

#include <array>

#include "assign/epilogue.cuh"
#include "common/quads.cuh"
#include "direct/direct.hpp"

namespace flashkmeans::kernels {

constexpr int kDirectGroupMask = kMostDirectGroups - 1;

struct StoredMargin {
  float share;  ///< Of the largest partial sum.
  float floor;  ///< What subnormal operands and underflow may count for in that.

  StoredMargin(DType type, float accumulation)
      : share(2.1F * accumulation), floor(type == DType::f16 ? 0x1p-21F : 0x1p-90F) {}

  [[nodiscard]] __device__ __forceinline__ float threshold(float best, float half_square, OperandSize largest) const {
    const float both = best + half_square;
    const float largest_sum = both + fminf(largest.half_square, 2 * both) + (largest.excess + floor);
    return both < 0x1p80F ? fmaf(share, largest_sum, best) : INFINITY;
  }
};

/// Of the first `kUsed` columns. The others are padding.
template <int kUsed>
struct RowMinima {
  int columns[kUsed];
  int keys[3];

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (int& column : columns) column = INT_MAX;
    keys[0] = keys[1] = keys[2] = INT_MAX;
  }

  template <bool kFirst>
  __device__ __forceinline__ void add(const float* scores, int r, int group) {
    const auto score = [&](int column) { return __float_as_int(scores[column / 2 * 4 + 2 * r + column % 2]); };
    const auto of_three = [&](int i) { return __vimin3_s32(score(i), score(i + 1), score(i + 2)); };
    const auto of_eight = [&](int i) {
      return min(__vimin3_s32(of_three(i), score(i + 6), score(i + 7)), of_three(i + 3));
    };
    const int least = kUsed == kColumns ? min(of_eight(0), of_eight(8)) : of_eight(0);
    if constexpr (kFirst) keys[0] = keys[1] = keys[2] = INT_MAX;
    keep_least(keys, (least & ~kDirectGroupMask) | group);
#pragma unroll
    for (int i = 0; i < kUsed; ++i) columns[i] = kFirst ? score(i) : min(columns[i], score(i));
  }
};

/// A thread's candidates, in ascending order: the same columns of evenly spaced groups.
class Rivals {
 public:
  /// `threshold` is not finite if nothing can be ruled out.
  template <int kUsed>
  __device__ __forceinline__ Rivals(const RowMinima<kUsed>& minima, float threshold) {
    constexpr uint32_t kAllColumns = (1U << kUsed) - 1;
    uint32_t above = 0;
#pragma unroll
    for (int i = kUsed - 1; i >= 0; --i)
      above = __funnelshift_l(__float_as_int(threshold - __int_as_float(minima.columns[i])), above, 1);
    const bool may_overflow = !(threshold < INFINITY);
    const int limit = __float_as_int(threshold) | kDirectGroupMask;
    left_ = columns_ = may_overflow ? kAllColumns : above ^ kAllColumns;
    group_ = minima.keys[0] & kDirectGroupMask;
    other_group_ = kUsed < kColumns                          ? group_
                   : may_overflow || minima.keys[2] <= limit ? kEveryGroup
                   : minima.keys[1] <= limit                 ? minima.keys[1] & kDirectGroupMask
                                                             : group_;
  }

  /// From `word`.
  __device__ __forceinline__ explicit Rivals(uint32_t word)
      : columns_(word & 0xffff),
        left_(columns_),
        group_(static_cast<int>(word >> 16 & 0xff)),
        other_group_(static_cast<int>(word >> 24)) {}
  [[nodiscard]] __device__ __forceinline__ uint32_t word() const {
    return columns_ | group_ << 16 | other_group_ << 24;
  }

  /// There are `groups` in all. Padding may be counted.
  [[nodiscard]] __device__ __forceinline__ int count(int groups) const {
    return __popc(columns_) * (other_group_ == kEveryGroup ? groups : other_group_ != group_ ? 2 : 1);
  }

  /// One of those, in no order, if these are the rivals of the quad's `thread`.
  [[nodiscard]] __device__ __forceinline__ int32_t at(int index, int thread) const {
    const int turn = index / __popc(columns_);
    uint32_t columns = columns_;
    for (int skipped = turn * __popc(columns_); skipped < index; ++skipped) columns &= columns - 1;
    return centroid_at(other_group_ == kEveryGroup ? turn
                       : turn == 0                 ? group_
                                                   : other_group_,
                       thread, __ffs(static_cast<int>(columns)) - 1);
  }

  /// The sum of a quad's votes has 16 bits. It is `kOneVote` plus the label if there is only one candidate, or else
  /// at least twice `kOneVote`.
  static constexpr uint32_t kOneVote = kMostDirectGroups * kGroupCentroids;
  [[nodiscard]] __device__ __forceinline__ uint32_t vote() const {
    const uint32_t others = (columns_ & (columns_ - 1)) | (other_group_ ^ group_);
    const uint32_t weight = min(columns_, 1U);
    return weight * (front() + kOneVote + min(others, 1U) * kOneVote);
  }

  /// Comes before `next`.
  __device__ __forceinline__ void rewind() {
    const int first = other_group_ == kEveryGroup ? 0 : min(group_, other_group_);
    other_group_ = max(group_, other_group_);
    group_ = columns_ != 0 ? first : kMostDirectGroups;
  }

  /// Removes the quad's first candidate. After the last come numbers that no centroid has.
  __device__ __forceinline__ int32_t next() {
    const int32_t own = front();
    const int32_t first = across_lanes(own, 4, [](int a, int b) { return min(a, b); });
    if (own == first) left_ &= left_ - 1;
    if (own == first && left_ == 0) {
      left_ = columns_;
      group_ = other_group_ == kEveryGroup ? group_ + 1 : group_ < other_group_ ? other_group_ : kMostDirectGroups;
    }
    return first;
  }

 private:
  static constexpr int kEveryGroup = 0xff;

  [[nodiscard]] __device__ __forceinline__ int32_t front() const {
    const auto column = static_cast<unsigned>(__ffs(static_cast<int>(left_)) - 1) % kColumns;
    return centroid_at(group_, static_cast<int>(threadIdx.x % 4), static_cast<int>(column));
  }

  uint32_t columns_;
  uint32_t left_;  // Of this group.
  int group_;
  int other_group_;
};

/// Each lane works out the threshold for its own row of two, as `threshold_for(best)`. The whole warp calls it
/// together.
template <int kUsed, class Threshold>
__device__ __forceinline__ std::array<Rivals, 2> find_rivals(const RowMinima<kUsed> (&minima)[2],
                                                             Threshold threshold_for) {
  const int least = across_two({minima[0].keys[0], minima[1].keys[0]}, [](int a, int b) { return min(a, b); });
  const float threshold = threshold_for(__int_as_float(max(least, 0) | kDirectGroupMask));
  return {Rivals(minima[0], of_quad_row(threshold, 0)), Rivals(minima[1], of_quad_row(threshold, 1))};
}

/// The label of the lane's own row of two; `Rivals::kOneVote` or more if that has several candidates.
__device__ __forceinline__ int32_t count_votes(const std::array<Rivals, 2>& rivals) {
  const uint32_t votes = lane_sum(rivals[0].vote() | rivals[1].vote() << 16, 4) - Rivals::kOneVote * 0x10001;
  return static_cast<int32_t>(own_of_two() != 0 ? votes >> 16 : votes & 0xffff);
}

}  // namespace flashkmeans::kernels
