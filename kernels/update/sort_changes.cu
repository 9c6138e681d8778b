// A counting sort of the changed rows. Exact sums do not care for the order within a cluster, or of the clusters.
#include <cub/block/block_scan.cuh>

#include "common/dependent_launch.cuh"
#include "common/row_marks.cuh"
#include "update/update.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 512;
constexpr int kRowsEach = 8;
constexpr int kLongestSpan = 8192;
constexpr int kBlocksAtOnce = 4;

/// Turns counts into the starts of disjoint ranges, and leaves their total after the last.
__global__ __launch_bounds__(kThreads) void place_keys_kernel(int32_t* counters, int32_t* cursors, int32_t keys) {
  using Scan = cub::BlockScan<int32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ int32_t base;
  ptx::take_turn();
  const auto key = static_cast<int32_t>(blockIdx.x * kThreads + threadIdx.x);
  int32_t start = 0;
  int32_t total = 0;
  Scan(scan).ExclusiveSum(key < keys ? counters[key] : 0, start, total);
  if (threadIdx.x == 0) base = atomicAdd(&cursors[keys], total);
  __syncthreads();
  if (key >= keys) return;
  cursors[key] = base + start;
  counters[key] = 0;
}

/// Where there are few keys, a block counts its entries in shared memory and reserves room once for each key.
__global__ __launch_bounds__(kThreads) void sort_changes_kernel(const __grid_constant__ Changes changes,
                                                                const ChangeKeys keys, const SpanGrid grid,
                                                                int32_t* cursors, Entry* out) {
  extern __shared__ int32_t local[];
  __shared__ RowMarks<kLongestSpan> marks;
  __shared__ int16_t changed[kLongestSpan];
  __shared__ int changed_count;
  ptx::take_turn();
  const RowSpan span = grid.span(changes.rows, static_cast<int32_t>(blockIdx.x));
  if (span.begin >= span.end || is_passed_over(changes.status, span.problem)) return;
  const int thread = static_cast<int>(threadIdx.x);
  const int rows = span.end - span.begin;
  const int shared = keys.are_few() ? keys.per_problem() : 0;
  const uint32_t first_key = span.problem * keys.per_problem();
  const int32_t* words = changes.words + span.begin;
  cursors += first_key;

  if (thread == 0) changed_count = 0;
  for (int key = thread; key < shared; key += kThreads) local[key] = 0;
#pragma unroll 1
  for (int first = thread; first - thread < rows; first += kRowsEach * kThreads) {
    ChangeWord own[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) own[i] = {i * kThreads < rows - first ? words[first + i * kThreads] : 0};
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) marks.mark(first, i * kThreads, own[i].is_change());
  }
  __syncthreads();
  marks.list(rows, changed, 1, &changed_count);
  __syncthreads();

  const auto for_each_entry = [&](auto visit) {
#pragma unroll 1
    for (int index = thread; index < changed_count; index += kThreads) {
      const ChangeWord word = {words[changed[index]]};
      const auto row = static_cast<uint32_t>(span.begin + changed[index]);
      const int32_t left = word.left(keys.clusters);
      const int32_t joined = ChangeWord::holds_both(keys.clusters) ? word.joined() : changes.labels[row];
      if (!keys.paired) visit(left, row | kLeaves);
      visit(keys.of_joining(left, joined), row);
    }
  };
  if (shared == 0)
    return for_each_entry(
        [&](int32_t key, uint32_t row) { out[atomicAdd(&cursors[key], 1)] = {row, first_key + key}; });
  for_each_entry([&](int32_t key, uint32_t /*row*/) { atomicAdd(&local[key], 1); });
  __syncthreads();
  constexpr int kInFlight = 4;
#pragma unroll 1
  for (int first = thread; first < shared; first += kInFlight * kThreads) {
    int32_t starts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int key = first + i * kThreads;
      starts[i] = key < shared && local[key] != 0 ? atomicAdd(&cursors[key], local[key]) : 0;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads < shared) local[first + i * kThreads] = starts[i];
    }
  }
  __syncthreads();
  for_each_entry([&](int32_t key, uint32_t row) { out[atomicAdd(&local[key], 1)] = {row, first_key + key}; });
}

}  // namespace

Entries sort_changes(const Launch& launch, const Changes& changes, ChangeKeys keys, Entry* room, int32_t* counters,
                     int32_t* cursors) {
  const int32_t count = changes.rows.problems * keys.per_problem();
  const SpanGrid grid =
      SpanGrid::in_waves(changes.rows, kThreads, kLongestSpan, kBlocksAtOnce * launch.multiprocessors);
  launch_dependent(launch, place_keys_kernel, {dim3(ceil_div(count, kThreads)), kThreads}, counters, cursors, count);
  // No more than is needed: a kernel that starts early is left with the L1 cache that this one had.
  const int shared = keys.are_few() ? keys.per_problem() * static_cast<int>(sizeof(int32_t)) : 0;
  launch_dependent(launch, sort_changes_kernel, {grid.blocks(changes.rows), kThreads, shared}, changes, keys, grid,
                   cursors, room);
  return {room, cursors + count, keys.paired};
}

}  // namespace flashkmeans::kernels
