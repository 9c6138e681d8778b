// What the two kernels that score stored rows share. A block takes a span of one problem's rows, and each of its
// warpgroups 64 of them at a time, at its own pace.
#pragma once

#include "assign/ring.cuh"
#include "common/dependent_launch.cuh"
#include "direct/rivals.cuh"
#include "direct/tile_ring.cuh"
#include "ptx/wgmma.cuh"

namespace flashkmeans::kernels {

constexpr int kWarpgroupThreads = 128;

struct ScoringArgs {
  DirectAssignment work;
  DirectWorkspace space;
  StoredMargin margin;
  SpanGrid grid;
  int stages;
};

/// In shared memory.
class LargestSize {
 public:
  /// Of the problem's centroids. As an integer, NaN is larger than all. The whole block calls it together.
  __device__ __forceinline__ OperandSize find(const DirectWorkspace& space, int32_t clusters) {
    const auto* sizes = reinterpret_cast<const int2*>(space.sizes) + blockIdx.y * clusters;
    int2 own = {};
#pragma unroll 2
    for (auto k = static_cast<int>(threadIdx.x); k < clusters; k += static_cast<int>(blockDim.x))
      own = {max(own.x, sizes[k].x), max(own.y, sizes[k].y)};
    of_warps_[threadIdx.x / kWarp] = {warp_max(own.x), warp_max(own.y)};
    __syncthreads();
    return found();
  }

  /// The whole warp calls it together.
  [[nodiscard]] __device__ __forceinline__ OperandSize found() const {
    const int2 own = of_warps_[min(threadIdx.x % kWarp, blockDim.x / kWarp - 1)];
    return {__int_as_float(warp_max(own.x)), __int_as_float(warp_max(own.y))};
  }

 private:
  int2 of_warps_[kWarp];
};

/// The spans that end soonest, if `at_once` blocks run together and starting one costs as much as two turns.
inline SpanGrid choose_spans(const RowBlock& rows, int at_once, int warpgroups) {
  constexpr int kMostWaves = 8;
  const int32_t turns = ceil_div(rows.longest, kWarpgroupRows);
  SpanGrid best = {};
  int64_t least = INT64_MAX;
  for (int waves = 1; waves <= kMostWaves; ++waves) {
    const int32_t each = ceil_div(turns, greater(1, waves * at_once / rows.problems));
    const int32_t spans = ceil_div(turns, each);
    const int64_t cost = int64_t{ceil_div(spans * rows.problems, at_once)} * (each + 2 * warpgroups);
    if (cost >= least) continue;
    least = cost;
    best = {each * kWarpgroupRows, spans};
  }
  return best;
}

struct ScoringBlock {
  int warpgroups;  ///< That fit on a multiprocessor.
  int most_stages;
  int other_bytes = 0;        ///< Of shared memory, after the ring.
  bool only_streams = false;  ///< Reading the rows is most of its work.
};

inline void launch_scoring(const Launch& launch, void (*kernel)(ScoringArgs), const DirectAssignment& work,
                           const DirectWorkspace& space, ScoringBlock block) {
  constexpr int kSharedBytes = kRingBytes - 1024;  // The rest is the kernel's own.
  const int stages =
      lesser(lesser(space.tile_count(), block.most_stages), (kSharedBytes - block.other_bytes) / space.format.bytes());
  const int shared = stages * space.format.bytes() + block.other_bytes;
  // Small blocks share a short call out more evenly, and of many problems one starts while others work. Where memory
  // is the limit, many short spans keep it busier than one long span for each multiprocessor.
  constexpr int32_t kShortSpan = 4 * kWarpgroupRows;
  const bool is_short = work.rows.rows <= launch.multiprocessors * block.warpgroups * kShortSpan;
  const bool has_small_blocks = (is_short || block.only_streams || work.rows.problems > launch.multiprocessors) &&
                                shared * block.warpgroups < kSharedBytes / 2;
  const int warpgroups = has_small_blocks ? 1 : block.warpgroups;
  SpanGrid grid = choose_spans(work.rows, launch.multiprocessors * (block.warpgroups / warpgroups), warpgroups);
  if (has_small_blocks && block.only_streams && !is_short && grid.span_rows > kShortSpan)
    grid = {kShortSpan, ceil_div(work.rows.longest, kShortSpan)};
  const int threads = lesser(warpgroups, grid.span_rows / kWarpgroupRows) * kWarpgroupThreads;
  allow_shared_memory(launch, kernel, kSharedBytes);
  launch_dependent(launch, kernel, {dim3(grid.spans_per_problem, work.rows.problems), threads, shared},
                   {work, space, {work.rows.type, space.accumulation}, grid, stages});
}

}  // namespace flashkmeans::kernels
