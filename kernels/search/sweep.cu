// Every projected row against every projected centroid. Only signs are kept: a thread's 32 scores of a tile are one
// cell, which is marked if any of them is negative.
//
// Hopper's tile: 384 rows in registers x 128 centroids. One persistent block on each multiprocessor takes 32 tiles of
//   centroids at a time. Three warpgroups multiply in turn, and one thread streams the tiles into a ring.
// Other cards: each warp takes 32 rows, and reads the tiles from the cache.
#include "assign/ring.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/wgmma.cuh"
#include "search/projected_rows.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kConsumers = 384;
constexpr int kWarpThreads = 256;
constexpr int kSegmentTiles = kWarp;

/// Each lane collects the marks of one tile of a segment.
class SegmentMarks {
 public:
  __device__ __forceinline__ void add(int tile, int row, int32_t signs) {
    const uint32_t votes = __ballot_sync(kWholeWarp, signs < 0);
    if (tile == lane_number()) votes_[row] = votes;
  }

  __device__ __forceinline__ void write(const SearchArgs& args, int32_t first_tile, int tiles, int32_t word) const {
    if (lane_number() >= tiles) return;
#pragma unroll
    for (int thread = 0; thread < 4; ++thread) {
      uint32_t slots = 0;
#pragma unroll
      for (int row = 0; row < 4; ++row) slots |= (votes_[row] >> thread & 0x11111111U) << row;
      args.arrays.marked[(4 * (first_tile + lane_number()) + thread) * args.arrays.words() + word] = slots;
    }
  }

 private:
  uint32_t votes_[4] = {};
};

FK_PORTABLE int32_t tile_count(const SearchArgs& args) { return ceil_div(args.groups.cells, kGroupCells); }

template <int kSteps>
__global__ __launch_bounds__(kWarpThreads,
                             kSteps > 6 ? 1 : 2) void sweep_by_warps_kernel(const __grid_constant__ SearchArgs args) {
  ptx::take_turn();
  const auto word = static_cast<int32_t>((blockIdx.x * kWarpThreads + threadIdx.x) / kWarp);
  if (word * kWarp >= args.slots.count()) return;
  const int32_t first = static_cast<int32_t>(blockIdx.y) * kSegmentTiles;
  const int tiles = lesser(kSegmentTiles, tile_count(args) - first);
  const ProjectedRows<kSteps> rows(args, word);
  SegmentMarks marks;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    int32_t signs[4] = {};
#pragma unroll(kSteps > 4 ? 1 : 2)
    for (int sixteen = 0; sixteen < kSweepTile / 16; ++sixteen) {
      float scores[4][4] = {};
      rows.multiply(args.projection.centroids, (first + tile) * (kSweepTile / 16) + sixteen, scores);
#pragma unroll
      for (int i = 0; i < 16; ++i) signs[i / 4] |= __float_as_int(scores[i / 4][i % 4]);
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) marks.add(tile, row, signs[row]);
  }
  marks.write(args, first, tiles, word);
}

template <int kSteps>
constexpr int kTileBytes = kSweepTile * 16 * kSteps * 2;
template <int kSteps>
constexpr int kStages = lesser(kMostStages, kRingBytes / kTileBytes<kSteps>);

template <int kSteps>
__global__ __launch_bounds__(kConsumers + 128,
                             1) void sweep_by_warpgroups_kernel(const __grid_constant__ SearchArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte buffers[];
  __shared__ RingBarriers barriers;
  barriers.init(1, kConsumers);
  __syncthreads();
  ptx::take_turn();
  const int32_t words = ceil_div(args.slots.count(), kWarp);
  const int32_t row_tiles = ceil_div(words, kConsumers / kWarp);
  const int32_t items = row_tiles * ceil_div(tile_count(args), kSegmentTiles);
  RingCursor ring(barriers, kStages<kSteps>);
  const auto stage = [&] { return ptx::shared_address(buffers) + ring.stage * kTileBytes<kSteps>; };
  // All blocks are at about the same segment, which so stays in the L2 cache.
  const auto over_items = [&](auto visit) {
    for (auto item = static_cast<int32_t>(blockIdx.x); item < items; item += static_cast<int32_t>(gridDim.x)) {
      const int32_t first = item / row_tiles * kSegmentTiles;
      visit(item % row_tiles, first, lesser(kSegmentTiles, tile_count(args) - first));
    }
  };
  if (threadIdx.x >= kConsumers) {
    ptx::give_up_registers<32>();
    if (threadIdx.x != kConsumers) return;
    over_items([&](int32_t /*row_tile*/, int32_t first, int tiles) {
      const auto* from = reinterpret_cast<const std::byte*>(args.projection.centroids);
#pragma unroll 1
      for (int64_t tile = first; tile < first + tiles; ++tile, ring.advance()) {
        ring.wait_empty();
        ptx::barrier_arrive_expecting(ring.full(), kTileBytes<kSteps>);
        ptx::copy_bulk(stage(), from + tile * kTileBytes<kSteps>, kTileBytes<kSteps>, ring.full());
      }
    });
  } else {
    ptx::claim_registers<160>();
    float scores[kSweepTile / 2] = {};
    over_items([&](int32_t row_tile, int32_t first, int tiles) {
      const int32_t word = (row_tile * kConsumers + static_cast<int32_t>(threadIdx.x)) / kWarp;
      const ProjectedRows<kSteps> rows(args, lesser(word, words - 1));
      SegmentMarks marks;
#pragma unroll 1
      for (int tile = 0; tile < tiles; ++tile, ring.advance()) {
        ring.wait_full();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          ptx::multiply_tile<false>(scores, rows.fragments[half], stage());
          if (half == 1) ring.release();
          int32_t signs[2] = {};
#pragma unroll
          for (int i = 0; i < kSweepTile / 2; ++i) signs[i / 2 % 2] |= __float_as_int(scores[i]);
          marks.add(tile, 2 * half, signs[0]);
          marks.add(tile, 2 * half + 1, signs[1]);
        }
      }
      if (word < words) marks.write(args, first, tiles, word);
    });
  }
#endif
}

}  // namespace

void sweep_cells(const Launch& launch, const SearchArgs& args) {
  with_steps(args.projection, [&]<class Steps>(Steps) {
    constexpr int kSteps = Steps::value;
    if (!args.projection.for_wgmma) {
      const dim3 blocks(ceil_div(args.slots.most, kWarpThreads), ceil_div(tile_count(args), kSegmentTiles));
      return launch_dependent(launch, sweep_by_warps_kernel<kSteps>, {blocks, kWarpThreads}, args);
    }
    constexpr int kShared = kStages<kSteps> * kTileBytes<kSteps>;
    cudaFuncSetAttribute(sweep_by_warpgroups_kernel<kSteps>, cudaFuncAttributeMaxDynamicSharedMemorySize, kShared);
    launch_dependent(launch, sweep_by_warpgroups_kernel<kSteps>,
                     {dim3(launch.multiprocessors), kConsumers + 128, kShared}, args);
  });
}

}  // namespace flashkmeans::kernels
