// Turns the filter's results into labels.
//
// A block takes a span of rows and queues the unsure ones. Each thread then takes one of those and lists its
// candidates, a bounded number a round; all lane groups measure the listed pairs; each thread keeps its best.
// However many candidates a row has, it only takes more rounds. Reading the centroids is the cost, so they are
// first compared in float32, and only rows that this leaves open are done again in float64.
#include "assign/candidates.cuh"
#include "common/dependent_launch.cuh"
#include "common/row_marks.cuh"
#include "update/moves.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsEach = 8;
constexpr int kLongestSpan = Moves::kMostRows;
constexpr int kPairs = 1280;

struct Pair {
  union {
    double distance;
    float2 square_and_norm;
  };
  int32_t centroid;
  int16_t row;       // Within the span.
  int16_t previous;  // The same row's pair before this one, or -1.
};

struct Shared {
  Pair pairs[kPairs];
  RowMarks<kLongestSpan> unsure_marks;
  RowMarks<kLongestSpan> changed_marks;
  int16_t places[kLongestSpan];  // The unsure rows from the front, and the others that change from the back.
  int unsure_count;
  int changed_count;
  int pair_count;
  MoveLog log;
};

/// The contract's distance and its order.
template <class Access>
struct ExactJudge {
  double least = INFINITY;
  int32_t best = 0;

  __device__ __forceinline__ static LaneGroup lanes_for_row(int dims) { return LaneGroup(dims); }

  __device__ __forceinline__ static void measure(const SettleArgs& args, const LaneGroup& lanes, RowSpan span,
                                                 Pair& pair, bool writes) {
    const double* centroid = args.centroids + (int64_t{span.problem} * args.clusters + pair.centroid) * args.rows.dims;
    const double distance = lanes.distance<Access>(args.rows, span.problem, span.begin + pair.row, centroid);
    if (writes) pair.distance = distance;
  }

  __device__ __forceinline__ void consider(const Pair& pair, int /*dims*/) {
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

  __device__ __forceinline__ static void measure(const SettleArgs& args, const LaneGroup& lanes, RowSpan span,
                                                 Pair& pair, bool writes) {
    if (lanes.width == LaneGroup::kWidest) return measure_by<kLanes>(args, lanes, span, pair, writes);
    measure_by<kLanes / 2>(args, lanes, span, pair, writes);
  }

  /// The lane group takes `kStep` values at a time.
  template <int kStep>
  __device__ __forceinline__ static void measure_by(const SettleArgs& args, const LaneGroup& lanes, RowSpan span,
                                                    Pair& pair, bool writes) {
    using T = typename Access::T;
    constexpr int kInFlight = sizeof(T) == 8 || !Access::kPlain ? 2 : 4;
    const int dims = args.rows.dims;
    const int32_t index = span.problem * args.clusters + pair.centroid;
    const T* row = args.rows.row<T>(span.problem, span.begin + pair.row) + 4 * lanes.lane;
    const float* centroid = args.floats.values + int64_t{index} * dims + 4 * lanes.lane;
    const float norm = args.floats.norms[index];
    const float factor = Access::kPlain ? 1.0F : float_factor(Access::divisor(args.rows, span.begin + pair.row));
    float squares[4] = {};
#pragma unroll 1
    for (int left = dims; left > 0;
         left -= kInFlight * kStep, row += kInFlight * kStep, centroid += kInFlight * kStep) {
      QuadWords<T> words[kInFlight];
      Quad<float> other[kInFlight];
#pragma unroll
      for (int part = 0; part < kInFlight; ++part) {
        words[part] = Access::load_words(row, part * kStep, left - 4 * lanes.lane);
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

  __device__ __forceinline__ void consider(const Pair& pair, int dims) {
    const DistanceBounds bounds = float_bounds(pair.square_and_norm.x, pair.square_and_norm.y, dims);
    const bool leads = bounds.upper < of_best.upper;
    others_lower = fminf(others_lower, leads ? of_best.lower : bounds.lower);
    if (!leads) return;
    of_best = bounds;
    best = pair.centroid;
  }

  [[nodiscard]] __device__ int32_t verdict() const { return of_best.upper < others_lower ? best : kUnsure; }
};

/// The whole block calls it together; threads without a row pass a negative `place`.
template <class Judge>
__device__ __forceinline__ int32_t nearest_candidate(const SettleArgs& args, RowSpan span, int place, Shared& shared) {
  const LaneGroup lanes = Judge::lanes_for_row(args.rows.dims);
  const int own = static_cast<int>(threadIdx.x) / lanes.width;
  const int warp_first = __shfl_sync(kWholeWarp, own, 0);
  Candidates candidates(args, span.problem, place >= 0 ? span.begin + place : -1);
  CentroidRun upcoming = candidates.next();
  Judge judge;
  while (const int active = __syncthreads_count(upcoming.count > 0)) {
    int last = -1;
    for (int quota = kPairs / active; quota > 0 && upcoming.count > 0;) {
      const int taken = lesser(quota, upcoming.count);
      const int first = atomicAdd(&shared.pair_count, taken);
#pragma unroll 1
      for (int index = first; index < first + taken; last = index++, upcoming.first += upcoming.stride)
        shared.pairs[index] = {{0}, upcoming.first, static_cast<int16_t>(place), static_cast<int16_t>(last)};
      quota -= taken;
      upcoming.count -= taken;
      if (upcoming.count == 0) upcoming = candidates.next();
    }
    __syncthreads();
    const int count = shared.pair_count;
    for (int base = 0; base + warp_first < count; base += kThreads / lanes.width)
      Judge::measure(args, lanes, span, shared.pairs[lesser(base + own, count - 1)],
                     lanes.lane == 0 && base + own < count);
    __syncthreads();
    if (threadIdx.x == 0) shared.pair_count = 0;
    for (; last >= 0; last = shared.pairs[last].previous) judge.consider(shared.pairs[last], args.rows.dims);
  }
  return judge.verdict();
}

/// Returns whether the label changed. `old_label` is negative if there is none.
__device__ __forceinline__ bool commit(const SettleArgs& args, int32_t problem, int32_t row, int32_t label,
                                       int32_t old_label, MoveLog& log) {
  if (label == old_label) return false;
  if (args.moves.counters != nullptr) args.found.picks[row] = ChangeWord::of(args.clusters, old_label, label).word;
  args.labels[row] = label;
  log.record(args.moves, problem, row, old_label, label);
  return args.compare;
}

__device__ __forceinline__ int32_t plain_pick(int32_t pick) { return pick < kUnsure ? decided(pick) : pick; }

__device__ __forceinline__ bool is_sure(const SettleArgs& args, int32_t pick) {
  return static_cast<uint32_t>(pick) < static_cast<uint32_t>(args.clusters);
}

/// Commits the rows that the filter has decided, and returns how many of them changed.
__device__ __forceinline__ int queue_unsure(const SettleArgs& args, RowSpan span, Shared& shared) {
  const int thread = static_cast<int>(threadIdx.x);
  const int rows = span.end - span.begin;
  const int32_t* picks = args.found.picks + span.begin;
  int32_t* labels = args.labels + span.begin;
  // Where every row changes and none is logged, listing them would be most of the work.
  const bool only_labels = !args.compare && !args.moves.direct && args.moves.counters == nullptr;
#pragma unroll 1
  for (int first = thread; first - thread < rows; first += kRowsEach * kThreads) {
    int32_t own_picks[kRowsEach];
    int32_t old_labels[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const bool present = i * kThreads < rows - first;
      own_picks[i] = present ? picks[first + i * kThreads] : kUnchanged;
      old_labels[i] = present && args.compare ? labels[first + i * kThreads] : -1;
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const int32_t pick = plain_pick(own_picks[i]);  // In the loop above, it would hold up the labels' loads.
      const bool sure = is_sure(args, pick);
      shared.unsure_marks.mark(first, i * kThreads, !sure && pick != kUnchanged);
      shared.changed_marks.mark(first, i * kThreads, sure && pick != old_labels[i] && !only_labels);
      if (sure && only_labels) labels[first + i * kThreads] = pick;
    }
  }
  __syncthreads();
  int16_t* last_place = shared.places + kLongestSpan - 1;
  shared.unsure_marks.list(rows, shared.places, 1, &shared.unsure_count);
  shared.changed_marks.list(rows, last_place, -1, &shared.changed_count);
  __syncthreads();
  int changes = 0;
  // The first warps will have the unsure rows to list.
#pragma unroll 1
  for (int index = kThreads - 1 - thread; index < shared.changed_count; index += kThreads) {
    const int place = last_place[-index];
    changes += commit(args, span.problem, span.begin + place, plain_pick(picks[place]),
                      args.compare ? labels[place] : -1, shared.log);
  }
  return changes;
}

/// Likewise, where each row's splits have to be merged first.
__device__ __forceinline__ int queue_unsure_of_splits(const SettleArgs& args, RowSpan span, Shared& shared) {
  int changes = 0;
#pragma unroll 1
  for (int32_t row = span.begin + static_cast<int>(threadIdx.x); row < span.end; row += kThreads) {
    const int32_t first_pick = args.found.picks[row];
    if (first_pick == kUnchanged) continue;
    const int32_t pick = first_pick < kUnsure ? decided(first_pick) : merge_splits(args, span.problem, row);
    if (is_sure(args, pick)) {
      changes += commit(args, span.problem, row, pick, args.compare ? args.labels[row] : -1, shared.log);
    } else {
      shared.places[atomicAdd(&shared.unsure_count, 1)] = static_cast<int16_t>(row - span.begin);
    }
  }
  __syncthreads();
  return changes;
}

template <class Access>
constexpr int kBlocksAtOnce = Access::kPlain ? 3 : 2;

template <class Access>
__global__ __launch_bounds__(kThreads,
                             kBlocksAtOnce<Access>) void settle_kernel(const __grid_constant__ SettleArgs args,
                                                                       const SpanGrid grid) {
  using T = typename Access::T;
  __shared__ Shared shared;
  ptx::take_turn();
  if (threadIdx.x == 0) shared.unsure_count = shared.changed_count = shared.pair_count = 0;
  shared.log.clear(args.moves);
  const RowSpan span = grid.span(args.rows, static_cast<int32_t>(blockIdx.x));
  if (span.begin >= span.end || is_passed_over(args.status, span.problem)) return;
  __syncthreads();
  int changes = args.splits > 1 ? queue_unsure_of_splits(args, span, shared) : queue_unsure(args, span, shared);

  const int unsure = shared.unsure_count;
  for (int index = static_cast<int>(threadIdx.x); index < round_up(unsure, kThreads); index += kThreads) {
    const int place = index < unsure ? shared.places[index] : -1;
    const int32_t row = span.begin + place;
    const int32_t old_label = place >= 0 && args.compare ? args.labels[row] : -1;
    const int32_t label =
        args.floats.values != nullptr ? nearest_candidate<QuickJudge<Access>>(args, span, place, shared) : kUnsure;
    const int32_t exact = nearest_candidate<ExactJudge<Access>>(args, span, label == kUnsure ? place : -1, shared);
    if (place >= 0) changes += commit(args, span.problem, row, label == kUnsure ? exact : label, old_label, shared.log);
  }
  shared.log.finish<T>(args.moves, args.rows, span.problem, changes);
}

}  // namespace

void settle(const Launch& launch, const SettleArgs& args) {
  // Wide rows are slow to measure, so they get short spans that spread the work evenly.
  const int32_t longest = args.moves.direct               ? Moves::kMostDirectRows
                          : args.rows.dims > kNarrowDepth ? 512
                                                          : kLongestSpan;
  with_access(args.rows, args.centroids, [&]<class Access>(Access) {
    const SpanGrid grid = SpanGrid::in_waves(args.rows, kWarp, longest, kBlocksAtOnce<Access> * launch.multiprocessors);
    launch_dependent(launch, settle_kernel<Access>, {grid.blocks(args.rows), kThreads}, args, grid);
  });
}

}  // namespace flashkmeans::kernels
