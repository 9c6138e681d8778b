// The Hopper filter for rows that fit in registers.
//
// Tile: 192 rows x 64 or 128 centroids, whole depth. One persistent block on each multiprocessor.
// Roles: three consumer warpgroups of 64 rows, so that one's epilogue hides behind the others' products. One thread
//   streams centroid tiles into a ring. Two warps fill a ring of row slots: one the numbers and norms, one the values.
// Energy: the card runs at its power limit, so tiles cross from the L2 cache as seldom as can be. Each pass over them
//   begins with those that are still in the ring, and a pair of blocks shares the reading of the others.
// Barriers: consumers let go of a row slot as soon as it is in registers, and of a centroid tile after its product.
//   A slot whose problem is negative ends the work. The streaming threads of a pair meet before each tile.
#include "assign/epilogue.cuh"
#include "assign/fragments.cuh"
#include "assign/raw_rows.cuh"
#include "assign/ring.cuh"
#include "assign/schedule.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/cluster.cuh"
#include "ptx/scheduling.cuh"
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
  bool paired = false;

  /// The tiles that a pass leaves in the ring, with which the next begins.
  [[nodiscard]] __device__ int kept_of(int tiles) const { return tiles >= tile_stages ? tile_stages : 0; }
};

template <int kTileCentroids, int kTileDepth, Ending kTileEnding, bool kTileRaw = false>
struct Tile {
  static constexpr bool kRaw = kTileRaw;
  static constexpr Ending kEnding = kTileEnding;
  static constexpr int kCentroids = kTileCentroids;
  static constexpr int kSteps = kTileDepth / 16;
  static constexpr int kOperandBytes = TileFormat{kTileCentroids, kTileDepth}.operand_bytes();
  static constexpr int kBytes = TileFormat{kTileCentroids, kTileDepth}.bytes();
  static constexpr bool kMayPair = kTileCentroids == 128;
  /// Deeper rows leave the ring too few stages for consumers to hold two.
  static constexpr bool kLooksAhead = kTileDepth <= 192;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/// Where the streaming threads of a pair wait for each other. It takes two barriers, since one may be a meeting ahead.
struct Meetings {
  uint32_t barriers;
  unsigned count = 0;

  __device__ __forceinline__ void meet() {
    const uint32_t barrier = barriers + count % 2 * 8;
    ptx::barrier_arrive_in(blockIdx.x % 2 ^ 1, barrier);
    ptx::barrier_wait(barrier, static_cast<int>(count++ / 2 % 2));
  }
};

template <class Tile>
__device__ __forceinline__ void stream_tiles(const FilterArgs& args, SplitShare share, const Rings& rings,
                                             RingCursor ring, Meetings meetings, uint32_t buffers) {
  int32_t problem = -1;
  int tile = 0;
  for (RowTiles<kNarrowRows> work(args); work.next();) {
    int left = share.tiles;
    const int kept = work.problem == problem ? rings.kept_of(share.tiles) : 0;
    problem = work.problem;
#pragma unroll 1
    for (int turn = 0; turn < kept; ++turn, --left, ++tile, ring.advance()) {
      ring.wait_empty();
      ptx::barrier_arrive(ring.full());
    }
#pragma unroll 1
    for (; left > 0; --left, ++tile, ring.advance()) {
      if (tile >= share.tiles) tile -= share.tiles;
      ring.wait_empty();
      ptx::barrier_arrive_expecting(ring.full(), Tile::kBytes);
      // The second block of a pair has the rows after the first's, if there are any.
      const unsigned half = blockIdx.x % 2;
      const bool shares = Tile::kMayPair && rings.paired && (half == 1 || work.has(kNarrowRows));
      if (shares) meetings.meet();
      ptx::pin(problem);  // There are no registers to keep its address in.
      const std::byte* from = share.first_tile(args, problem) + tile * Tile::kBytes;
      const uint32_t to = buffers + ring.stage * Tile::kBytes;
      if (shares) {
        constexpr int kHalf = Tile::kBytes / 2;
        ptx::copy_bulk_to_both(to + half * kHalf, from + half * kHalf, kHalf, ring.full());
      } else {
        ptx::copy_bulk(to, from, Tile::kBytes, ring.full());
      }
    }
    tile -= rings.kept_of(share.tiles);
    if (tile < 0) tile += share.tiles;
    if (tile >= share.tiles) tile -= share.tiles;
  }
}

template <class Tile>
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
      if constexpr (!Tile::kRaw) ptx::copy_async_8(ptx::shared_address(&slot.norms[place]), &args.states.norms(row));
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

/// One pass over all `groups`, from the `first`. What a warpgroup does between two products takes about as long as the
/// other two multiply, and shared memory is slow to answer meanwhile. So it asks for the next biases early.
template <class Tile>
__device__ __forceinline__ void score_tiles(ScoreGrid& grid, const uint4 (&fragments)[Tile::kSteps],
                                            const float (&offsets)[2], RingCursor& tiles, const std::byte* buffers,
                                            int first, int groups, int group_mask) {
  constexpr int kGroups = Tile::kCentroids / kGroupCentroids;
  constexpr int kSixteens = Tile::kCentroids / 16;
  constexpr int kEarlySixteens = 2;  // With more, the tensor cores idle longer.
  const auto operands = [&] { return ptx::shared_address(buffers + tiles.stage * Tile::kBytes); };
  const auto biases = [&] {
    return reinterpret_cast<const float*>(buffers + tiles.stage * Tile::kBytes + Tile::kOperandBytes);
  };
  const auto after = [&](int group) { return group + kGroups == groups ? 0 : group + kGroups; };
  float scores[Tile::kCentroids / 2];
  const auto start = [&] {
    tiles.wait_full();
    start_scores(scores, biases(), offsets);
  };
  const auto finish = [&](int group) {
    ptx::multiply_tile(scores, fragments, operands());
    tiles.release();
    tiles.advance();
    grid.add(scores, group, group_mask);
  };

  int group = first;
  start();
#pragma unroll 1
  for (; after(group) != first; group = after(group)) {
    if constexpr (Tile::kLooksAhead) {
      ptx::start_product(scores, fragments, operands());
      const RingCursor current = tiles;
      tiles.advance();
      tiles.wait_full();
      float4 next[kSixteens];
#pragma unroll
      for (int j = 0; j < kEarlySixteens; ++j) next[j] = own_biases(biases(), j);
      ptx::wait_for_product(scores);
      current.release();
#pragma unroll
      for (int j = kEarlySixteens; j < kSixteens; ++j) next[j] = own_biases(biases(), j);
      grid.add(scores, group, group_mask);
#pragma unroll
      for (int j = 0; j < kSixteens; ++j) start_sixteen(&scores[8 * j], next[j], offsets);
    } else {
      finish(group);
      start();
    }
  }
  finish(group);
}

template <class Tile>
__device__ __forceinline__ void score_rows(const FilterArgs& args, const RawRows& raw, SplitShare share,
                                           RingCursor tiles, const std::byte* buffers, RingCursor rows,
                                           const std::byte* slots, const Rings& rings) {
  constexpr int kGroups = Tile::kCentroids / kGroupCentroids;
  const int groups = share.tiles * kGroups;
  const int kept = rings.kept_of(share.tiles) * kGroups;
  for (int first = 0;; rows.advance(), first += first < kept ? groups - kept : -kept) {
    rows.wait_full();
    const auto& slot = *reinterpret_cast<const SlotHeader*>(slots + rows.stage * rings.slot_bytes);
    const int32_t problem = slot.problem;
    if (problem < 0) return;
    const int own_place = first_place() + 8 * static_cast<int>(threadIdx.x % 2);
    OwnRow own = {slot.rows[own_place], slot.norms[own_place]};
    float offsets[2] = {slot.norms[first_place()].half_square, slot.norms[first_place() + 8].half_square};
    uint4 fragments[Tile::kSteps];
    load_fragments(fragments, slot, args.rows.dims);
    rows.release();
    if constexpr (Tile::kRaw) {
      args.rows.type == DType::f16 ? prepare_fragments<Half>(args, raw, problem, fragments, own, offsets)
                                   : prepare_fragments<BFloat16>(args, raw, problem, fragments, own, offsets);
    }

    ScoreGrid grid;
    score_tiles<Tile>(grid, fragments, offsets, tiles, buffers, first, groups, args.group_mask);
    grid.end<Tile::kEnding>(args, problem, share.split, own);
  }
}
#endif

template <class Tile>
__global__ __launch_bounds__(kThreads, 1) void filter_narrow_kernel(const __grid_constant__ FilterArgs args,
                                                                    const Rings rings, const RawRows raw) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte buffers[];
  __shared__ RingBarriers tile_ring;
  __shared__ RingBarriers row_ring;
  __shared__ RingBarriers meetings;
  if (rings.paired) meetings.init(1, 1);
  tile_ring.init(1, kConsumers);
  row_ring.init(2 * kWarp + 1, kConsumers);
  __syncthreads();
  if (rings.paired) ptx::sync_cluster();
  ptx::take_turn();
  const SplitShare share(args);
  if (share.tiles == 0) return;

  const RingCursor tiles(tile_ring, rings.tile_stages);
  const RingCursor rows(row_ring, rings.row_stages);
  std::byte* slots = buffers + rings.tile_stages * Tile::kBytes;
  if (threadIdx.x >= kConsumers) {
    ptx::give_up_registers<32>();
    if (threadIdx.x == kConsumers)
      stream_tiles<Tile>(args, share, rings, tiles, {ptx::shared_address(&meetings)}, ptx::shared_address(buffers));
    const unsigned role = (threadIdx.x - kConsumers) / kWarp;
    if (role == 1) stage_headers<Tile>(args, rows, slots, rings.slot_bytes);
    if (role == 2) stage_values(args, rows, ptx::shared_address(slots), rings.slot_bytes);
  } else {
    ptx::claim_registers<160>();
    score_rows<Tile>(args, raw, share, tiles, buffers, rows, slots, rings);
  }
#endif
}

/// Few tiles of centroids make the kernel wait for memory, so it stages more rows; many, and it stages more tiles.
Rings choose_rings(const FilterArgs& args) {
  const int slot_bytes = static_cast<int>(sizeof(SlotHeader)) + kNarrowRows * 2 * args.rows.dims;
  const int tile_bytes = args.format.bytes();
  const int kept_for_tiles = (args.split_tiles > 4 ? 4 : args.split_tiles > 2 ? 3 : 2) * tile_bytes;
  const int row_stages = lesser(kMostStages, greater(1, (kRingBytes - kept_for_tiles) / slot_bytes));
  return {lesser(kMostStages, (kRingBytes - row_stages * slot_bytes) / tile_bytes), row_stages, slot_bytes};
}

/// Only a long ring hides the wait for the other block, and only a long kernel reaches the power limit.
bool pairs_blocks(const FilterArgs& args, const Rings& rings, dim3 blocks) {
  constexpr int32_t kManyRows = 1 << 18;
  return args.rows.problems == 1 && blocks.x % 2 == 0 && args.rows.rows >= kManyRows && rings.tile_stages >= 4 &&
         args.split_tiles > rings.tile_stages;
}

template <class Tile>
void launch_tile(const Launch& launch, const FilterArgs& args, const RawRows& raw = {}) {
  const dim3 blocks = filter_grid(launch, args, kNarrowRows, 1);
  Rings rings = choose_rings(args);
  rings.paired = Tile::kMayPair && pairs_blocks(args, rings, blocks);
  const int shared = rings.tile_stages * Tile::kBytes + rings.row_stages * rings.slot_bytes;
  allow_shared_memory(launch, filter_narrow_kernel<Tile>, kRingBytes);
  launch_dependent(launch, filter_narrow_kernel<Tile>, {blocks, kThreads, shared, rings.paired ? 2U : 1U}, args, rings,
                   raw);
}

template <int kCentroids, int kDepth = 16>
void launch_depth(const Launch& launch, const FilterArgs& args, const RawRows* raw) {
  if constexpr (kDepth < (kCentroids == 64 ? kNarrowDepth : kNarrowDepthOfLargeTiles)) {
    if (args.format.depth > kDepth) return launch_depth<kCentroids, round_up(kDepth + 1, 32)>(launch, args, raw);
  }
  if constexpr (kDepth >= kLeastRawDepth) {
    if (raw != nullptr) return launch_tile<Tile<kCentroids, kDepth, Ending::picks, true>>(launch, args, *raw);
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
  if (args.sketched.remainders != nullptr)
    return launch_tile<Tile<128, kSketchColumns, Ending::sketched_picks>>(launch, args);
  (args.format.centroids == 64 ? launch_depth<64> : launch_depth<128>)(launch, args, nullptr);
}

void filter_narrow_raw(const Launch& launch, const FilterArgs& args, const RawRows& raw) {
  (args.format.centroids == 64 ? launch_depth<64> : launch_depth<128>)(launch, args, &raw);
}

}  // namespace flashkmeans::kernels
