// The filter for every card from sm_75 on.
//
// Tile: 128 rows x 64 centroids, 32 dimensions at a time. Each of four warps has 32 rows.
// Centroids pass through two shared buffers, `kStageChunks` * 32 dimensions at a time, with one barrier for each.
// Rows that are no deeper than that stay in registers; others come from the cache again for every tile.
#include "assign/fragments.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/async.cuh"
#include "ptx/mma.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = kMmaRows;
constexpr int kBlocksAtOnce = 2;
constexpr int kStageChunks = 4;
constexpr int kChunkPieces = kGroupCentroids * 4;
constexpr int kBiasPieces = kGroupCentroids / 4;

struct Chunk {
  uint4 fragments[2][2];  // [pair of rows][step]
};

template <bool kHalfSteps>
__device__ __forceinline__ void multiply_chunk(float (&scores)[2][kGroupScores], const Chunk& rows, const uint4* tile) {
#pragma unroll
  for (int part = 0; part < kGroupCentroids / 8; ++part) {
    const uint4 centroids = tile[part * kWarp];
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      ptx::mma<kHalfSteps>(&scores[pair][4 * part], rows.fragments[pair][0], centroids.x, centroids.y);
      ptx::mma<kHalfSteps>(&scores[pair][4 * part], rows.fragments[pair][1], centroids.z, centroids.w);
    }
  }
}

struct Stage {
  uint4 operands[kStageChunks * kChunkPieces];
  uint4 biases[kBiasPieces];

  /// The whole block calls it together.
  __device__ __forceinline__ void fill(const std::byte* tile, int first_chunk, int chunks) {
    const uint4* pieces = reinterpret_cast<const uint4*>(tile) + threadIdx.x;
#pragma unroll
    for (int i = 0; i < kStageChunks * kChunkPieces; i += kThreads) {
      if (first_chunk + i / kChunkPieces < chunks)
        ptx::stage(&operands[i + threadIdx.x], pieces + first_chunk * kChunkPieces + i);
    }
    if (threadIdx.x < kBiasPieces) ptx::stage(&biases[threadIdx.x], pieces + chunks * kChunkPieces);
  }
};

template <bool kHalfSteps, bool kKeepsRows, Ending kEnding>
__global__ __launch_bounds__(kThreads, kBlocksAtOnce) void filter_mma_kernel(const __grid_constant__ FilterArgs args) {
  __shared__ Stage stages[2];
  ptx::take_turn();
  const SplitShare share(args);
  if (share.tiles == 0) return;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const int place = static_cast<int>(threadIdx.x) - lane + lane / 4;
  const int chunks = args.format.depth / 32;
  int turn = 0;
  for (RowTiles<kMmaRows> work(args); work.next();) {
    const std::byte* tile = share.first_tile(args, work.problem);
    stages[turn].fill(tile, 0, chunks);
    const PairOfRows pairs[2] = {load_pair(args, work, place), load_pair(args, work, place + 16)};
    const auto load_chunk = [&](int chunk) {
      const int piece = 4 * chunk + lane % 4;
      const auto load = [&](int32_t row) {
        const auto* pieces = reinterpret_cast<const uint4*>(args.rows.row<Half>(work.problem, row));
        return 8 * piece < args.rows.dims ? __ldg(pieces + piece) : uint4{};
      };
      Chunk loaded;
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        to_fragments(load(pairs[pair].rows[0]), load(pairs[pair].rows[1]), loaded.fragments[pair]);
      }
      return loaded;
    };
    Chunk kept[kKeepsRows ? kStageChunks : 1];
#pragma unroll
    for (int chunk = 0; chunk < (kKeepsRows ? kStageChunks : 1); ++chunk) kept[chunk] = load_chunk(chunk);

    ScoreGrid grids[2];
#pragma unroll 1
    for (int group = 0; group < share.tiles; ++group, tile += args.format.bytes()) {
      float scores[2][kGroupScores];
      int first = 0;
#pragma unroll 1
      do {
        const Stage& stage = stages[turn];
        const int after = !kKeepsRows && first + kStageChunks < chunks ? first + kStageChunks : 0;
        turn ^= 1;
        ptx::wait_for_staging();
        __syncthreads();
        if (after > 0 || group + 1 < share.tiles)
          stages[turn].fill(after > 0 ? tile : tile + args.format.bytes(), after, chunks);
        if (first == 0) {
#pragma unroll
          for (int pair = 0; pair < 2; ++pair)
            start_scores(scores[pair], reinterpret_cast<const float*>(stage.biases), pairs[pair].offsets);
        }
        if constexpr (kKeepsRows) {
#pragma unroll
          for (int i = 0; i < kStageChunks; ++i) {
            if (i < chunks) multiply_chunk<kHalfSteps>(scores, kept[i], stage.operands + i * kChunkPieces + lane);
          }
        } else {
#pragma unroll 1
          for (int chunk = first; chunk < lesser(first + kStageChunks, chunks); ++chunk) {
            const Chunk current = kept[0];
            kept[0] = load_chunk(chunk + 1 < chunks ? chunk + 1 : 0);
            multiply_chunk<kHalfSteps>(scores, current, stage.operands + (chunk - first) * kChunkPieces + lane);
          }
        }
        first = after;
      } while (first > 0);
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) grids[pair].add(scores[pair], group, args.group_mask);
    }
    grids[0].end<kEnding>(args, work.problem, share.split, pairs[0].own);
    grids[1].end<kEnding>(args, work.problem, share.split, pairs[1].own);
  }
}

template <Ending kEnding>
auto* kernel_for(bool half_steps, bool keeps_rows) {
  return half_steps   ? filter_mma_kernel<true, false, kEnding>
         : keeps_rows ? filter_mma_kernel<false, true, kEnding>
                      : filter_mma_kernel<false, false, kEnding>;
}

}  // namespace

void filter_mma(const Launch& launch, const FilterArgs& args, bool half_steps) {
  const bool keeps_rows = args.format.depth <= 32 * kStageChunks;
  auto* kernel = args.out.grids.columns != nullptr ? kernel_for<Ending::grids>(half_steps, keeps_rows)
                                                   : kernel_for<Ending::picks>(half_steps, keeps_rows);
  launch_dependent(launch, kernel, {filter_grid(launch, args, kMmaRows, kBlocksAtOnce), kThreads}, args);
}

}  // namespace flashkmeans::kernels
