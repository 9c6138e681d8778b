// What every filter does with its scores. A thread sees a row's scores as a grid of groups and columns, and keeps each
// column's minimum and the three least group minima, at about 1.4 operations a score. Every score under a threshold
// then lies in a known column and, unless three groups reach under it, in one of two known groups.
// Scores are compared as integers. Those that rounding made negative come out in the wrong order among themselves,
// which is harmless: they are all under any threshold.
#pragma once

#include <climits>

#include "assign/assign.hpp"
#include "common/lane_group.cuh"
#include "sketch/bound.hpp"

namespace flashkmeans::kernels {

/// Accumulators hold two rows: element 4 * j + 2 * r + i is column 2 * j + i of row r, counted through the groups.
constexpr int kGroupScores = 2 * kColumns;

/// A thread has four biases of every sixteen centroids.
__device__ __forceinline__ float4 own_biases(const float* biases, int sixteen) {
  return (reinterpret_cast<const float4*>(biases) + threadIdx.x % 4)[4 * sixteen];
}

/// Starts eight accumulators at (|x|^2 + |c|^2) / 2, so that adding -x.c leaves half the squared distance.
__device__ __forceinline__ void start_sixteen(float* scores, float4 bias, const float (&offsets)[2]) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    scores[2 * r] = bias.x + offsets[r];
    scores[2 * r + 1] = bias.y + offsets[r];
    scores[2 * r + 4] = bias.z + offsets[r];
    scores[2 * r + 5] = bias.w + offsets[r];
  }
}

template <int kCount>
__device__ __forceinline__ void start_scores(float (&scores)[kCount], const float* biases, const float (&offsets)[2]) {
#pragma unroll
  for (int j = 0; j < kCount / 8; ++j) start_sixteen(&scores[8 * j], own_biases(biases, j), offsets);
}

/// For accumulators that started without the rows' offsets, and so stayed small.
template <int kCount>
__device__ __forceinline__ void add_offsets(float (&scores)[kCount], const float (&offsets)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) scores[i] += offsets[i / 2 % 2];
}

/// The row of a pair that a lane answers for: even lanes take the first, odd lanes the second.
struct OwnRow {
  int32_t index;  ///< Negative past the end.
  PackedNorms norms;
};

/// What a filter writes. A branch between these would change the registers of its main loop, and slow that by 5%.
enum class Ending { picks, graded_picks, sketched_picks, grids };

/// `keys` are the three least so far, ascending.
__device__ __forceinline__ void keep_least(int (&keys)[3], int key) {
  keys[2] = min(keys[2], max(keys[1], key));
  keys[1] = min(keys[1], max(keys[0], key));
  keys[0] = min(keys[0], key);
}

template <int kCount>
__device__ __forceinline__ void reset_minima(int (&columns)[2][kCount], int (&keys)[2][3]) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
#pragma unroll
    for (int& column : columns[r]) column = INT_MAX;
#pragma unroll
    for (int& key : keys[r]) key = INT_MAX;
  }
}

class ScoreGrid {
 public:
  __device__ __forceinline__ ScoreGrid() { reset_minima(columns_, keys_); }

  template <int kCount>
  __device__ __forceinline__ void add(const float (&scores)[kCount], int first_group, int group_mask) {
    constexpr int kGroups = kCount / kGroupScores;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const auto score = [&](int group, int column) {
        return __float_as_int(scores[group * kGroupScores + column / 2 * 4 + 2 * r + column % 2]);
      };
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const auto least_of_three = [&](int i) {
          return __vimin3_s32(score(group, i), score(group, i + 1), score(group, i + 2));
        };
        const int least = min(__vimin3_s32(least_of_three(0), least_of_three(3), least_of_three(6)),
                              __vimin3_s32(least_of_three(9), least_of_three(12), score(group, 15)));
        keep_least(keys_[r], (least & ~group_mask) | (first_group + group));
      }
#pragma unroll
      for (int group = 0; group < kGroups; group += 2) {
#pragma unroll
        for (int i = 0; i < kColumns; ++i) {
          columns_[r][i] = kGroups == 1 ? min(columns_[r][i], score(0, i))
                                        : __vimin3_s32(columns_[r][i], score(group, i), score(group + 1, i));
        }
      }
    }
  }

  /// Takes in the same rows' scores against other groups.
  __device__ __forceinline__ void add(const ScoreGrid& other) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) columns_[r][i] = min(columns_[r][i], other.columns_[r][i]);
#pragma unroll
      for (const int key : other.keys_[r]) keep_least(keys_[r], key);
    }
  }

  /// Writes both rows' results. The whole warp calls it together.
  template <Ending kEnding>
  __device__ __forceinline__ void end(const FilterArgs& args, int32_t problem, int32_t split, OwnRow own) const {
    if constexpr (kEnding == Ending::grids) {
      write_out(args, split, own.index);
    } else if constexpr (kEnding == Ending::sketched_picks) {
      publish_sketched(args, own);
    } else {
      publish<kEnding == Ending::graded_picks>(args, problem, split, own);
    }
  }

 private:
  friend class FoldedGrid;

  /// What one thread has seen of one row. Scores are bits of floats, rounded down.
  struct ThreadFindings {
    uint32_t columns;  // Those with a candidate.
    int limit;         // Groups with a candidate have keys up to this.
    int vote;          // The number of candidates in the top byte, above one of them.
    int leader;        // The centroid with the least score, or one that is as good but for rounding.
    int floor;         // The least score,
    int second;        // and the least but for the leader's.

    [[nodiscard]] __device__ int losers_floor() const { return columns != 0 ? second : floor; }
  };

  template <bool kGraded>
  __device__ __forceinline__ void publish(const FilterArgs& args, int32_t problem, int32_t split, OwnRow own) const {
    const int thread = static_cast<int>(threadIdx.x % 4);
    const bool odd = thread % 2 != 0;
    const int group_mask = args.group_mask;
    const RowBound bound(args.terms[problem], own.norms.unpack());
    const int best_key = max(0, for_own_row(keys_[0][0], keys_[1][0], least));
    float best = __int_as_float(best_key | group_mask);
    float own_threshold = bound.threshold(best);
    if constexpr (kGraded) {
      const int winner = winner_of_own_row(group_mask);
      const int64_t first = (int64_t{problem} * args.problem_tiles + split * args.split_tiles) * args.format.centroids;
      const float length = winner >= 0 ? args.allowances.sizes[first + winner].length : bound.longest_centroid();
      const float slope = args.allowances.slopes[problem];
      own_threshold = bound.threshold_with_allowance(best, slope, length);
      best = RowBound::without_allowance(best, slope, length);
    }
    const float other_threshold = __shfl_xor_sync(kWholeWarp, own_threshold, 1);
    const bool wants_second = args.out.scores != nullptr || args.states.has_bounds();

    const ThreadFindings found[2] = {findings_of(0, odd ? other_threshold : own_threshold, group_mask, wants_second),
                                     findings_of(1, odd ? own_threshold : other_threshold, group_mask, wants_second)};
    const int vote = for_own_row(found[0].vote, found[1].vote, sum);
    const bool sure = vote >> 24 == 1;
    const bool writes = thread < 2 && own.index >= 0;
    const int32_t slot = split * args.rows.rows + own.index;
    if (writes) {
      args.out.picks[slot] = sure ? split * args.split_tiles * args.format.centroids + (vote & 0xffffff) : kUnsure;
    }
    const float floor = __int_as_float(best_key & ~group_mask);
    if (args.out.scores != nullptr) {
      const int second = for_own_row(found[0].losers_floor(), found[1].losers_floor(), least);
      if (writes) args.out.scores[slot] = {floor, sure ? __int_as_float(second) : floor};
    } else if (wants_second) {
      const Losers losers = rank_losers(found);
      const SkipBounds bounds = {bound.upper(best), bound.lower(losers.runner_up_score),
                                 bound.lower(sure ? losers.rest_score : floor)};
      if (writes)
        args.states.whole(own.index) = {own.norms.with_runner_up(sure ? losers.runner_up : kNoRunnerUp),
                                        PackedBounds::pack(bounds)};
    }

    const int32_t own_slot = !sure && own.index >= 0 && args.out.candidates != nullptr ? slot : -1;
    if (__any_sync(kWholeWarp, own_slot >= 0)) write_candidates(args, found, own_slot);
  }

  __device__ __forceinline__ void publish_sketched(const FilterArgs& args, OwnRow own) const {
    const Sketched& sketched = args.sketched;
    const bool odd = threadIdx.x % 2 != 0;
    const int group_mask = args.group_mask;
    const RowBound rounding(*args.terms, own.norms.unpack());
    const SketchBound bound(rounding, own.norms);
    const int best_key = max(0, for_own_row(keys_[0][0], keys_[1][0], least));
    const int winner = winner_of_own_row(group_mask);
    const float upper =
        bound.upper(__int_as_float(best_key | group_mask), winner >= 0 ? sketched.remainders[winner] : INFINITY);
    const float own_threshold = rounding.score_beyond(upper);
    const float other_threshold = __shfl_xor_sync(kWholeWarp, own_threshold, 1);
    const bool has_bounds = sketched.states.has_bounds();

    const ThreadFindings found[2] = {findings_of(0, odd ? other_threshold : own_threshold, group_mask, has_bounds),
                                     findings_of(1, odd ? own_threshold : other_threshold, group_mask, has_bounds)};
    const int vote = for_own_row(found[0].vote, found[1].vote, sum);
    const bool sure = vote >> 24 == 1;
    const bool writes = threadIdx.x % 4 < 2 && own.index >= 0;
    if (writes) args.out.picks[own.index] = sure ? vote & 0xffffff : kUnsure;
    if (has_bounds) {
      const float second = __int_as_float(for_own_row(found[0].losers_floor(), found[1].losers_floor(), least));
      const float rest = sure ? bound.lower(second) : 0;
      // The row may still name a runner-up from an earlier pass.
      if (writes) sketched.states.whole(own.index).bounds = PackedBounds::pack({upper, rest, rest});
    }

    const auto candidates_of = [&](int r) {
      const int groups = keys_[r][2] <= found[r].limit ? kMostSplitCentroids : keys_[r][1] <= found[r].limit ? 2 : 1;
      return __popc(found[r].columns) * groups;
    };
    const bool is_left = for_own_row(candidates_of(0), candidates_of(1), sum) > Sketched::kMostCandidates;
    if (writes && is_left) sketched.left_rows[atomicAdd(&sketched.left->listed, 1)] = own.index;
    write_candidates(args, found, sure ? -1 : own.index);
  }

  /// `own_slot` is negative if the lane's row has none to write.
  __device__ __forceinline__ void write_candidates(const FilterArgs& args, const ThreadFindings (&found)[2],
                                                   int32_t own_slot) const {
    const int thread = static_cast<int>(threadIdx.x % 4);
    const bool odd = thread % 2 != 0;
    const int32_t other_slot = __shfl_xor_sync(kWholeWarp, own_slot, 1);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int32_t unsure_slot = odd == (r == 1) ? own_slot : other_slot;
      const uint32_t a = keys_[r][0] & args.group_mask;
      const uint32_t b = keys_[r][1] <= found[r].limit ? keys_[r][1] & args.group_mask : a;
      const uint32_t groups = keys_[r][2] <= found[r].limit ? 1 : min(a, b) | max(a, b) << 8;
      if (unsure_slot >= 0) args.out.candidates[int64_t{unsure_slot} * 4 + thread] = found[r].columns | groups << 16;
    }
  }

  /// Of a row that has only one candidate. The runner-up is the best centroid of the three threads without it.
  struct Losers {
    int runner_up;
    float runner_up_score;
    float rest_score;
  };

  __device__ __forceinline__ void write_out(const FilterArgs& args, int32_t split, int32_t own_row) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int32_t row = __shfl_sync(kWholeWarp, own_row, r, 2);
      if (row < 0) continue;
      const int32_t at = (row * args.splits + split) * 4 + static_cast<int>(threadIdx.x % 4);
      args.out.grids.keys[at] = {keys_[r][0], keys_[r][1], keys_[r][2], 0};
#pragma unroll
      for (int i = 0; i < kColumns; i += 4)
        args.out.grids.columns[4 * at + i / 4] = {columns_[r][i], columns_[r][i + 1], columns_[r][i + 2],
                                                  columns_[r][i + 3]};
    }
  }

  __device__ __forceinline__ static int least(int a, int b) { return min(a, b); }
  __device__ __forceinline__ static int sum(int a, int b) { return a + b; }

  /// `leader` and `second` hold only if they are wanted.
  [[nodiscard]] __device__ __forceinline__ ThreadFindings findings_of(int r, float threshold, int group_mask,
                                                                      bool wants_second) const {
    const int floor = keys_[r][0] & ~group_mask;
    // Reaching up to the thread's own least score makes the same comparisons find its leader.
    const float reach = wants_second ? fmaxf(threshold, __int_as_float(floor | group_mask)) : threshold;
    int room[kColumns];
    uint32_t above = 0;
#pragma unroll
    for (int i = kColumns - 1; i >= 0; --i) {
      room[i] = __float_as_int(reach - __int_as_float(columns_[r][i]));
      above = __funnelshift_l(room[i], above, 1);
    }
    const uint32_t reached = above ^ 0xffffU;
    const auto column = static_cast<unsigned>(31 - __clz(static_cast<int>(reached)));
    const int leader =
        centroid_at(keys_[r][0] & group_mask, static_cast<int>(threadIdx.x % 4), static_cast<int>(column % kColumns));
    const uint32_t columns = __int_as_float(floor) > threshold ? 0 : reached;
    const int limit = __float_as_int(threshold) | group_mask;
    const int count = __popc(columns) + (keys_[r][1] <= limit ? 1 : 0);
    int second = floor;
    if (wants_second) {
      int closest = min(room[0], room[1]);  // As integers, the negative float nearest to zero is the least.
#pragma unroll
      for (int i = 2; i < kColumns; i += 2) closest = __vimin3_s32(closest, room[i], room[i + 1]);
      if (__popc(reached) == 1)
        second = min(__float_as_int(reach - __int_as_float(closest)), keys_[r][1] & ~group_mask);
    }
    return {columns, limit, columns != 0 ? (count << 24) + leader : 0, leader, floor, second};
  }

  __device__ __forceinline__ static Losers rank_losers(const ThreadFindings (&found)[2]) {
    const bool odd = threadIdx.x % 2 != 0;
    const auto bid = [](const ThreadFindings& mine) {
      return ((mine.columns != 0 ? INT_MAX : mine.floor) & ~3) | static_cast<int>(threadIdx.x % 4);
    };
    const int own_bid = for_own_row(bid(found[0]), bid(found[1]), least);
    const int other_bid = __shfl_xor_sync(kWholeWarp, own_bid, 1);
    int names[2];
    int rests[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const bool has_runner_up = bid(found[r]) == (odd == (r == 1) ? own_bid : other_bid);
      names[r] = has_runner_up ? found[r].leader : 0;
      rests[r] = has_runner_up ? found[r].second : found[r].losers_floor();
    }
    return {for_own_row(names[0], names[1], sum), __int_as_float(own_bid & ~3),
            __int_as_float(for_own_row(rests[0], rests[1], least))};
  }

  /// Combines the four threads' values for the row that this lane answers for.
  template <class T, class Combine>
  __device__ __forceinline__ static T for_own_row(T first_row, T second_row, Combine combine) {
    const bool odd = threadIdx.x % 2 != 0;
    const T half = combine(odd ? second_row : first_row, __shfl_xor_sync(kWholeWarp, odd ? first_row : second_row, 1));
    return combine(half, __shfl_xor_sync(kWholeWarp, half, 2));
  }

  /// The centroid with the least key. Negative if two groups of its thread leave that open.
  [[nodiscard]] __device__ __forceinline__ int winner_of_own_row(int group_mask) const {
    long long entries[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      int least = columns_[r][0];
      int column = 0;
#pragma unroll
      for (int i = 1; i < kColumns; ++i) {
        column = columns_[r][i] < least ? i : column;
        least = min(least, columns_[r][i]);
      }
      const bool alone = ((keys_[r][0] ^ keys_[r][1]) & ~group_mask) != 0;
      const int centroid = centroid_at(keys_[r][0] & group_mask, static_cast<int>(threadIdx.x % 4), column);
      entries[r] = static_cast<long long>(keys_[r][0]) << 32 | static_cast<uint32_t>(alone ? centroid : -1);
    }
    return static_cast<int>(for_own_row(entries[0], entries[1], [](long long a, long long b) { return min(a, b); }));
  }

  int columns_[2][kColumns];
  int keys_[2][3];  // Ascending group minima, with the group's number in the low bits.
};

}  // namespace flashkmeans::kernels
