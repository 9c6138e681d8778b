// Reads the filter's results: which splits can hold a row's nearest centroid, and which centroids in them.
#pragma once

#include "assign/judges.cuh"

namespace flashkmeans::kernels {

/// The splits that can hold a row's nearest centroid are those whose best score is at most `threshold`.
struct SplitSummary {
  float best;
  float threshold;
  RowBound bound;
};

__device__ __forceinline__ SplitSummary summarise_splits(const SettleArgs& args, int32_t problem, int32_t row) {
  float floor = INFINITY;
#pragma unroll 1
  for (int split = 0; split < args.splits; ++split)
    floor = fminf(floor, args.found.scores[split * args.rows.rows + row].x);

  const RowBound bound(args.terms[problem], args.states.norms(row).unpack());
  const float best =
      RowBound::without_allowance(__int_as_float(__float_as_int(floor) | args.group_mask),
                                  args.slopes != nullptr ? args.slopes[problem] : 0, bound.longest_centroid());
  return {best, bound.threshold(best), bound};
}

/// The row's pick over all splits. Also writes its bounds.
__device__ __forceinline__ int32_t merge_splits(const SettleArgs& args, int32_t problem, int32_t row) {
  const SplitSummary summary = summarise_splits(args, problem, row);
  int32_t pick = kUnsure;
  int contenders = 0;
  float second = INFINITY;
  float floor = INFINITY;
#pragma unroll 1
  for (int split = 0; split < args.splits; ++split) {
    const float2 scores = args.found.scores[split * args.rows.rows + row];
    const bool contends = !(scores.x > summary.threshold);
    if (contends) pick = contenders++ == 0 ? args.found.picks[split * args.rows.rows + row] : kUnsure;
    second = fminf(second, contends ? scores.y : scores.x);
    floor = fminf(floor, scores.x);
  }
  if (args.states.has_bounds()) {
    const float rest = summary.bound.lower(pick == kUnsure ? floor : second);
    args.states.whole(row) = {args.states.norms(row).with_runner_up(kNoRunnerUp),
                              PackedBounds::pack({summary.bound.upper(summary.best), INFINITY, rest})};
  }
  return pick;
}

/// Lists an unsure row's candidates, one column at a time.
class Candidates {
 public:
  /// A negative row has none.
  __device__ __forceinline__ Candidates(const SettleArgs& args, int32_t problem, int32_t row)
      : args_(args),
        row_(row),
        split_(row >= 0 ? -1 : args.splits),
        threshold_(args.splits > 1 && row >= 0 ? summarise_splits(args, problem, row).threshold : INFINITY) {}

  /// Empty when there are no more.
  __device__ __forceinline__ CentroidRun next() {
    for (;;) {
      while (columns_ == 0) {
        if (++split_ >= args_.splits) return {};
        const int32_t pick = open_split();
        if (pick >= 0 && pick < args_.clusters) return {pick, 0, 1};
      }
      const int place = __ffsll(static_cast<long long>(columns_)) - 1;
      columns_ &= columns_ - 1;
      const int thread = place / kColumns;
      const auto groups = static_cast<int>(groups_ >> thread * kColumns & 0xffff);
      const bool masked = args_.found.masks_groups;
      const int low = masked ? __ffs(groups) - 1 : groups & 0xff;
      const int high = masked ? 31 - __clz(groups) : groups >> 8;
      const bool every_group = masked ? __popc(groups) > 2 || groups == 0 : low > high;
      const int32_t start = split_ * args_.split_centroids;
      const int32_t first = start + centroid_at(every_group ? 0 : low, thread, place % kColumns);
      const int32_t room = lesser(start + args_.split_centroids, args_.clusters) - first;
      if (room <= 0) continue;
      if (every_group) return {first, kGroupCentroids, ceil_div(room, kGroupCentroids)};
      const int32_t stride = (high - low) * kGroupCentroids;
      return {first, stride, stride > 0 && stride < room ? 2 : 1};
    }
  }

 private:
  /// Returns the split's pick if that is its only candidate.
  __device__ __forceinline__ int32_t open_split() {
    const int32_t slot = split_ * args_.rows.rows + row_;
    if (args_.splits > 1) {
      if (args_.found.scores[slot].x > threshold_) return kUnsure;
      if (const int32_t pick = args_.found.picks[slot]; pick != kUnsure) return pick;
    }
    const uint4 words = reinterpret_cast<const uint4*>(args_.found.candidates)[slot];
    const auto halves = [&](unsigned selector) {
      return uint64_t{__byte_perm(words.z, words.w, selector)} << 32 | __byte_perm(words.x, words.y, selector);
    };
    columns_ = halves(0x5410);
    groups_ = halves(0x7632);
    return kUnsure;
  }

  const SettleArgs& args_;
  int32_t row_;
  int32_t split_;
  float threshold_;

  uint64_t columns_ = 0;  // Those still to do, 16 bits for each thread.
  uint64_t groups_ = 0;
};

}  // namespace flashkmeans::kernels
