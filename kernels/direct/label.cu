// Filters, settles and measures rows while they are in registers.
//
// A block takes a span of one problem's rows, and each of its warpgroups 64 of them at a time, at its own pace.

#include "assign/ring.cuh"
#include "common/block_sum.cuh"
#include "common/dependent_launch.cuh"
#include "common/quads.cuh"
#include "direct/settle.cuh"
#include "direct/tile_ring.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kWarpgroupThreads = 128;
/// A warp has these rounds for settling, and earns more as it goes. If they run out it gives up, provided that the host
/// will see that: such rows are far from the origin, and need a frame.
constexpr int kSpareRounds = 64;

struct LabelArgs {
  DirectAssignment work;
  DirectWorkspace space;
  DirectMargin margin;
  SpanGrid grid;
  int stages;
};

template <class Stored, int kTileDepth, bool kTileInSlabs = false, int kUsedColumns = kColumns>
struct Tile {
  using T = Stored;
  using Rows = StoredRows<T, kTileDepth, kTileInSlabs>;
  using Minima = RowMinima<kUsedColumns>;
  static constexpr bool kHalfAGroup = kUsedColumns < kColumns;
  static constexpr int kDepth = kTileDepth;
  static constexpr bool kInSlabs = kTileInSlabs;
  static constexpr int kOperandBytes = TileFormat{kGroupCentroids, kDepth}.operand_bytes();
  static constexpr int kBytes = TileFormat{kGroupCentroids, kDepth}.bytes();
  using Ring = TileRing<kBytes, !kInSlabs>;
  static constexpr int kWarpgroups = kHalfAGroup && kDepth == 32 ? 6 : kDepth <= 128 ? 4 : kDepth <= 256 ? 3 : 2;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct Shared {
  TileStages stages;
  BlockWideSum inertia;
  int largest_biases[kWarp];
};

/// NaN if a centroid is invalid: as an integer, that is larger than all. The whole block calls it together.
__device__ __forceinline__ float find_largest_bias(const DirectWorkspace& space, int32_t clusters, Shared& shared) {
  int largest = 0;
#pragma unroll 2
  for (auto k = static_cast<int>(threadIdx.x); k < clusters; k += static_cast<int>(blockDim.x)) {
    const float bias = space.bias(static_cast<int32_t>(blockIdx.y), k);
    largest = max(largest, bias != kExcludedScore ? __float_as_int(fabsf(bias)) : 0);
  }
  shared.largest_biases[threadIdx.x / kWarp] = warp_max(largest);
  __syncthreads();
  return __int_as_float(warp_max(shared.largest_biases[threadIdx.x % kWarp % (blockDim.x / kWarp)]));
}

/// Rows in slabs get their offsets last, since those are not known sooner.
template <class Tile>
__device__ __forceinline__ void score(typename Tile::Rows& rows, typename Tile::Ring& ring, int32_t rows_left,
                                      typename Tile::Minima (&minima)[2], float (&offsets)[2]) {
  const int slabs = Tile::kInSlabs ? ring.space.slabs : 1;
  if constexpr (!Tile::kInSlabs) {
    rows.load(0);
    rows.add_half_squares(offsets);
  }
  const auto score_group = [&]<bool kFirst>(int step) {
    float scores[kGroupScores] = {};
    ring.wait();
    const auto* biases = reinterpret_cast<const float*>(ring.current() + Tile::kOperandBytes);
#pragma unroll
    for (int j = 0; j < (Tile::kHalfAGroup ? 2 : 4); ++j)
      start_sixteen(&scores[8 * j], own_biases(biases, j),
                    {Tile::kInSlabs ? 0 : offsets[0], Tile::kInSlabs ? 0 : offsets[1]});
#pragma unroll 1
    for (int slab = 0; slab < slabs; ++slab) {
      if constexpr (Tile::kInSlabs) {
        rows.load(slab * Tile::kDepth);
        if (kFirst) rows.add_half_squares(offsets);
        if (slab > 0) ring.wait();
      }
      ptx::multiply_tile_of<typename Tile::T>(scores, rows.fragments, ptx::shared_address(ring.current()));
      if constexpr (!Tile::kHalfAGroup) ring.leave(step * slabs + slab, rows_left);
    }
    if constexpr (Tile::kInSlabs) add_offsets(scores, offsets);
#pragma unroll
    for (int r = 0; r < 2; ++r) minima[r].template add<kFirst>(scores, r, Tile::kHalfAGroup ? 0 : ring.tile_at(step));
  };
  score_group.template operator()<true>(0);
#pragma unroll 1
  for (int step = 1; !Tile::kHalfAGroup && step < ring.space.groups; ++step)
    score_group.template operator()<false>(step);
  if constexpr (!Tile::kHalfAGroup) ring.end_pass();
}

/// Brings a warpgroup's rows from `first` into the L2 cache, if they are one piece of memory.
template <class T>
__device__ __forceinline__ void prefetch_rows(const RowBlock& rows, int32_t first, int32_t end) {
  if (first >= end || rows.row_stride != rows.dims || threadIdx.x % kWarp != 0) return;
  ptx::prefetch_bulk(rows.row<T>(static_cast<int32_t>(blockIdx.y), first),
                     min(end - first, kWarpgroupRows) * rows.dims * 2);
}
#endif

template <class Tile>
__global__ __launch_bounds__(Tile::kWarpgroups* kWarpgroupThreads,
                             1) void label_stored_kernel(const __grid_constant__ LabelArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using T = typename Tile::T;
  extern __shared__ __align__(128) std::byte buffers[];
  __shared__ Shared shared;
  const DirectAssignment& work = args.work;
  const DirectWorkspace& space = args.space;
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = __shfl_sync(kWholeWarp, thread / kWarp, 0);  // So that the compiler knows it to be uniform.
  const auto threads = static_cast<int>(blockDim.x);
  const auto problem = static_cast<int32_t>(blockIdx.y);
  const int32_t clusters = work.centroids.longest;
  const int32_t begin = problem * work.rows.longest + static_cast<int32_t>(blockIdx.x) * args.grid.span_rows;
  const int32_t end = min(begin + args.grid.span_rows, (problem + 1) * work.rows.longest);
  const bool measures = work.counts != nullptr;
  int* counts = reinterpret_cast<int*>(buffers + args.stages * Tile::kBytes);

  if (!Tile::kInSlabs && warp % 4 == 0) prefetch_rows<T>(work.rows, begin + warp * 16, end);
  shared.stages.init(args.stages);
  shared.inertia.clear();
#pragma unroll 1
  for (int k = thread; measures && k < clusters; k += threads) counts[k] = 0;
  ptx::take_turn();
  typename Tile::Ring ring = {space, shared.stages, buffers, args.stages};
  if (thread < args.stages) ring.fill(thread, thread);
  const float largest_bias = find_largest_bias(space, clusters, shared);

  const OwnColumns<T> stored(work.rows, 0);
  int rounds_left = kSpareRounds;
#pragma unroll 1
  for (int32_t first = begin; first + warp / 4 * kWarpgroupRows < end; first += threads / 2) {
    if (!Tile::kInSlabs && warp % 4 == 0) prefetch_rows<T>(work.rows, first + threads / 2 + warp * 16, end);
    const auto row_at = [&](int r) { return stored.of(min(first + first_place() + 8 * r, end - 1)); };
    typename Tile::Rows rows;
    rows.rows[0] = row_at(0);
    rows.rows[1] = row_at(1);
    rows.dims = work.rows.dims;
    typename Tile::Minima minima[2];
    float offsets[2] = {};
    score<Tile>(rows, ring, end - first, minima, offsets);

    const Rivals rivals[2] = {{minima[0], offsets[0], largest_bias, args.margin},
                              {minima[1], offsets[1], largest_bias, args.margin}};
    const uint32_t votes = lane_sum(rivals[0].vote() | rivals[1].vote() << 16, 4) - Rivals::kOneVote * 0x10001;
    const bool second = thread % 2 != 0;
    const int32_t row = first + first_place() + (second ? 8 : 0);
    const bool writes = threadIdx.x % 4 < 2 && row < end;
    auto label = static_cast<int32_t>(second ? votes >> 16 : votes & 0xffff);
    unsigned open = __ballot_sync(kWholeWarp, writes && label >= int32_t{Rivals::kOneVote});
#pragma unroll 1
    for (; open != 0; open &= open - 1) {
      const int lane = __ffs(static_cast<int>(open)) - 1;
      if (!measures) rounds_left = INT_MAX;
      const Rivals own_rivals = lane % 2 == 0 ? rivals[0] : rivals[1];
      const int32_t found = settle_stored<T, Tile::kDepth>(stored.of(__shfl_sync(kWholeWarp, row, lane)),
                                                           own_rivals.of_quad_with(lane), work.centroids, rounds_left);
      if (thread % kWarp == lane) label = found;
    }
    if (isnan(largest_bias)) label = -1;
    if (writes) work.labels[row] = label;
    if (!measures) continue;

    if (rounds_left > 0) rounds_left += 1 + space.groups / 8;
    if (writes && label < 0) *space.gave_up = 1;
    if (writes && label >= 0) atomicAdd(&counts[label], 1);
    const OwnColumns<T> centroids(work.centroids, problem * clusters);
    const auto share = [&](int r) {
      return rows.share_of(r, centroids.of(min(static_cast<uint32_t>(of_quad_row(label, r)), clusters - 1U)));
    };
    const double distance = quad_total({share(0), share(1)});
    if (writes && work.distances != nullptr) work.distances[row] = distance;
    shared.inertia.add(writes ? distance : 0, &space.inertia[problem]);
  }

  if (!measures) return;
  __syncthreads();
  shared.inertia.add_into(space.inertia[problem]);
#pragma unroll 1
  for (int k = thread; k < clusters; k += threads) {
    if (counts[k] != 0) add_to(&work.counts[problem * clusters + k], counts[k]);
  }
#endif
}

/// The spans that end soonest, if `at_once` blocks run together and starting one costs as much as two turns.
SpanGrid choose_spans(const RowBlock& rows, int at_once, int warpgroups) {
  constexpr int kMostWaves = 8;
  const int32_t turns = ceil_div(rows.longest, kWarpgroupRows);
  SpanGrid best = {};
  int64_t least = INT64_MAX;
  for (int waves = 1; waves <= kMostWaves; ++waves) {
    const int32_t each = ceil_div(turns, greater(1, waves * at_once / rows.problems));
    const int32_t spans = ceil_div(turns, each);
    const int64_t cost = int64_t{ceil_div(spans * rows.problems, at_once)} * (each + 2 * warpgroups);
    if (cost >= least) continue;
    least = cost;
    best = {each * kWarpgroupRows, spans};
  }
  return best;
}

template <class Tile>
void launch_tile(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space, float accumulation) {
  constexpr int kSharedBytes = kRingBytes - 1024;
  const int counts = work.counts != nullptr ? work.centroids.longest * static_cast<int>(sizeof(int)) : 0;
  const int stages = lesser(lesser(space.tile_count(), kMostTileStages), (kSharedBytes - counts) / Tile::kBytes);
  const int shared = stages * Tile::kBytes + counts;
  // Of many short problems, one block starts while others work.
  const bool has_small_blocks =
      work.rows.problems > launch.multiprocessors && shared * Tile::kWarpgroups < kSharedBytes / 2;
  const int warpgroups = has_small_blocks ? 1 : Tile::kWarpgroups;
  const SpanGrid grid = choose_spans(work.rows, launch.multiprocessors * (Tile::kWarpgroups / warpgroups), warpgroups);
  const int threads = lesser(warpgroups, grid.span_rows / kWarpgroupRows) * kWarpgroupThreads;
  allow_shared_memory(launch, label_stored_kernel<Tile>, kSharedBytes);
  launch_dependent(launch, label_stored_kernel<Tile>,
                   {dim3(grid.spans_per_problem, work.rows.problems), threads, shared},
                   {work, space, {work.rows.type, accumulation}, grid, stages});
}

template <class T, int kDepth = 32>
void launch_depth(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space,
                  float accumulation) {
  if (space.slabs > 1) return launch_tile<Tile<T, kDirectSlab, true>>(launch, work, space, accumulation);
  if constexpr (kDepth < kMostDirectDepth) {
    if (space.format.depth > kDepth)
      return launch_depth<T, DirectWorkspace::depth_for(kDepth + 1)>(launch, work, space, accumulation);
  }
  // Shallow rows are read so quickly that the work on padding would show.
  if constexpr (kDepth <= 64) {
    if (work.centroids.longest <= kGroupCentroids / 2)
      return launch_tile<Tile<T, kDepth, false, kColumns / 2>>(launch, work, space, accumulation);
  }
  launch_tile<Tile<T, kDepth>>(launch, work, space, accumulation);
}

}  // namespace

void label_stored(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space,
                  float accumulation) {
  (work.rows.type == DType::f16 ? launch_depth<Half> : launch_depth<BFloat16>)(launch, work, space, accumulation);
}

}  // namespace flashkmeans::kernels
