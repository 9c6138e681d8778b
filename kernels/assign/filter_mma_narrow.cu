// The filter of every card from sm_75 on, for rows that fit in registers.
//
// Tile: 128 rows x 64 centroids. Each of four warps has 32 rows. Two blocks share a multiprocessor, so that one
// multiplies while the other takes minima. Centroid tiles pass through two shared buffers, with one barrier for each.
#include "assign/fragments.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/async.cuh"
#include "ptx/mma.cuh"
#include "ptx/scheduling.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = kMmaRows;
constexpr int kBlocksAtOnce = 2;
constexpr int kMostChunks = kMmaNarrowDepth / kChunkDepth;

/// A tile's chunks, then its biases.
struct Stage {
  uint4 pieces[kMostChunks * kChunkPieces + kBiasPieces];

  /// The whole block calls it together.
  __device__ __forceinline__ void fill(const std::byte* tile, int chunks) {
    const uint4* from = reinterpret_cast<const uint4*>(tile) + threadIdx.x;
    uint32_t to = ptx::shared_address(pieces + threadIdx.x);
    // Otherwise each copy works out its addresses afresh.
    ptx::pin(from);
    ptx::pin(to);
    if (threadIdx.x < kBiasPieces) ptx::stage(to + 16 * kMostChunks * kChunkPieces, from + chunks * kChunkPieces);
#pragma unroll
    for (int i = 0; i < kMostChunks * kChunkPieces; i += kThreads) {
      if (i / kChunkPieces < chunks) ptx::stage(to + 16 * i, from + i);
    }
  }
};

struct RowChunk {
  uint4 fragments[2][2];  // [pair of rows][step]
};

/// The mask zeroes what lies past a row's end. It also makes ptxas put each fragment together once. Left as they were
/// loaded, the values are moved into place again for every product, which halves the speed.
__device__ __forceinline__ RowChunk load_chunk(const FilterArgs& args, int32_t problem, const PairOfRows (&pairs)[2],
                                               int chunk) {
  int piece = 4 * chunk + static_cast<int>(threadIdx.x % 4);
  ptx::pin(piece);
  const int last_piece = args.rows.dims / 8 - 1;
  const auto mask = static_cast<uint32_t>((piece - last_piece - 1) >> 31);
  const auto load = [&](int32_t row) {
    const uint4 values =
        __ldg(reinterpret_cast<const uint4*>(args.rows.row<Half>(problem, row)) + min(piece, last_piece));
    return uint4{values.x & mask, values.y & mask, values.z & mask, values.w & mask};
  };
  RowChunk loaded;
#pragma unroll
  for (int pair = 0; pair < 2; ++pair)
    to_fragments(load(pairs[pair].rows[0]), load(pairs[pair].rows[1]), loaded.fragments[pair]);
  return loaded;
}

/// Takes sixteen centroids at a time, and loads the next sixteen meanwhile. `pieces` are this lane's.
template <bool kHalfSteps>
__device__ __forceinline__ void multiply_tile(float (&scores)[2][kGroupScores], const RowChunk (&rows)[kMostChunks],
                                              const uint4* pieces, int chunks) {
  constexpr int kTurns = 4 * kMostChunks;
  uint4 next[2] = {pieces[0], pieces[kWarp]};
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (turn % 4 == 0 && turn > 0 && turn / 4 >= chunks) break;
    if (turn % 4 == 2 || turn == 0) ptx::end_block(chunks, turn);
    const uint4 centroids[2] = {next[0], next[1]};
#pragma unroll
    for (int eight = 0; eight < 2 && turn + 1 < kTurns; ++eight) next[eight] = pieces[(2 * turn + 2 + eight) * kWarp];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const auto [step, eight, pair] = int3{i / 4, i / 2 % 2, i % 2};
      const uint4 others = centroids[eight];
      ptx::mma<kHalfSteps>(&scores[pair][turn % 4 * 8 + 4 * eight], rows[turn / 4].fragments[pair][step],
                           step == 0 ? others.x : others.z, step == 0 ? others.y : others.w);
    }
  }
}

template <bool kHalfSteps, Ending kEnding>
__global__ __launch_bounds__(kThreads,
                             kBlocksAtOnce) void filter_mma_narrow_kernel(const __grid_constant__ FilterArgs args) {
  __shared__ Stage stages[2];
  __shared__ OwnRow own_rows[2][kThreads];  // There are no registers left for them.
  ptx::take_turn();
  const SplitShare share(args);
  if (share.tiles == 0) return;
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  const int chunks = args.format.depth / kChunkDepth;
  int turn = 0;
  for (RowTiles<kMmaRows> work(args); work.next();) {
    const std::byte* tile = share.first_tile(args, work.problem);
    stages[turn].fill(tile, chunks);
    int place = static_cast<int>(threadIdx.x) - lane + lane / 4;
    ptx::pin(place);
    const PairOfRows pairs[2] = {load_pair(args, work, place), load_pair(args, work, place + 16)};
    own_rows[0][threadIdx.x] = pairs[0].own;
    own_rows[1][threadIdx.x] = pairs[1].own;
    RowChunk rows[kMostChunks];
#pragma unroll
    for (int chunk = 0; chunk < kMostChunks; ++chunk) rows[chunk] = load_chunk(args, work.problem, pairs, chunk);

    ScoreGrid grids[2];
#pragma unroll 1
    for (int group = 0; group < share.tiles; ++group) {
      const uint4* pieces = stages[turn].pieces;
      turn ^= 1;
      tile += args.format.bytes();
      ptx::pin(tile);
      ptx::wait_for_staging();
      __syncthreads();
      if (group + 1 < share.tiles) stages[turn].fill(tile, chunks);
      float scores[2][kGroupScores];
#pragma unroll
      for (int pair = 0; pair < 2; ++pair)
        start_scores(scores[pair], reinterpret_cast<const float*>(pieces + kMostChunks * kChunkPieces),
                     pairs[pair].offsets);
      multiply_tile<kHalfSteps>(scores, rows, pieces + lane, chunks);
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) grids[pair].add(scores[pair], group, args.group_mask);
    }
    grids[0].end<kEnding>(args, work.problem, share.split, own_rows[0][threadIdx.x]);
    grids[1].end<kEnding>(args, work.problem, share.split, own_rows[1][threadIdx.x]);
  }
}

template <Ending kEnding>
auto* kernel_for(bool half_steps) {
  return half_steps ? filter_mma_narrow_kernel<true, kEnding> : filter_mma_narrow_kernel<false, kEnding>;
}

}  // namespace

void filter_mma_narrow(const Launch& launch, const FilterArgs& args, bool half_steps) {
  auto* kernel =
      args.out.grids.columns != nullptr ? kernel_for<Ending::grids>(half_steps) : kernel_for<Ending::picks>(half_steps);
  launch_dependent(launch, kernel, {filter_grid(launch, args, kMmaRows, kBlocksAtOnce), kThreads}, args);
}

}  // namespace flashkmeans::kernels
