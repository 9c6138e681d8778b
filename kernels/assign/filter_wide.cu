// The Hopper filter for rows too wide for registers.
//
// Tile: 128 rows x 256 centroids, in slabs of 64 dimensions. One persistent block on each multiprocessor.
// Roles: two consumer warpgroups of 64 rows take turns on the tensor cores. A producer warpgroup gathers row slabs
//   into one ring, in fragment order, and its first thread streams centroid slabs into another.
// With allowances, the rows' offsets are added last, because the error of so many steps grows with the size of the
//   accumulators.
// Barriers: if a row tile's slabs all fit in their ring, they are loaded for its first centroid tile and let go of
//   in its last. Otherwise they stream again for each. A tile's biases arrive with its first slab.
#include "assign/epilogue.cuh"
#include "assign/fragments.cuh"
#include "assign/ring.cuh"
#include "assign/schedule.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/scheduling.cuh"
#include "ptx/wgmma.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kConsumers = 2 * kWideRows;
constexpr int kProducers = 128;
constexpr int kRowSlabBytes = kWideRows * kWideSlab * 2;
constexpr int kTileSlabBytes = kWideCentroids * kWideSlab * 2;
constexpr int kSliceBytes = kWideCentroids * 16;
constexpr int kBiasBytes = kWideCentroids * 4;

struct Rings {
  int tile_stages;  // At most twice the slabs of a tile, so that two bias buffers are enough.
  int row_stages;
  int slabs;

  [[nodiscard]] FK_PORTABLE bool keeps_rows() const { return slabs <= row_stages; }
  [[nodiscard]] FK_PORTABLE int rows_offset() const { return tile_stages * kTileSlabBytes; }
  [[nodiscard]] FK_PORTABLE int biases_offset() const { return rows_offset() + row_stages * kRowSlabBytes; }
  [[nodiscard]] int bytes() const { return biases_offset() + 2 * kBiasBytes; }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/// The second half of any tile after these is padding, which is neither copied nor scored.
__device__ __forceinline__ int whole_tiles(const FilterArgs& args, SplitShare share) {
  return lesser(share.tiles, (share.places(args) + kWideCentroids / 2 - 1) / kWideCentroids);
}

/// A row slab is [8 rows][half of the slab][lane] pieces of 16 bytes.
__device__ __forceinline__ void produce(const FilterArgs& args, SplitShare share, Rings rings, RingCursor tiles,
                                        RingCursor rows, uint32_t buffers) {
  constexpr int kRowsEach = kWideRows * 8 / kProducers;
  const int thread = static_cast<int>(threadIdx.x) - kConsumers;
  const int piece = thread % 8;
  const int place = thread / 8;
  const uint32_t own =
      buffers + rings.rows_offset() + (place / 8 * 64 + piece / 4 * 32 + place % 8 * 4 + piece % 4) * 16;
  int bias_buffer = 0;
  for (RowTiles<kWideRows> work(args); work.next();) {
    int32_t mine[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) mine[i] = work.row(place + 16 * i);
    const std::byte* from = share.first_tile(args, work.problem);
    for (int tile = 0; tile < share.tiles; ++tile, from += kBiasBytes, bias_buffer ^= 1) {
#pragma unroll 1
      for (int slab = 0; slab < rings.slabs; ++slab, from += kTileSlabBytes, tiles.advance()) {
        if (tile == 0 || !rings.keeps_rows()) {
          const int dim = slab * kWideSlab + 8 * piece;
          const bool present = dim < args.rows.dims;
          const Half* column = args.rows.row<Half>(work.problem, 0) + (present ? dim : 0);
          rows.wait_empty();
#pragma unroll
          for (int i = 0; i < kRowsEach; ++i) {
            ptx::pin(mine[i]);  // Addresses kept across slabs would not fit in the registers.
            ptx::copy_async_16(own + rows.stage * kRowSlabBytes + i * 2048, column + mine[i] * args.rows.row_stride,
                               present);
          }
          ptx::barrier_arrive_after_copies(rows.full());
          rows.advance();
        }
        if (thread == 0) {
          const bool is_whole = tile < whole_tiles(args, share);
          const uint32_t to = buffers + tiles.stage * kTileSlabBytes;
          tiles.wait_empty();
          ptx::barrier_arrive_expecting(tiles.full(),
                                        kTileSlabBytes / (is_whole ? 1 : 2) + (slab == 0 ? kBiasBytes : 0));
          if (is_whole) ptx::copy_bulk(to, from, kTileSlabBytes, tiles.full());
#pragma unroll 1
          for (int at = 0; !is_whole && at < kTileSlabBytes; at += kSliceBytes)
            ptx::copy_bulk(to + at, from + at, kSliceBytes / 2, tiles.full());
          if (slab == 0) {
            ptx::copy_bulk(buffers + rings.biases_offset() + bias_buffer * kBiasBytes,
                           from + rings.slabs * kTileSlabBytes, kBiasBytes, tiles.full());
          }
        }
        __syncwarp();
      }
    }
  }
  ptx::wait_for_copies();
}

template <Ending kEnding>
__device__ __forceinline__ void consume(const FilterArgs& args, SplitShare share, Rings rings, RingCursor tiles,
                                        RingCursor rows, const std::byte* buffers) {
  constexpr bool kGraded = kEnding == Ending::graded_picks;
  const uint4* own =
      reinterpret_cast<const uint4*>(buffers + rings.rows_offset()) + threadIdx.x / kWarp * 128 + threadIdx.x % kWarp;
  int bias_buffer = 0;
  for (RowTiles<kWideRows> work(args); work.next();) {
    const PairOfRows pair = load_pair(args, work, first_place());
    const RingCursor first_slab = rows;
    ScoreGrid grid;
    const auto score_tile = [&]<int kCentroids>(int tile) {
      if (rings.keeps_rows()) rows = first_slab;
      const bool lets_go = !rings.keeps_rows() || tile + 1 == share.tiles;
      float scores[kCentroids / 2];
      tiles.wait_full();
      start_scores(scores, reinterpret_cast<const float*>(buffers + rings.biases_offset() + bias_buffer * kBiasBytes),
                   {kGraded ? -0.0F : pair.offsets[0], kGraded ? -0.0F : pair.offsets[1]});
#pragma unroll 1
      for (int slab = 0; slab < rings.slabs; ++slab, tiles.advance(), rows.advance()) {
        uint4 fragments[kWideSlab / 16];
        const uint4* pieces = own + rows.stage * (kRowSlabBytes / 16);
        rows.wait_full();
        to_fragments(pieces[0], pieces[64], &fragments[0]);
        to_fragments(pieces[32], pieces[96], &fragments[2]);
        if (lets_go) rows.release();
        tiles.wait_full();
        ptx::multiply_tile(scores, fragments, ptx::shared_address(buffers) + tiles.stage * kTileSlabBytes,
                           kWideCentroids);
        tiles.release();
      }
      if constexpr (kGraded) add_offsets(scores, pair.offsets);
      grid.add(scores, tile * (kWideCentroids / kGroupCentroids), args.group_mask);
      bias_buffer ^= 1;
    };
    const int whole = whole_tiles(args, share);
#pragma unroll 1
    for (int tile = 0; tile < whole; ++tile) score_tile.template operator()<kWideCentroids>(tile);
    if (whole < share.tiles) score_tile.template operator()<kWideCentroids / 2>(whole);
    grid.end<kEnding>(args, work.problem, share.split, pair.own);
  }
}
#endif

template <Ending kEnding>
__global__ __launch_bounds__(kConsumers + kProducers,
                             1) void filter_wide_kernel(const __grid_constant__ FilterArgs args, const Rings rings) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte buffers[];
  __shared__ RingBarriers tile_ring;
  __shared__ RingBarriers row_ring;
  tile_ring.init(1, kConsumers);
  row_ring.init(kProducers, kConsumers);
  __syncthreads();
  ptx::take_turn();
  const SplitShare share(args);
  if (share.tiles == 0) return;

  const RingCursor tiles(tile_ring, rings.tile_stages);
  const RingCursor rows(row_ring, rings.row_stages);
  if (threadIdx.x >= kConsumers) {
    ptx::give_up_registers<56>();
    produce(args, share, rings, tiles, rows, ptx::shared_address(buffers));
  } else {
    ptx::claim_registers<224>();
    consume<kEnding>(args, share, rings, tiles, rows, buffers);
  }
#endif
}

}  // namespace

void filter_wide(const Launch& launch, const FilterArgs& args) {
  const int slabs = args.format.depth / kWideSlab;
  const int row_stages = slabs > 6 && slabs <= kMostStages ? kMostStages : 6;
  const int tile_stages = (kRingBytes - 2 * kBiasBytes - row_stages * kRowSlabBytes) / kTileSlabBytes;
  const Rings rings = {tile_stages, row_stages, slabs};
  auto* kernel = args.out.grids.columns != nullptr  ? filter_wide_kernel<Ending::grids>
                 : args.allowances.sizes != nullptr ? filter_wide_kernel<Ending::graded_picks>
                                                    : filter_wide_kernel<Ending::picks>;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kRingBytes);
  launch_dependent(launch, kernel, {filter_grid(launch, args, kWideRows, 1), kConsumers + kProducers, rings.bytes()},
                   args, rings);
}

}  // namespace flashkmeans::kernels
