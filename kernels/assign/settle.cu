// Turns the filter's results into labels. A block takes a span of rows and queues the unsure ones, of which each thread
// then takes one.
#include "assign/candidates.cuh"
#include "common/dependent_launch.cuh"
#include "common/row_marks.cuh"
#include "update/moves.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = kJudgingThreads;
constexpr int kRowsEach = 8;
constexpr int kLongestSpan = Moves::kMostRows;

struct Shared {
  JudgedPairs pairs;
  RowMarks<kLongestSpan> unsure_marks;
  RowMarks<kLongestSpan> changed_marks;
  int16_t places[kLongestSpan];  // The unsure rows from the front, and the others that change from the back.
  int unsure_count;
  int changed_count;
  MoveLog log;
};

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
  if (threadIdx.x == 0) shared.unsure_count = shared.changed_count = shared.pairs.count = 0;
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
    const int32_t label = nearest_candidate<Access>(
        {args.rows, args.centroids, args.floats, args.clusters, span.problem}, place,
        [&](int at) { return span.begin + at; },
        [&](int at) { return Candidates(args, span.problem, at >= 0 ? span.begin + at : -1); }, shared.pairs);
    if (place >= 0) changes += commit(args, span.problem, row, label, old_label, shared.log);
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
