// The filter of every card from sm_75 on, for rows too wide for registers.
//
// Tile: 128 rows x 256 centroids, in chunks of 32 dimensions. Each of eight warps has 32 rows and every second
//   group. The two warps that share rows unite their grids at the end.
//   sm_75 copies through registers, and so has half as many groups.
// Ring: a stage holds one chunk of the rows and of the groups. One barrier a chunk frees the stage before it. A tile's
//   biases arrive with its first chunk.
#include "assign/fragments.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/async.cuh"
#include "ptx/mma.cuh"
#include "ptx/scheduling.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 2 * kMmaRows;
constexpr int kRowPieces = kMmaRows * kChunkDepth / 8;
static_assert(kThreads == kChunkPieces, "a thread copies one piece of each group");

template <bool kHalfSteps>
struct Shared {
  static constexpr int kWarpGroups = kHalfSteps ? 1 : 2;
  static constexpr int kTileGroups = 2 * kWarpGroups;
  static constexpr int kStages = kHalfSteps ? 3 : 4;

  uint4 stages[kStages][kRowPieces + kTileGroups * kChunkPieces];
  /// They are read before the next tile's are asked for, since a tile has more chunks than there are stages.
  uint4 biases[kTileGroups * kBiasPieces];
  /// There are no registers left for these.
  const uint4* rows[kMmaRows];
  float offsets[kMmaRows];
};
static_assert(sizeof(Shared<false>) <= 99 * 1024, "the shared memory of sm_86, sm_89 and sm_120");
static_assert(sizeof(Shared<true>) <= 64 * 1024, "the shared memory of sm_75");

/// A row or a centroid has four pieces, in an order that spreads eight of them over all banks.
__device__ __forceinline__ unsigned swizzled(unsigned line, unsigned piece) {
  return 4 * line + (piece ^ (line / 2 % 4));
}

/// Starts to copy a chunk into the ring, if the share has it. `chunk` may run over into the next tile. The whole block
/// calls it together.
template <bool kHalfSteps>
__device__ __forceinline__ void fill(const FilterArgs& args, int32_t problem, SplitShare share, int first_group,
                                     int chunk, Shared<kHalfSteps>& shared, unsigned stage) {
  constexpr int kTileGroups = Shared<kHalfSteps>::kTileGroups;
  const unsigned thread = threadIdx.x;
  const int chunks = args.format.depth / kChunkDepth;
  if (chunk >= chunks) {
    chunk -= chunks;
    first_group += kTileGroups;
  }
  const int group_pieces = chunks * kChunkPieces + kBiasPieces;
  const int groups = lesser(share.tiles - first_group, kTileGroups);
  if (groups > 0) {
    uint32_t to = ptx::shared_address(shared.stages[stage] + swizzled(thread / 4, thread % 4));
    const uint4* from = reinterpret_cast<const uint4*>(share.first_tile(args, problem)) +
                        (first_group * group_pieces + chunk * kChunkPieces + thread);
    // Otherwise each copy works out its addresses afresh.
    ptx::pin(from);
    ptx::pin(to);
    const unsigned piece = 4 * chunk + thread % 4;
    const bool is_present = 8 * piece < static_cast<unsigned>(args.rows.dims);
#pragma unroll
    for (int i = 0; i < kRowPieces; i += kThreads)
      ptx::stage(to + 16 * i, shared.rows[thread / 4 + i / 4] + (is_present ? piece : 0), is_present);
#pragma unroll
    for (int group = 0; group < kTileGroups; ++group) {
      if (group == 0 || group < groups)
        ptx::stage(to + 16 * (kRowPieces + group * kChunkPieces), from + group * group_pieces);
    }
    if (chunk == 0 && static_cast<int>(thread) < groups * kBiasPieces) {
      ptx::stage(ptx::shared_address(shared.biases + thread),
                 from + (thread / kBiasPieces + 1) * chunks * kChunkPieces);
    }
  }
  ptx::close_staging_batch();
}

/// A warp multiplies its 32 rows by a group, or also by the next but one.
template <bool kHalfSteps, int kGroups>
__device__ __forceinline__ void multiply_chunk(float (*scores)[2][kGroupScores], const uint4* rows,
                                               const uint4* centroids) {
  const unsigned lane = threadIdx.x % kWarp;
#pragma unroll
  for (int step = 0; step < 2; ++step) {
    const uint4* own_row = rows + swizzled(lane % 16, 2 * step + lane / 16);
    const uint4* own_centroid = centroids + swizzled(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
    const uint4 pairs[2] = {ptx::load_matrices(own_row), ptx::load_matrices(own_row + 4 * 16)};
#pragma unroll
    for (int sixteen = 0; sixteen < 4 * kGroups; ++sixteen) {
      const uint4 others = ptx::load_matrices(own_centroid + 4 * 16 * (sixteen + sixteen / 4 * 4));
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        float* sums = &scores[sixteen / 4][pair][sixteen % 4 * 8];
        ptx::mma<kHalfSteps>(sums, pairs[pair], others.x, others.y);
        ptx::mma<kHalfSteps>(sums + 4, pairs[pair], others.z, others.w);
      }
    }
  }
}

/// Each of the two warps that share rows ends one of their two pairs.
__device__ __forceinline__ ScoreGrid unite_grids(const ScoreGrid (&grids)[2], int own_pair, uint4* ring) {
  static_assert(kThreads * sizeof(ScoreGrid) <= sizeof(Shared<true>));
  auto* passed = reinterpret_cast<ScoreGrid*>(ring);
  ScoreGrid own = grids[0];
  ScoreGrid other = grids[1];
  if (own_pair == 1) {
    own = grids[1];
    other = grids[0];
  }
  __syncthreads();
  passed[threadIdx.x] = other;
  __syncthreads();
  own.add(passed[threadIdx.x ^ kMmaRows]);
  __syncthreads();
  return own;
}

template <bool kHalfSteps>
__global__ __launch_bounds__(kThreads, 1) void filter_mma_wide_kernel(const __grid_constant__ FilterArgs args) {
  extern __shared__ uint4 ring[];
  using Own = Shared<ptx::takes_half_steps(kHalfSteps)>;
  constexpr int kWarpGroups = Own::kWarpGroups;
  constexpr int kStages = Own::kStages;
  auto& shared = *reinterpret_cast<Own*>(ring);
  ptx::take_turn();
  const SplitShare share(args);
  if (share.tiles == 0) return;
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  const auto half = static_cast<int>(threadIdx.x / kMmaRows);
  const int first_line = static_cast<int>(threadIdx.x % kMmaRows) - lane;
  const int chunks = args.format.depth / kChunkDepth;
  const bool is_graded = args.allowances.sizes != nullptr;
  for (RowTiles<kMmaRows> work(args); work.next();) {
    if (half == 0) {
      const int32_t row = work.row(static_cast<int>(threadIdx.x));
      shared.rows[threadIdx.x] = reinterpret_cast<const uint4*>(args.rows.row<Half>(work.problem, row));
      shared.offsets[threadIdx.x] = args.states.norms(row).half_square;
    }
    __syncthreads();
#pragma unroll 1
    for (int chunk = 0; chunk + 1 < kStages; ++chunk) fill(args, work.problem, share, 0, chunk, shared, chunk);
    const auto offset = [&](int pair, int row) { return shared.offsets[first_line + 16 * pair + 8 * row + lane / 4]; };
    ScoreGrid grids[2];
    unsigned stage = 0;
#pragma unroll 1
    for (int first_group = 0; first_group < share.tiles; first_group += Own::kTileGroups) {
      const int groups_left = share.tiles - first_group - half;
      float scores[kWarpGroups][2][kGroupScores];  // [group][pair of rows]
      ptx::wait_for_staging_but<kStages - 2>();
      __syncthreads();
      const uint4* biases = shared.biases + half * kBiasPieces;
#pragma unroll
      for (int i = 0; i < 2 * kWarpGroups; ++i) {
        start_scores(scores[i / 2][i % 2], reinterpret_cast<const float*>(biases + i / 2 * 2 * kBiasPieces),
                     {is_graded ? 0 : offset(i % 2, 0), is_graded ? 0 : offset(i % 2, 1)});
      }
#pragma unroll 1
      for (int chunk = 0; chunk < chunks; ++chunk, stage = (stage + 1) % kStages) {
        if (chunk > 0) {
          ptx::wait_for_staging_but<kStages - 2>();
          __syncthreads();
        }
        // The halves copy at different times, so that one of them keeps the tensor cores busy.
        const auto fill_ahead = [&] {
          fill(args, work.problem, share, first_group, chunk + kStages - 1, shared, (stage + kStages - 1) % kStages);
        };
        if (half == 0) fill_ahead();
        const uint4* rows = shared.stages[stage] + 4 * first_line;
        const uint4* centroids = shared.stages[stage] + kRowPieces + half * kChunkPieces;
        if (groups_left > 2 * (kWarpGroups - 1)) {
          multiply_chunk<kHalfSteps, kWarpGroups>(scores, rows, centroids);
        } else if (groups_left > 0) {
          multiply_chunk<kHalfSteps, 1>(scores, rows, centroids);
        }
        if (half == 1) fill_ahead();
      }
#pragma unroll
      for (int group = 0; group < kWarpGroups; ++group) {
        if (2 * group >= groups_left) break;
#pragma unroll
        for (int pair = 0; pair < 2; ++pair) {
          if (is_graded) add_offsets(scores[group][pair], {offset(pair, 0), offset(pair, 1)});
          grids[pair].add(scores[group][pair], first_group + half + 2 * group, args.group_mask);
        }
      }
    }
    const ScoreGrid grid = unite_grids(grids, half, ring);
    const OwnRow own = load_pair(args, work, first_line + lane / 4 + 16 * half).own;
    if (args.out.grids.columns != nullptr) {
      grid.end<Ending::grids>(args, work.problem, share.split, own);
    } else if (is_graded) {
      grid.end<Ending::graded_picks>(args, work.problem, share.split, own);
    } else {
      grid.end<Ending::picks>(args, work.problem, share.split, own);
    }
  }
}

}  // namespace

void filter_mma_wide(const Launch& launch, const FilterArgs& args, bool half_steps) {
  const bool is_roomy = !half_steps && launch.shared_bytes >= static_cast<int>(sizeof(Shared<false>));
  auto* kernel = is_roomy ? filter_mma_wide_kernel<false> : filter_mma_wide_kernel<true>;
  const int bytes = is_roomy ? sizeof(Shared<false>) : sizeof(Shared<true>);
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  launch_dependent(launch, kernel, {filter_grid(launch, args, kMmaRows, 1), kThreads, bytes}, args);
}

}  // namespace flashkmeans::kernels
