// A counting sort of (row, group) pairs by group, which also cuts them into the search's tiles.
#include <cub/block/block_scan.cuh>

#include "base/arena.hpp"
#include "common/dependent_launch.cuh"
#include "minibatch/minibatch.hpp"

namespace flashkmeans::kernels {
namespace {

using minibatch::CentroidSearch;
using minibatch::kMostGroups;

constexpr int kThreads = 1024;
constexpr int kItems = kMostGroups / kThreads;  // Groups for each thread, and pairs.

__global__ void clear_counts_kernel(int32_t* counts, int32_t groups) {
  ptx::take_turn();
  for (auto group = static_cast<int>(threadIdx.x); group < groups; group += kThreads) counts[group] = 0;
}

__device__ __forceinline__ int32_t pair_number(int item) {
  return static_cast<int32_t>((blockIdx.x * kItems + item) * kThreads + threadIdx.x);
}

__device__ __forceinline__ int32_t group_of(const CentroidSearch& search, int item) {
  return pair_number(item) < search.rows * search.probes ? search.probed[pair_number(item)] : -1;
}

/// A block counts in shared memory first, so that it adds to each global counter once.
__global__ __launch_bounds__(kThreads) void rank_pairs_kernel(const __grid_constant__ CentroidSearch search,
                                                              const SortedPairs out) {
  __shared__ int32_t counts[kMostGroups];
  for (auto group = static_cast<int>(threadIdx.x); group < search.groups; group += kThreads) counts[group] = 0;
  __syncthreads();
  ptx::take_turn();
  int32_t groups[kItems];
  int32_t ranks[kItems];
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    groups[item] = group_of(search, item);
    ranks[item] = groups[item] >= 0 ? atomicAdd(&counts[groups[item]], 1) : 0;
  }
  __syncthreads();
  for (auto group = static_cast<int>(threadIdx.x); group < search.groups; group += kThreads) {
    if (counts[group] > 0) counts[group] = atomicAdd(&out.counts[group], counts[group]);
  }
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    if (groups[item] >= 0) out.ranks[pair_number(item)] = counts[groups[item]] + ranks[item];
  }
}

__global__ __launch_bounds__(kThreads) void place_pairs_kernel(const __grid_constant__ CentroidSearch search,
                                                               const SortedPairs out, int32_t most_tiles) {
  using Scan = cub::BlockScan<int64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ int64_t starts[kMostGroups];  // Tiles in the upper half, and pairs in the lower.
  ptx::take_turn();
  int64_t sizes[kItems];
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    const int group = static_cast<int>(threadIdx.x) * kItems + item;
    const int32_t count = group < search.groups ? out.counts[group] : 0;
    sizes[item] = int64_t{ceil_div(count, int{kSearchTile})} << 32 | count;
  }
  int64_t total = 0;
  Scan(scan).ExclusiveSum(sizes, sizes, total);
#pragma unroll
  for (int item = 0; item < kItems; ++item) starts[threadIdx.x * kItems + item] = sizes[item];
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    const int32_t pair = pair_number(item);
    if (pair >= (total >> 32) && pair < most_tiles) out.tiles[pair] = {};
    const int32_t group = group_of(search, item);
    if (group < 0) continue;
    const int32_t rank = out.ranks[pair];
    const int32_t place = static_cast<int32_t>(starts[group]) + rank;
    out.pairs[place] = pair;
    if (rank % kSearchTile != 0) continue;
    out.tiles[(starts[group] >> 32) + rank / kSearchTile] = {place, lesser(int{kSearchTile}, out.counts[group] - rank),
                                                             search.begin(group), search.begin(group + 1)};
  }
}

}  // namespace

SortedPairs::SortedPairs(void* scratch, int64_t pair_count) {
  Arena arena(scratch);
  counts = arena.take<int32_t>(kMostGroups);
  ranks = arena.take<int32_t>(pair_count);
  pairs = arena.take<int32_t>(pair_count);
  tiles = arena.take<PairTile>(most_tiles(pair_count, kMostGroups));
  bytes = arena.used();
}

void sort_pairs(const Launch& launch, const CentroidSearch& search, const SortedPairs& out) {
  const int32_t pairs = search.rows * search.probes;
  const int32_t tiles = SortedPairs::most_tiles(pairs, search.groups);
  const Geometry geometry{dim3(ceil_div(greater(pairs, tiles), kItems * kThreads)), kThreads};
  launch_dependent(launch, clear_counts_kernel, {dim3(1), kThreads}, out.counts, search.groups);
  launch_dependent(launch, rank_pairs_kernel, geometry, search, out);
  launch_dependent(launch, place_pairs_kernel, geometry, search, out, tiles);
}

}  // namespace flashkmeans::kernels
