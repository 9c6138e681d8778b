// The Hopper filter for rows that fit in registers.
//
// Tile: 192 rows x 64 or 128 centroids, whole depth. One persistent block on each multiprocessor.
// Roles: three consumer warpgroups of 64 rows, so that one's epilogue hides behind the others' products. One thread
//   streams centroid tiles into a ring. Two warps fill a ring of row slots: one the numbers and norms, one the values.
// Barriers: consumers let go of a row slot as soon as it is in registers, and of a centroid tile after its product.
//   A slot whose problem is negative ends the work.
#include "assign/epilogue.cuh"
#include "assign/fragments.cuh"
#include "assign/ring.cuh"
#include "assign/schedule.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/wgmma.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kConsumers = 2 * kNarrowRows;
constexpr int kThreads = kConsumers + 128;

/// Followed by the rows themselves, densely.
struct alignas(128) SlotHeader {
  PackedNorms norms[kNarrowRows];
  int32_t rows[kNarrowRows];
  int32_t problem;
};

struct Rings {
  int tile_stages;
  int row_stages;
  int slot_bytes;
};

template <int kTileCentroids, int kTileDepth, Ending kTileEnding>
struct Tile {
  static constexpr Ending kEnding = kTileEnding;
  static constexpr int kCentroids = kTileCentroids;
  static constexpr int kSteps = kTileDepth / 16;
  static constexpr int kOperandBytes = TileFormat{kTileCentroids, kTileDepth}.operand_bytes();
  static constexpr int kBytes = TileFormat{kTileCentroids, kTileDepth}.bytes();
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class Tile>
__device__ void stream_tiles(const FilterArgs& args, SplitShare share, RingCursor ring, uint32_t buffers) {
  for (RowTiles<kNarrowRows> work(args); work.next();) {
    const std::byte* from = share.first_tile(args, work.problem);
    for (int tile = 0; tile < share.tiles; ++tile, from += Tile::kBytes, ring.advance()) {
      ring.wait_empty();
      ptx::barrier_arrive_expecting(ring.full(), Tile::kBytes);
      ptx::copy_bulk(buffers + ring.stage * Tile::kBytes, from, Tile::kBytes, ring.full());
    }
  }
}

__device__ __forceinline__ void stage_headers(const FilterArgs& args, RingCursor ring, std::byte* slots,
                                              int slot_bytes) {
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  RowTiles<kNarrowRows> work(args);
  for (bool more = true; more; ring.advance()) {
    more = work.next();
    auto& slot = *reinterpret_cast<SlotHeader*>(slots + ring.stage * slot_bytes);
    ring.wait_empty();
#pragma unroll 1
    for (int place = lane; more && place < kNarrowRows; place += kWarp) {
      const int32_t row = work.row(place);
      slot.rows[place] = work.has(place) ? row : -1;
      ptx::copy_async_8(ptx::shared_address(&slot.norms[place]), &args.states.norms(row));
    }
    ptx::barrier_arrive_after_copies(ring.full());
    if (lane == 0) slot.problem = more ? work.problem : -1;
    ptx::barrier_arrive(ring.full());
    if (lane == 0 && !more) ptx::barrier_arrive(ring.full());  // In place of the warp that stages values.
  }
  ptx::wait_for_copies();
}

__device__ __forceinline__ void stage_values(const FilterArgs& args, RingCursor ring, uint32_t slots, int slot_bytes) {
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const int row_bytes = 2 * args.rows.dims;
  for (RowTiles<kNarrowRows> work(args); work.next(); ring.advance()) {
    const int count = lesser(kNarrowRows, work.end - work.first);
    const bool dense = !work.is_listed() && args.rows.row_stride == args.rows.dims;
    ring.wait_empty();
    if (lane == 0) ptx::barrier_arrive_expecting(ring.full(), count * row_bytes);
    __syncwarp();
#pragma unroll 1
    for (int place = lane; place < (dense ? 1 : count); place += kWarp) {
      ptx::copy_bulk(slots + ring.stage * slot_bytes + sizeof(SlotHeader) + place * row_bytes,
                     args.rows.row<Half>(work.problem, work.row(place)), dense ? count * row_bytes : row_bytes,
                     ring.full());
    }
  }
}

template <int kSteps>
__device__ __forceinline__ void load_fragments(uint4 (&fragments)[kSteps], const SlotHeader& slot, int dims) {
  const int thread = static_cast<int>(threadIdx.x) % 4;
  const Half* first = reinterpret_cast<const Half*>(&slot + 1) + first_place() * dims;
  const Half* second = first + 8 * dims;
  if constexpr (kSteps == 1) {
    const auto load = [&](const Half* row) {
      return 4 * thread < dims ? reinterpret_cast<const uint2*>(row)[thread] : uint2{};
    };
    const uint2 a = load(first);
    const uint2 b = load(second);
    fragments[0] = {a.x, b.x, a.y, b.y};
  } else {
#pragma unroll
    for (int step = 0; step < kSteps; step += 2) {
      const int piece = 2 * step + thread;
      const bool present = step + 2 < kSteps || 8 * piece < dims;
      const auto load = [&](const Half* row) { return present ? reinterpret_cast<const uint4*>(row)[piece] : uint4{}; };
      to_fragments(load(first), load(second), &fragments[step]);
    }
  }
}

template <class Tile>
__device__ __forceinline__ void score_rows(const FilterArgs& args, SplitShare share, RingCursor tiles,
                                           const std::byte* buffers, RingCursor rows, const std::byte* slots,
                                           int slot_bytes) {
  for (;; rows.advance()) {
    rows.wait_full();
    const auto& slot = *reinterpret_cast<const SlotHeader*>(slots + rows.stage * slot_bytes);
    const int32_t problem = slot.problem;
    if (problem < 0) return;
    const int own_place = first_place() + 8 * static_cast<int>(threadIdx.x % 2);
    const OwnRow own = {slot.rows[own_place], slot.norms[own_place]};
    const float offsets[2] = {slot.norms[first_place()].half_square, slot.norms[first_place() + 8].half_square};
    uint4 fragments[Tile::kSteps];
    load_fragments(fragments, slot, args.rows.dims);
    rows.release();

    ScoreGrid grid;
    constexpr int kGroups = Tile::kCentroids / kGroupCentroids;
#pragma unroll 1
    for (int group = 0; group < share.tiles * kGroups; group += kGroups, tiles.advance()) {
      const std::byte* tile = buffers + tiles.stage * Tile::kBytes;
      float scores[Tile::kCentroids / 2];
      tiles.wait_full();
      start_scores(scores, reinterpret_cast<const float*>(tile + Tile::kOperandBytes), offsets);
      ptx::multiply_tile(scores, fragments, ptx::shared_address(tile));
      tiles.release();
      grid.add(scores, group, args.group_mask);
    }
    grid.end<Tile::kEnding>(args, problem, share.split, own);
  }
}
#endif

template <class Tile>
__global__ __launch_bounds__(kThreads, 1) void filter_narrow_kernel(const __grid_constant__ FilterArgs args,
                                                                    const Rings rings) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte buffers[];
  __shared__ RingBarriers tile_ring;
  __shared__ RingBarriers row_ring;
  tile_ring.init(1, kConsumers);
  row_ring.init(2 * kWarp + 1, kConsumers);
  __syncthreads();
  ptx::take_turn();
  const SplitShare share(args);
  if (share.tiles == 0) return;

  const RingCursor tiles(tile_ring, rings.tile_stages);
  const RingCursor rows(row_ring, rings.row_stages);
  std::byte* slots = buffers + rings.tile_stages * Tile::kBytes;
  if (threadIdx.x >= kConsumers) {
    ptx::give_up_registers<32>();
    if (threadIdx.x == kConsumers) stream_tiles<Tile>(args, share, tiles, ptx::shared_address(buffers));
    const unsigned role = (threadIdx.x - kConsumers) / kWarp;
    if (role == 1) stage_headers(args, rows, slots, rings.slot_bytes);
    if (role == 2) stage_values(args, rows, ptx::shared_address(slots), rings.slot_bytes);
  } else {
    ptx::claim_registers<160>();
    score_rows<Tile>(args, share, tiles, buffers, rows, slots, rings.slot_bytes);
  }
#endif
}

/// Few tiles of centroids make the kernel wait for memory, so it stages more rows; many, and it stages more tiles.
Rings choose_rings(const FilterArgs& args) {
  const int slot_bytes = static_cast<int>(sizeof(SlotHeader)) + kNarrowRows * 2 * args.rows.dims;
  const int tile_bytes = args.format.bytes();
  const int kept_for_tiles = (args.split_tiles > 4 ? 4 : 2) * tile_bytes;
  const int row_stages = lesser(kMostStages, greater(1, (kRingBytes - kept_for_tiles) / slot_bytes));
  return {lesser(kMostStages, (kRingBytes - row_stages * slot_bytes) / tile_bytes), row_stages, slot_bytes};
}

template <class Tile>
void launch_tile(const Launch& launch, const FilterArgs& args) {
  const Rings rings = choose_rings(args);
  const int shared = rings.tile_stages * Tile::kBytes + rings.row_stages * rings.slot_bytes;
  cudaFuncSetAttribute(filter_narrow_kernel<Tile>, cudaFuncAttributeMaxDynamicSharedMemorySize, kRingBytes);
  launch_dependent(launch, filter_narrow_kernel<Tile>, {filter_grid(launch, args, kNarrowRows, 1), kThreads, shared},
                   args, rings);
}

template <int kCentroids, int kDepth = 16>
void launch_depth(const Launch& launch, const FilterArgs& args) {
  if constexpr (kDepth < (kCentroids == 64 ? kNarrowDepth : kNarrowDepthOfLargeTiles)) {
    if (args.format.depth > kDepth) return launch_depth<kCentroids, round_up(kDepth + 1, 32)>(launch, args);
  }
  if (args.out.grids.columns != nullptr) return launch_tile<Tile<kCentroids, kDepth, Ending::grids>>(launch, args);
  launch_tile<Tile<kCentroids, kDepth, Ending::picks>>(launch, args);
}

}  // namespace

bool has_hopper_kernels() {
  // Compiled for anything but sm_90a, the kernel is empty.
  cudaFuncAttributes attributes = {};
  return cudaFuncGetAttributes(&attributes, filter_narrow_kernel<Tile<64, kNarrowDepth, Ending::picks>>) ==
             cudaSuccess &&
         attributes.sharedSizeBytes > 0;
}

void filter_narrow(const Launch& launch, const FilterArgs& args) {
  (args.format.centroids == 64 ? launch_depth<64> : launch_depth<128>)(launch, args);
}

}  // namespace flashkmeans::kernels
