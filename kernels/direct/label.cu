// Filters, settles and measures whole rows in one visit.

#include "common/block_sum.cuh"
#include "direct/rounded_rows.cuh"
#include "direct/settle.cuh"
#include "direct/stored_rows.cuh"

namespace flashkmeans::kernels {
namespace {

/// A warp has these rounds for settling, and earns more as it goes. If they run out it gives up, provided that the host
/// will see that: such rows are far from the centre, and may need a search.
constexpr int kSpareRounds = 64;

template <class Stored, int kTileDepth, int kUsedColumns = kColumns>
struct Tile {
  using T = Stored;
  static constexpr bool kRounds = sizeof(T) == 4;
  using Rows = std::conditional_t<kRounds, RoundedRows<kTileDepth>, StoredRows<T, kTileDepth>>;
  using Minima = RowMinima<kUsedColumns>;
  static constexpr bool kHalfAGroup = kUsedColumns < kColumns;
  static constexpr int kDepth = kTileDepth;
  static constexpr int kOperandBytes = TileFormat{kGroupCentroids, kDepth}.operand_bytes();
  static constexpr int kBytes = TileFormat{kGroupCentroids, kDepth}.bytes();
  using Ring = TileRing<kBytes, true>;
  static constexpr int kWarpgroups = kHalfAGroup && kDepth == 32 ? (kRounds ? 5 : 6)
                                     : kDepth <= 128             ? 4
                                     : kDepth <= 256             ? 3
                                                                 : 2;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct Shared {
  TileStages stages;
  BlockWideSum inertia;
  LargestSize largest;
};

template <class Tile>
__device__ __forceinline__ void score(const typename Tile::Rows& rows, typename Tile::Ring& ring, int32_t rows_left,
                                      typename Tile::Minima (&minima)[2]) {
  const auto score_group = [&]<bool kFirst>(int step) {
    float scores[kGroupScores / (Tile::kHalfAGroup ? 2 : 1)];
    ring.wait();
    start_scores(scores, reinterpret_cast<const float*>(ring.current() + Tile::kOperandBytes), rows.norms.offsets);
    ptx::multiply_tile<typename Tile::Rows::Operand>(scores, rows.fragments, ptx::shared_address(ring.current()),
                                                     kGroupCentroids);
    if constexpr (!Tile::kHalfAGroup) ring.leave(step, rows_left);
#pragma unroll
    for (int r = 0; r < 2; ++r) minima[r].template add<kFirst>(scores, r, Tile::kHalfAGroup ? 0 : ring.tile_at(step));
  };
  score_group.template operator()<true>(0);
#pragma unroll 1
  for (int step = 1; !Tile::kHalfAGroup && step < ring.space.batches; ++step)
    score_group.template operator()<false>(step);
  if constexpr (!Tile::kHalfAGroup) ring.end_pass();
}

/// Brings a warpgroup's rows from `first` into the L2 cache, if they are one piece of memory.
template <class T>
__device__ __forceinline__ void prefetch_rows(const RowBlock& rows, int32_t first, int32_t end) {
  if (first >= end || rows.row_stride != rows.dims || threadIdx.x % kWarp != 0) return;
  ptx::prefetch_bulk(rows.row<T>(static_cast<int32_t>(blockIdx.y), first),
                     min(end - first, kWarpgroupRows) * rows.dims * static_cast<int>(sizeof(T)));
}
#endif

template <class Tile>
__global__ __launch_bounds__(Tile::kWarpgroups* kWarpgroupThreads,
                             1) void label_kernel(const __grid_constant__ ScoringArgs args) {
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
  auto* frame_values = reinterpret_cast<float*>(buffers + args.stages * Tile::kBytes);
  int* counts = reinterpret_cast<int*>(frame_values + (Tile::kRounds ? kFirstShift + Tile::kDepth : 0));

  if (warp % 4 == 0) prefetch_rows<T>(work.rows, begin + warp * 16, end);
  shared.stages.init(args.stages);
  shared.inertia.clear();
#pragma unroll 1
  for (int k = thread; measures && k < clusters; k += threads) counts[k] = 0;
  ptx::take_turn();
  typename Tile::Ring ring = {space, shared.stages, buffers, args.stages};
  if (thread < args.stages) ring.fill(thread, thread);
  const typename Tile::Rows::Frame frame(space, frame_values);
  const OperandSize largest = shared.largest.find(space, clusters);

  const OwnColumns<T> stored(work.rows, 0);
  int rounds_left = kSpareRounds;
#pragma unroll 1
  for (int32_t first = begin; first + warp / 4 * kWarpgroupRows < end; first += threads / 2) {
    const auto row_at = [&](int r) { return stored.of(min(first + first_place() + 8 * r, end - 1)); };
    const typename Tile::Rows rows(row_at(0), row_at(1), args, frame, largest);
    // Where rows go by quickly, those that were fetched early would leave the cache unread.
    const auto fetch_next_rows = [&](bool is_late) {
      if (warp % 4 == 0 && is_late == (space.batches <= 4))
        prefetch_rows<T>(work.rows, first + threads / 2 + warp * 16, end);
    };
    fetch_next_rows(false);
    typename Tile::Minima minima[2];
    score<Tile>(rows, ring, end - first, minima);
    fetch_next_rows(true);

    const auto rivals = find_rivals(minima, [&](float best) { return rows.norms.threshold(best, args, largest); });
    const int32_t row = first + first_place() + 8 * own_of_two();
    const bool writes = threadIdx.x % 4 < 2 && row < end;
    int32_t label = count_votes(rivals);
    unsigned open = __ballot_sync(kWholeWarp, writes && label >= int32_t{Rivals::kOneVote});
#pragma unroll 1
    for (; open != 0; open &= open - 1) {
      const int lane = __ffs(static_cast<int>(open)) - 1;
      if (!measures) rounds_left = INT_MAX;
      const uint32_t word = (lane % 2 == 0 ? rivals[0] : rivals[1]).word();
      const Rivals own_rivals(__shfl_sync(kWholeWarp, word, lane / 4 * 4 + quad_thread()));
      const int32_t found = settle_row<Tile::kDepth>(stored.of(__shfl_sync(kWholeWarp, row, lane)), own_rivals,
                                                     work.centroids, rounds_left);
      if (thread % kWarp == lane) label = found;
    }
    if (!largest.is_valid()) label = -1;
    if (writes) work.labels[row] = label;
    if (!measures) continue;

    if constexpr (Tile::kRounds) ptx::pin(first);  // Or the rows' addresses would take registers all along.
    if (rounds_left > 0) rounds_left += (Tile::kRounds ? 4 : 1) + space.batches / 8;
    if (writes && label < 0) *space.gave_up = 1;
    if (writes && label >= 0) atomicAdd(&counts[label], 1);
    const auto share = [&](int r) {
      return rows.share_of(r, row_at(r), work.centroids,
                           min(static_cast<uint32_t>(of_quad_row(label, r)), clusters - 1U));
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

template <class Tile>
void launch_tile(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  const int words = space.frame_values() + (work.counts != nullptr ? work.centroids.longest : 0);
  const bool only_streams = Tile::kDepth >= 128 && space.batches == 1 && work.counts == nullptr;
  launch_scoring(launch, label_kernel<Tile>, work, space,
                 {Tile::kWarpgroups, kMostTileStages, 4 * words, only_streams});
}

template <class T, int kDepth = 32>
void launch_depth(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  if constexpr (kDepth < most_whole_dims(sizeof(T) == 4)) {
    if (space.format.depth > kDepth)
      return launch_depth<T, DirectWorkspace::depth_for(kDepth + 1)>(launch, work, space);
  }
  // Shallow rows are read so quickly that the work on padding would show.
  if constexpr (kDepth <= 64) {
    if (work.centroids.longest <= kGroupCentroids / 2)
      return launch_tile<Tile<T, kDepth, kColumns / 2>>(launch, work, space);
  }
  launch_tile<Tile<T, kDepth>>(launch, work, space);
}

}  // namespace

void label_whole_rows(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  if (space.rounds) return launch_depth<float>(launch, work, space);
  (work.rows.type == DType::f16 ? launch_depth<Half> : launch_depth<BFloat16>)(launch, work, space);
}

}  // namespace flashkmeans::kernels
