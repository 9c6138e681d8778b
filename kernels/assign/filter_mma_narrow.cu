// The filter of every card from sm_75 on, for rows that fit in registers.
//
// Tile: 128 rows x 64 centroids. Each of four warps has 32 rows. Two blocks share a multiprocessor, so that one
//   multiplies while the other takes minima. Above 128 dimensions the rows leave registers for only 32 centroids and a
//   `FoldedGrid`; above 256, eight warps have 16 rows each.
// Ring: centroid tiles pass through two shared buffers, with one barrier for each.
#include "assign/folded_grid.cuh"
#include "assign/fragments.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/async.cuh"
#include "ptx/mma.cuh"
#include "ptx/scheduling.cuh"

namespace flashkmeans::kernels {
namespace {

/// For rows of `kLeast` to `kMost` chunks.
template <int kLeast, int kMost>
struct Tile {
  static constexpr int kLeastChunks = kLeast;
  static constexpr int kMostChunks = kMost;
  static constexpr int kInGroup = kMost * kChunkDepth <= kMmaNarrowDepthOfGrids ? 1 : 2;
  static constexpr int kCentroids = kGroupCentroids / kInGroup;
  static constexpr int kPieces = kChunkPieces / kInGroup;                                   // Of a chunk.
  static constexpr int kPairs = kMost * kChunkDepth <= kMmaNarrowDepthOfFullWarps ? 2 : 1;  // Of rows, for each thread.
  static constexpr int kThreads = 2 * kMmaRows / kPairs;
  static constexpr int kBlocksAtOnce = kPairs;
  using Grid = std::conditional_t<kInGroup == 1, ScoreGrid, FoldedGrid>;
};

/// A tile's chunks, then its biases.
template <class Tile>
struct Stage {
  static constexpr int kOperands = Tile::kMostChunks * Tile::kPieces;
  static constexpr int kBiases = kBiasPieces / Tile::kInGroup;
  uint4 pieces[kOperands + kBiases];

  /// A warp copies runs of pieces that are near enough to share an address.
  static constexpr int kRun = 4 * kWarp;

  /// Where this thread's first piece lies in a group.
  __device__ __forceinline__ static unsigned first_piece() {
    return threadIdx.x / kWarp * kRun * Tile::kInGroup + threadIdx.x % kWarp;
  }

  /// Starts to copy a `part` of a group, given this thread's first piece of it. The whole block calls it together.
  __device__ __forceinline__ void fill(const uint4* from, int part, int chunks) {
    const unsigned warp = threadIdx.x / kWarp;
    uint32_t to = ptx::shared_address(pieces + (warp * kRun + threadIdx.x % kWarp));
    ptx::pin(to);  // Otherwise each copy works out its address afresh.
    if (threadIdx.x < kBiases)
      ptx::stage(to + 16 * kOperands, from + (chunks * kChunkPieces + part * (kBiases - Tile::kPieces)));
#pragma unroll
    for (int i = 0; i < kOperands; i += 4 * Tile::kThreads) {
      const bool is_certain = i + 4 * Tile::kThreads <= Tile::kLeastChunks * Tile::kPieces;
      if (!is_certain && static_cast<int>(i + warp * kRun) >= chunks * Tile::kPieces) break;
#pragma unroll
      for (int j = 0; j < kRun; j += kWarp) ptx::stage(to + 16 * (i + j), from + (i * Tile::kInGroup + j));
    }
  }
};

template <int kPairs>
struct RowChunk {
  uint4 fragments[kPairs][2];  // [pair of rows][step]
};

/// The mask zeroes what lies past a row's end. It also makes ptxas put each fragment together once. Left as they were
/// loaded, the values are moved into place again for every product, which halves the speed.
template <int kPairs>
__device__ __forceinline__ RowChunk<kPairs> load_chunk(const FilterArgs& args, int32_t problem,
                                                       const PairOfRows (&pairs)[kPairs], int chunk) {
  int piece = 4 * chunk + static_cast<int>(threadIdx.x % 4);
  ptx::pin(piece);
  const int last_piece = args.rows.dims / 8 - 1;
  const auto mask = static_cast<uint32_t>((piece - last_piece - 1) >> 31);
  const auto load = [&](int32_t row) {
    const uint4 values =
        __ldg(reinterpret_cast<const uint4*>(args.rows.row<Half>(problem, row)) + min(piece, last_piece));
    return uint4{values.x & mask, values.y & mask, values.z & mask, values.w & mask};
  };
  RowChunk<kPairs> loaded;
#pragma unroll
  for (int pair = 0; pair < kPairs; ++pair)
    to_fragments(load(pairs[pair].rows[0]), load(pairs[pair].rows[1]), loaded.fragments[pair]);
  return loaded;
}

/// Takes sixteen centroids at a time, and loads the next sixteen meanwhile. `pieces` are this lane's.
template <class Tile, bool kHalfSteps>
__device__ __forceinline__ void multiply_tile(float (&scores)[Tile::kPairs][Tile::kCentroids / 2],
                                              const RowChunk<Tile::kPairs> (&rows)[Tile::kMostChunks],
                                              const uint4* pieces, int chunks) {
  constexpr int kChunkTurns = Tile::kCentroids / 16;
  constexpr int kTurns = kChunkTurns * Tile::kMostChunks;
  uint4 next[2] = {pieces[0], pieces[kWarp]};
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int chunk = turn / kChunkTurns;
    if (turn % kChunkTurns == 0 && chunk >= Tile::kLeastChunks && chunk >= chunks) break;
    const bool is_halfway = turn % kChunkTurns == kChunkTurns / 2;
    if (Tile::kInGroup == 1 ? is_halfway || turn == 0 : is_halfway && kHalfSteps) ptx::end_block(chunks, turn);
    const uint4 centroids[2] = {next[0], next[1]};
#pragma unroll
    for (int eight = 0; eight < 2 && turn + 1 < kTurns; ++eight) next[eight] = pieces[(2 * turn + 2 + eight) * kWarp];
#pragma unroll
    for (int i = 0; i < 4 * Tile::kPairs; ++i) {
      const auto [step, eight, pair] = int3{i / Tile::kPairs / 2, i / Tile::kPairs % 2, i % Tile::kPairs};
      const uint4 others = centroids[eight];
      ptx::mma<kHalfSteps>(&scores[pair][turn % kChunkTurns * 8 + 4 * eight], rows[chunk].fragments[pair][step],
                           step == 0 ? others.x : others.z, step == 0 ? others.y : others.w);
    }
  }
}

template <class Tile, bool kHalfSteps, Ending kEnding>
__global__ __launch_bounds__(Tile::kThreads, Tile::kBlocksAtOnce) void filter_mma_narrow_kernel(
    const __grid_constant__ FilterArgs args) {
  constexpr int kPairs = Tile::kPairs;
  extern __shared__ uint4 ring[];
  auto* stages = reinterpret_cast<Stage<Tile>*>(ring);
  // There are no registers left for these.
  __shared__ OwnRow own_rows[kPairs][Tile::kThreads];
  __shared__ __align__(16) float offsets[Tile::kThreads][kPairs][2];
  ptx::take_turn();
  const SplitShare share(args);
  if (share.tiles == 0) return;
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  const int chunks = args.format.depth / kChunkDepth;
  const int tiles = Tile::kInGroup == 1
                        ? share.tiles
                        : lesser(share.tiles * Tile::kInGroup, ceil_div(share.places(args), Tile::kCentroids));
  int turn = 0;
  for (RowTiles<kMmaRows> work(args); work.next();) {
    const uint4* from =
        reinterpret_cast<const uint4*>(share.first_tile(args, work.problem)) + Stage<Tile>::first_piece();
    ptx::pin(from);
    stages[turn].fill(from, 0, chunks);
    int place = (static_cast<int>(threadIdx.x) - lane) / 2 * kPairs + lane / 4;
    ptx::pin(place);
    PairOfRows pairs[kPairs];
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) pairs[pair] = load_pair(args, work, place + 16 * pair);
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      own_rows[pair][threadIdx.x] = pairs[pair].own;
      offsets[threadIdx.x][pair][0] = pairs[pair].offsets[0];
      offsets[threadIdx.x][pair][1] = pairs[pair].offsets[1];
    }
    RowChunk<kPairs> rows[Tile::kMostChunks];
#pragma unroll
    for (int chunk = 0; chunk < Tile::kMostChunks; ++chunk) rows[chunk] = load_chunk(args, work.problem, pairs, chunk);

    typename Tile::Grid grids[kPairs];
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      const uint4* pieces = stages[turn].pieces;
      turn ^= 1;
      const int next_part = (tile + 1) & (Tile::kInGroup - 1);
      from +=
          next_part == 0 ? chunks * kChunkPieces + kBiasPieces - (Tile::kInGroup - 1) * Tile::kPieces : Tile::kPieces;
      ptx::pin(from);
      ptx::wait_for_staging();
      __syncthreads();
      if (tile + 1 < tiles) stages[turn].fill(from, next_part, chunks);
      float scores[kPairs][Tile::kCentroids / 2];
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        start_scores(scores[pair], reinterpret_cast<const float*>(pieces + Stage<Tile>::kOperands),
                     offsets[threadIdx.x][pair]);
      }
      multiply_tile<Tile, kHalfSteps>(scores, rows, pieces + lane, chunks);
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) grids[pair].add(scores[pair], tile, args.group_mask);
    }
    grids[0].template end<kEnding>(args, work.problem, share.split, own_rows[0][threadIdx.x]);
    if constexpr (kPairs > 1) grids[1].template end<kEnding>(args, work.problem, share.split, own_rows[1][threadIdx.x]);
  }
}

template <class Tile, Ending kEnding = Ending::picks>
void launch_tile(const Launch& launch, const FilterArgs& args, bool half_steps) {
  constexpr int kBytes = 2 * sizeof(Stage<Tile>);
  static_assert(kBytes + 2 * kMmaRows * (sizeof(OwnRow) + 2 * sizeof(float)) <= 64 * 1024,
                "the shared memory of sm_75");
  auto* kernel =
      half_steps ? filter_mma_narrow_kernel<Tile, true, kEnding> : filter_mma_narrow_kernel<Tile, false, kEnding>;
  if constexpr (Tile::kPairs == 1) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
  launch_dependent(launch, kernel, {filter_grid(launch, args, kMmaRows, Tile::kBlocksAtOnce), Tile::kThreads, kBytes},
                   args);
}

}  // namespace

void filter_mma_narrow(const Launch& launch, const FilterArgs& args, bool half_steps) {
  const int chunks = args.format.depth / kChunkDepth;
  auto* launcher = args.out.grids.columns != nullptr     ? launch_tile<Tile<1, 4>, Ending::grids>
                   : args.sketched.remainders != nullptr ? launch_tile<Tile<1, 4>, Ending::sketched_picks>
                   : chunks <= 2                         ? launch_tile<Tile<1, 2>>
                   : chunks <= 4                         ? launch_tile<Tile<1, 4>>
                   : chunks <= 8                         ? launch_tile<Tile<5, 8>>
                                                         : launch_tile<Tile<9, 12>>;
  launcher(launch, args, half_steps);
}

}  // namespace flashkmeans::kernels
