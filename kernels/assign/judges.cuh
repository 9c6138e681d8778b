// A block finds the nearest of each thread's candidates.
//
// Each thread lists its candidates, a bounded number a round; all lane groups measure the listed pairs; each thread
// keeps its best. However many candidates a row has, it only takes more rounds. Reading the centroids is the cost, so
// they are first compared in float32, and only rows that this leaves open are done again in float64.
#pragma once

#include "assign/assign.hpp"
#include "common/lane_group.cuh"

namespace flashkmeans::kernels {

constexpr int kJudgingThreads = 256;

/// Evenly spaced centroids.
struct CentroidRun {
  int32_t first = 0;
  int32_t stride = 0;
  int32_t count = 0;
};

struct Judged {
  const RowBlock& rows;
  const double* centroids;
  const FloatCentroids& floats;
  int32_t clusters = 0;
  int32_t problem = 0;
};

struct JudgedPair {
  union {
    double distance;
    float2 square_and_norm;
  };
  int32_t centroid;
  int16_t place;     // Of the row, among those of the block.
  int16_t previous;  // The same row's pair before this one, or -1.
};

/// In shared memory. `count` must start at zero.
struct JudgedPairs {
  static constexpr int kMost = 1280;

  JudgedPair at[kMost];
  int count;
};

/// The contract's distance and its order.
template <class Access>
struct ExactJudge {
  double least = INFINITY;
  int32_t best = 0;

  __device__ __forceinline__ static LaneGroup lanes_for_row(int dims) { return LaneGroup(dims); }

  __device__ __forceinline__ static void measure(const Judged& judged, const LaneGroup& lanes, int32_t row,
                                                 JudgedPair& pair, bool writes) {
    const double* centroid =
        judged.centroids + (int64_t{judged.problem} * judged.clusters + pair.centroid) * judged.rows.dims;
    const double distance = lanes.distance<Access>(judged.rows, judged.problem, row, centroid);
    if (writes) pair.distance = distance;
  }

  __device__ __forceinline__ void consider(const JudgedPair& pair, int /*dims*/) {
    if (pair.distance < least || (pair.distance == least && pair.centroid < best)) {
      least = pair.distance;
      best = pair.centroid;
    }
  }

  [[nodiscard]] __device__ int32_t verdict() const { return best; }
};

/// Bounds from float32. It names a centroid only if that is surely the nearest.
template <class Access>
struct QuickJudge {
  DistanceBounds of_best = {INFINITY, INFINITY};
  float others_lower = INFINITY;
  int32_t best = kUnsure;

  __device__ __forceinline__ static LaneGroup lanes_for_row(int dims) {
    return LaneGroup(dims > 2 * kLanes ? kLanes : kLanes / 2);
  }

  __device__ __forceinline__ static void measure(const Judged& judged, const LaneGroup& lanes, int32_t row,
                                                 JudgedPair& pair, bool writes) {
    if (lanes.width == LaneGroup::kWidest) return measure_by<kLanes>(judged, lanes, row, pair, writes);
    measure_by<kLanes / 2>(judged, lanes, row, pair, writes);
  }

  /// The lane group takes `kStep` values at a time.
  template <int kStep>
  __device__ __forceinline__ static void measure_by(const Judged& judged, const LaneGroup& lanes, int32_t row,
                                                    JudgedPair& pair, bool writes) {
    using T = typename Access::T;
    constexpr int kInFlight = sizeof(T) == 8 || !Access::kPlain ? 2 : 4;
    const int dims = judged.rows.dims;
    const int32_t index = judged.problem * judged.clusters + pair.centroid;
    const T* own = judged.rows.row<T>(judged.problem, row) + 4 * lanes.lane;
    const float* centroid = judged.floats.values + int64_t{index} * dims + 4 * lanes.lane;
    const float norm = judged.floats.norms[index];
    const float factor = Access::kPlain ? 1.0F : float_factor(Access::divisor(judged.rows, row));
    float squares[4] = {};
#pragma unroll 1
    for (int left = dims; left > 0;
         left -= kInFlight * kStep, own += kInFlight * kStep, centroid += kInFlight * kStep) {
      QuadWords<T> words[kInFlight];
      Quad<float> other[kInFlight];
#pragma unroll
      for (int part = 0; part < kInFlight; ++part) {
        words[part] = Access::load_words(own, part * kStep, left - 4 * lanes.lane);
        other[part] = Access::load(centroid, part * kStep, left - 4 * lanes.lane);
      }
#pragma unroll
      for (int part = 0; part < kInFlight; ++part) {
        const auto values = bits_as<Quad<T>>(words[part]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float difference = fmaf(to_float(values.at[i]), factor, -other[part].at[i]);
          squares[i] = fmaf(difference, difference, squares[i]);
        }
      }
    }
    const float square = lanes.fold(squares);
    if (writes) pair.square_and_norm = {square, norm};
  }

  __device__ __forceinline__ void consider(const JudgedPair& pair, int dims) {
    const DistanceBounds bounds = float_bounds(pair.square_and_norm.x, pair.square_and_norm.y, dims);
    const bool leads = bounds.upper < of_best.upper;
    others_lower = fminf(others_lower, leads ? of_best.lower : bounds.lower);
    if (!leads) return;
    of_best = bounds;
    best = pair.centroid;
  }

  [[nodiscard]] __device__ int32_t verdict() const { return of_best.upper < others_lower ? best : kUnsure; }
};

template <class Judge, class Runs, class RowAt>
__device__ __forceinline__ int32_t verdict_of(const Judged& judged, Runs candidates, int place, RowAt row_at,
                                              JudgedPairs& pairs) {
  const LaneGroup lanes = Judge::lanes_for_row(judged.rows.dims);
  const int own = static_cast<int>(threadIdx.x) / lanes.width;
  const int warp_first = __shfl_sync(kWholeWarp, own, 0);
  CentroidRun upcoming = candidates.next();
  Judge judge;
  while (const int active = __syncthreads_count(upcoming.count > 0)) {
    int last = -1;
    for (int quota = JudgedPairs::kMost / active; quota > 0 && upcoming.count > 0;) {
      const int taken = lesser(quota, upcoming.count);
      const int first = atomicAdd(&pairs.count, taken);
#pragma unroll 1
      for (int index = first; index < first + taken; last = index++, upcoming.first += upcoming.stride)
        pairs.at[index] = {{0}, upcoming.first, static_cast<int16_t>(place), static_cast<int16_t>(last)};
      quota -= taken;
      upcoming.count -= taken;
      if (upcoming.count == 0) upcoming = candidates.next();
    }
    __syncthreads();
    const int count = pairs.count;
    for (int base = 0; base + warp_first < count; base += kJudgingThreads / lanes.width) {
      JudgedPair& pair = pairs.at[lesser(base + own, count - 1)];
      Judge::measure(judged, lanes, row_at(pair.place), pair, lanes.lane == 0 && base + own < count);
    }
    __syncthreads();
    if (threadIdx.x == 0) pairs.count = 0;
    for (; last >= 0; last = pairs.at[last].previous) judge.consider(pairs.at[last], judged.rows.dims);
  }
  return judge.verdict();
}

/// The whole block calls it together; threads without a row pass a negative `place`. `row_at` turns a place into a
/// row, and `candidates_at` into something whose `next` gives runs of centroids: none for a negative place.
template <class Access, class RowAt, class CandidatesAt>
__device__ __forceinline__ int32_t nearest_candidate(const Judged& judged, int place, RowAt row_at,
                                                     CandidatesAt candidates_at, JudgedPairs& pairs) {
  const int32_t quick = judged.floats.values != nullptr
                            ? verdict_of<QuickJudge<Access>>(judged, candidates_at(place), place, row_at, pairs)
                            : kUnsure;
  const int32_t exact =
      verdict_of<ExactJudge<Access>>(judged, candidates_at(quick == kUnsure ? place : -1), place, row_at, pairs);
  return quick == kUnsure ? exact : quick;
}

}  // namespace flashkmeans::kernels
