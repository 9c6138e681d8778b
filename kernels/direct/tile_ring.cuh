// The centroids' tiles stay in shared memory if they fit. Otherwise they go round a ring, in which the last warp to
// leave a stage refills it: a warp of its own for that would cost the others a quarter of their registers.
#pragma once

#include "common/lane_group.cuh"
#include "direct/direct.hpp"
#include "ptx/async.cuh"

namespace flashkmeans::kernels {

constexpr int kMostTileStages = 32;
constexpr int kWarpgroupRows = 64;

struct TileStages {
  uint64_t full[kMostTileStages];
  uint64_t empty[kMostTileStages];  ///< Orders the warps' reads before the refill. Counting them alone would not.
  unsigned warps_gone[kMostTileStages];

  __device__ __forceinline__ void init(int stages) {
    if (static_cast<int>(threadIdx.x) < stages) {
      ptx::barrier_init(ptx::shared_address(&full[threadIdx.x]), 1);
      ptx::barrier_init(ptx::shared_address(&empty[threadIdx.x]), static_cast<int>(blockDim.x) + 1);
      ptx::fence_async_proxy();
      warps_gone[threadIdx.x] = 0;
    }
    __syncwarp();
  }
};

/// A warp's place in it. With `kRotates`, a pass over the tiles begins with those that the last one left in the ring.
template <int kTileBytes, bool kRotates>
struct TileRing {
  const DirectWorkspace& space;
  TileStages& shared;
  std::byte* buffers;
  int stages;
  int stage = 0;
  int parity = 0;
  int first_tile = 0;

  [[nodiscard]] __device__ __forceinline__ int tile_at(int step) const {
    return first_tile + step - (first_tile + step < space.tile_count() ? 0 : space.tile_count());
  }

  __device__ __forceinline__ void fill(int own_stage, int tile) const {
    const uint32_t barrier = ptx::shared_address(&shared.full[own_stage]);
    ptx::barrier_arrive_expecting(barrier, kTileBytes);
    ptx::copy_bulk(ptx::shared_address(buffers + own_stage * kTileBytes),
                   space.tile(static_cast<int32_t>(blockIdx.y), tile), kTileBytes, barrier);
  }

  __device__ __forceinline__ void wait() const { ptx::barrier_wait(ptx::shared_address(&shared.full[stage]), parity); }
  [[nodiscard]] __device__ __forceinline__ const std::byte* current() const { return buffers + stage * kTileBytes; }

  /// `rows_left` are the span's, with those that the block is at now.
  __device__ __forceinline__ void leave(int step, int32_t rows_left) {
    const bool turns = stages < space.tile_count();
    if (turns) hand_on(step + stages, rows_left);
    if (++stage < stages) return;
    stage = 0;
    parity ^= turns ? 1 : 0;
  }

  __device__ __forceinline__ void end_pass() {
    if constexpr (kRotates) first_tile = tile_at(space.tile_count() - stages);
  }

 private:
  __device__ __forceinline__ void hand_on(int coming, int32_t rows_left) const {
    const auto rows_at_once = static_cast<int32_t>(blockDim.x / 2);
    const unsigned working_threads = 2 * round_up(min(rows_left, rows_at_once), kWarpgroupRows);
    const unsigned last_warp = working_threads / kWarp - 1;
    const uint32_t empty = ptx::shared_address(&shared.empty[stage]);
    const bool leads = threadIdx.x % kWarp == 0;
    ptx::barrier_arrive(empty);
    // If one lane alone waited, the whole kernel would lose its uniform registers.
    if (!__any_sync(kWholeWarp, leads && atomicInc(&shared.warps_gone[stage], last_warp) == last_warp)) return;
    if (leads) ptx::barrier_arrive(empty, blockDim.x + 1 - working_threads);  // Once more, and for the others.
    ptx::barrier_wait(empty, parity);
    __syncwarp();
    if (coming < space.tile_count() || (!kRotates && rows_left > rows_at_once)) {
      if (leads) fill(stage, tile_at(coming));
    } else if (kRotates && leads) {
      ptx::barrier_arrive(ptx::shared_address(&shared.full[stage]));
    }
    __syncwarp();
  }
};

}  // namespace flashkmeans::kernels
