// Every projected row against every projected centroid. Only a bit is kept of a thread's 32 scores of a tile: they are
// one cell, which is marked if any of them is under the row's limit.
//
// Hopper's tile: some warpgroups of 128 rows in registers x 128 centroids. One persistent block on each multiprocessor
//   takes 32 tiles of centroids at a time. The warpgroups multiply in turn, and one thread streams the tiles into a
//   ring.
// Other cards: each warp takes 32 rows, and reads the tiles from the cache.
#include "assign/ring.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/wgmma.cuh"
#include "search/projected_rows.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kWarpThreads = 256;
constexpr int kSegmentTiles = kWarp;

/// Scores are float32 for a projection in fp16, whose products take the limit off, and integers for codes.
template <class SweepScore, int kSweepSteps>
struct Sweep {
  using Score = SweepScore;
  static constexpr int kSteps = kSweepSteps;
  static constexpr bool kIsCoded = std::is_integral_v<Score>;
  static constexpr int kTileBytes = kSweepTile * 32 * kSteps;
  /// Short products share a stage of the ring, whose barriers would cost them much.
  static constexpr int kStageTiles = kSteps <= 2 ? 4 : kSteps <= 4 ? 2 : 1;
  static constexpr int kStageBytes = kStageTiles * kTileBytes;
  static constexpr int kStages = lesser(kMostStages, kRingBytes / kStageBytes);
  /// As many as the registers allow: short products need more of them to hide their endings behind.
  static constexpr int kWarpgroups = kSteps <= 2 ? 4 : kSteps <= 6 ? 3 : 2;
  static constexpr int kConsumers = 128 * kWarpgroups;
  static constexpr int kRegisters = kWarpgroups == 4 ? 112 : kWarpgroups == 3 ? 160 : 232;

  FK_PORTABLE static const uint4* rows(const SearchArgs& args) {
    return kIsCoded ? args.arrays.codes : args.arrays.projected;
  }
  FK_PORTABLE static const uint4* centroids(const SearchArgs& args) {
    return kIsCoded ? args.codes.centroids : args.projection.centroids;
  }
};

/// Lane i gets bit i of every lane.
__device__ __forceinline__ uint32_t transposed(uint32_t bits) {
  uint32_t low = 0xffffU;
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2, low ^= low << step) {
    const uint32_t other = __shfl_xor_sync(kWholeWarp, bits, step);
    bits = (lane_number() & step) == 0 ? (bits & low) | (other & low) << step : (bits & ~low) | (other & ~low) >> step;
  }
  return bits;
}

/// The marks of the quad's four rows in a segment of tiles.
template <class Sweep>
class SegmentMarks {
 public:
  /// The earlier marks stay until the first is added.
  __device__ __forceinline__ void load_limits(const SearchArgs& args, int32_t word) {
    if constexpr (Sweep::kIsCoded)
      limits_ = reinterpret_cast<const Quad<int32_t>*>(args.arrays.limits)[word * (kWarp / 4) + lane_number() / 4];
  }

  /// For each tile in turn. The bits of a negative float are a negative integer.
  __device__ __forceinline__ void add(int row, int32_t least) {
    marks_[row] = __funnelshift_l(least - limits_.at[row], marks_[row], 1);
  }

  /// Of two rows, as a warpgroup's product leaves them.
  __device__ __forceinline__ void add(int half, const typename Sweep::Score (&scores)[kSweepTile / 2]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const auto at = [&](int index) { return bits_as<int32_t>(scores[index / 2 * 4 + 2 * row + index % 2]); };
      int32_t least[2] = {at(0), at(1)};
#pragma unroll
      for (int index = 2; index < 32; index += 2)
        least[index / 2 % 2] = __vimin3_s32(least[index / 2 % 2], at(index), at(index + 1));
      add(2 * half + row, min(least[0], least[1]));
    }
  }

  __device__ __forceinline__ void write(const SearchArgs& args, int32_t first_tile, int tiles, int32_t word) const {
    uint32_t lanes[4];
#pragma unroll
    for (int row = 0; row < 4; ++row) lanes[row] = transposed(marks_[row]);
    if (lane_number() >= tiles) return;
    const int32_t tile = first_tile + tiles - 1 - lane_number();
#pragma unroll
    for (int thread = 0; thread < 4; ++thread) {
      uint32_t slots = 0;
#pragma unroll
      for (int row = 0; row < 4; ++row) slots |= (lanes[row] >> thread & 0x11111111U) << row;
      args.arrays.marked[(4 * tile + thread) * args.arrays.words() + word] = slots;
    }
  }

 private:
  Quad<int32_t> limits_ = {};
  uint32_t marks_[4] = {};
};

FK_PORTABLE int32_t tile_count(const SearchArgs& args) { return ceil_div(args.groups.cells, kGroupCells); }

template <class Sweep>
__global__ __launch_bounds__(kWarpThreads, Sweep::kSteps > 4 ? 1 : 2) void sweep_by_warps_kernel(
    const __grid_constant__ SearchArgs args) {
  ptx::take_turn();
  const auto word = static_cast<int32_t>((blockIdx.x * kWarpThreads + threadIdx.x) / kWarp);
  if (word * kWarp >= args.slots.count()) return;
  const int32_t first = static_cast<int32_t>(blockIdx.y) * kSegmentTiles;
  const int tiles = lesser(kSegmentTiles, tile_count(args) - first);
  const ProjectedRows<Sweep::kSteps> rows(Sweep::rows(args), word);
  SegmentMarks<Sweep> marks;
  marks.load_limits(args, word);
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    int32_t least[4] = {INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX};
#pragma unroll 2
    for (int sixteen = 0; sixteen < kSweepTile / 16; ++sixteen) {
      typename Sweep::Score scores[4][4] = {};
      rows.multiply(Sweep::centroids(args), (first + tile) * (kSweepTile / 16) + sixteen, scores);
#pragma unroll
      for (int i = 0; i < 16; ++i) least[i / 4] = min(least[i / 4], bits_as<int32_t>(scores[i / 4][i % 4]));
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) marks.add(row, least[row]);
  }
  marks.write(args, first, tiles, word);
}

template <class Sweep>
__global__ __launch_bounds__(Sweep::kConsumers + 128,
                             1) void sweep_by_warpgroups_kernel(const __grid_constant__ SearchArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int kConsumers = Sweep::kConsumers;
  extern __shared__ __align__(128) std::byte buffers[];
  __shared__ RingBarriers barriers;
  barriers.init(1, kConsumers / kWarp);
  __syncthreads();
  ptx::take_turn();
  // The shuffles show the compiler that a warp stays together. It then counts in the uniform registers, and leaves the
  // integer units to the scores.
  const int warp = __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x) / kWarp, 0);
  const int32_t words = __shfl_sync(kWholeWarp, ceil_div(args.slots.count(), kWarp), 0);
  const int32_t row_tiles = ceil_div(words, kConsumers / kWarp);
  const int32_t items = row_tiles * ceil_div(tile_count(args), kSegmentTiles);
  RingCursor ring(barriers, Sweep::kStages);
  const auto stage = [&] { return ptx::shared_address(buffers) + ring.stage * Sweep::kStageBytes; };
  // All blocks are at about the same segment, which so stays in the L2 cache.
  const auto over_items = [&](auto visit) {
    for (auto item = static_cast<int32_t>(blockIdx.x); item < items; item += static_cast<int32_t>(gridDim.x)) {
      const int32_t first = item / row_tiles * kSegmentTiles;
      visit(item % row_tiles, first, lesser(kSegmentTiles, tile_count(args) - first));
    }
  };
  if (warp >= kConsumers / kWarp) {
    ptx::give_up_registers<32>();
    if (threadIdx.x != kConsumers) return;
    over_items([&](int32_t /*row_tile*/, int32_t first, int tiles) {
      const auto* from = reinterpret_cast<const std::byte*>(Sweep::centroids(args));
#pragma unroll 1
      for (int tile = 0; tile < tiles; tile += Sweep::kStageTiles, ring.advance()) {
        const int bytes = lesser(Sweep::kStageTiles, tiles - tile) * Sweep::kTileBytes;
        ring.wait_empty();
        ptx::barrier_arrive_expecting(ring.full(), bytes);
        ptx::copy_bulk(stage(), from + int64_t{first + tile} * Sweep::kTileBytes, bytes, ring.full());
      }
    });
  } else {
    ptx::claim_registers<Sweep::kRegisters>();
    typename Sweep::Score scores[kSweepTile / 2] = {};
    SegmentMarks<Sweep> marks;
    struct {
      int32_t first, tiles, word;
    } done = {0, 0, words};
    const auto write_marks = [&] {
      if (done.word < words) marks.write(args, done.first, done.tiles, done.word);
    };
    over_items([&](int32_t row_tile, int32_t first, int tiles) {
      const int32_t word = row_tile * (kConsumers / kWarp) + warp;
      const ProjectedRows<Sweep::kSteps> rows(Sweep::rows(args), lesser(word, words - 1));
      marks.load_limits(args, lesser(word, words - 1));
      write_marks();  // While the rows are on their way.
      done = {first, tiles, word};
#pragma unroll 1
      for (int left = tiles; left > 0; left -= Sweep::kStageTiles, ring.advance()) {
        ring.wait_full();
#pragma unroll
        for (int tile = 0; tile < Sweep::kStageTiles; ++tile) {
          if (tile >= left) break;
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            ptx::multiply_tile<false>(scores, rows.fragments[half],
                                      {stage() + tile * Sweep::kTileBytes, kSweepTile, 8});
            marks.add(half, scores);
          }
        }
        if (lane_number() == 0) ring.release();
      }
    });
    write_marks();
  }
#endif
}

template <class Sweep>
void launch_sweep(const Launch& launch, const SearchArgs& args) {
  if (!args.for_wgmma) {
    const dim3 blocks(ceil_div(args.slots.most, kWarpThreads), ceil_div(tile_count(args), kSegmentTiles));
    return launch_dependent(launch, sweep_by_warps_kernel<Sweep>, {blocks, kWarpThreads}, args);
  }
  constexpr int kShared = Sweep::kStages * Sweep::kStageBytes;
  cudaFuncSetAttribute(sweep_by_warpgroups_kernel<Sweep>, cudaFuncAttributeMaxDynamicSharedMemorySize, kShared);
  launch_dependent(launch, sweep_by_warpgroups_kernel<Sweep>,
                   {dim3(launch.multiprocessors), Sweep::kConsumers + 128, kShared}, args);
}

}  // namespace

void sweep_projections(const Launch& launch, const SearchArgs& args) {
  with_steps<1, 2>(args.projection.depth / 16,
                   [&]<class Steps>(Steps) { launch_sweep<Sweep<float, Steps::value>>(launch, args); });
}

void sweep_codes(const Launch& launch, const SearchArgs& args) {
  with_steps<2, 3, 4, 6, 8>(args.codes.columns.depth / 32,
                            [&]<class Steps>(Steps) { launch_sweep<Sweep<int32_t, Steps::value>>(launch, args); });
}

}  // namespace flashkmeans::kernels
