// Scores rows a slab at a time against a batch of up to four groups. The next slab is on its way to registers while
// the tensor cores take this one. Ties are left to another kernel, since measuring them here would hold up the ring.

#include <utility>

#include "direct/rounded_slabs.cuh"
#include "direct/stored_slabs.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kStages = 4;

template <class T, int kBatchGroups, int kSlabDepth>
struct Tile {
  using Slabs = std::conditional_t<sizeof(T) == 2, StoredSlabs<T, kSlabDepth>, RoundedSlabs<kSlabDepth>>;
  static constexpr int kGroups = kBatchGroups;
  static constexpr bool kOneBatch = kGroups <= 2;
  static constexpr int kDepth = kSlabDepth;
  static constexpr bool kIsDeep = kDepth * sizeof(T) > 128;
  static constexpr int kOperandBytes = TileFormat{kGroups * kGroupCentroids, kDepth}.operand_bytes();
  static constexpr int kBytes = TileFormat{kGroups * kGroupCentroids, kDepth}.bytes();
  static constexpr int kWarpgroups = kOneBatch ? (kIsDeep ? 5 : 6) - kGroups : 2;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/// Ends a run: the sums of those before it wait in `memory`, and after the last they join the scores.
template <int kCount>
__device__ __forceinline__ void end_run(float (&scores)[kCount], float4* memory, bool is_first, bool is_last) {
  unsigned thread = threadIdx.x;
  ptx::pin(thread);  // Or its address would take a register all along.
  float4* own = memory + thread / kWarp * (kCount / 4 * kWarp) + thread % kWarp;
#pragma unroll
  for (int i = 0; i < kCount; i += 4, own += kWarp) {
    if (i % 16 == 0 && i > 0) ptx::end_block(static_cast<int>(blockDim.x), i);
    float4 sums = is_first ? float4{} : *own;
    sums = {sums.x + scores[i], sums.y + scores[i + 1], sums.z + scores[i + 2], sums.w + scores[i + 3]};
    if (!is_last) *own = std::exchange(sums, {});
    scores[i] = sums.x;
    scores[i + 1] = sums.y;
    scores[i + 2] = sums.z;
    scores[i + 3] = sums.w;
  }
}
#endif

template <class Tile>
__global__ __launch_bounds__(Tile::kWarpgroups* kWarpgroupThreads,
                             1) void score_slabs_kernel(const __grid_constant__ ScoringArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte buffers[];
  __shared__ TileStages stages;
  __shared__ LargestSize sizes;
  const DirectAssignment& work = args.work;
  const DirectWorkspace& space = args.space;
  const int warp = __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x) / kWarp, 0);  // Uniform to the compiler.
  const auto rows_at_once = static_cast<int32_t>(blockDim.x / 2);
  const auto problem = static_cast<int32_t>(blockIdx.y);
  const int32_t begin = problem * work.rows.longest + static_cast<int32_t>(blockIdx.x) * args.grid.span_rows;
  const int32_t end = min(begin + args.grid.span_rows, (problem + 1) * work.rows.longest);
  const int batches = Tile::kOneBatch ? 1 : space.batches;
  auto* runs = reinterpret_cast<float4*>(buffers + args.stages * Tile::kBytes);
  auto* frame_values =
      reinterpret_cast<float*>(runs + (space.in_runs ? blockDim.x * Tile::kGroups * kGroupScores / 4 : 0));

  stages.init(args.stages);
  // Memory would idle while the centroids are packed.
  if (const int32_t row = begin + static_cast<int32_t>(threadIdx.x / 2);
      Tile::kGroups == 1 && threadIdx.x % 2 == 0 && row < end)
    prefetch_row(work.rows.row<typename Tile::Slabs::Stored>(problem, row), min(work.rows.dims, 2 * Tile::kDepth));
  ptx::take_turn();
  TileRing<Tile::kBytes, false> ring = {space, stages, buffers, args.stages};
  if (static_cast<int>(threadIdx.x) < args.stages)
    ring.fill(static_cast<int>(threadIdx.x), static_cast<int>(threadIdx.x));
  typename Tile::Slabs coming(args, end);
  coming.load(begin, 0);
  const typename Tile::Slabs::Frame frame(space, frame_values);
  const bool is_centred = sizes.find(space, work.centroids.longest).is_centred();

#pragma unroll 1
  for (int32_t first = begin; first + warp / 4 * kWarpgroupRows < end; first += rows_at_once) {
    RowMinima<kColumns> minima[2];
    for (auto& own : minima) own.clear();
    typename Tile::Slabs::Norms norms = {};
#pragma unroll 1
    for (int batch = 0; batch < batches; ++batch) {
      const int32_t next_first = batch + 1 < batches ? first : first + rows_at_once;
      float scores[Tile::kGroups * kGroupScores];
      ring.wait();
      start_scores(scores, reinterpret_cast<const float*>(ring.current() + Tile::kOperandBytes), {-0.0F, -0.0F});
#pragma unroll 1
      for (int slab = 0; slab < space.slabs; ++slab) {
        const int first_dim = slab * Tile::kDepth;
        uint4 fragments[Tile::kDepth / 16];
        coming.move_to(fragments, frame, first_dim, batch == 0, norms);
        const bool is_last = slab + 1 == space.slabs;
        coming.load(is_last ? next_first : first, is_last ? 0 : first_dim + Tile::kDepth);
        ring.wait();
        ptx::start_product<typename Tile::Slabs::Operand>(scores, fragments, ptx::shared_address(ring.current()));
        if (batch == 0) coming.add_squares(fragments, first_dim, is_centred, norms);
        ptx::wait_for_product(scores);
        ring.leave(batch * space.slabs + slab, end - first);
        if (Tile::kOneBatch && Tile::kIsDeep && space.in_runs &&
            (is_last || (first_dim + Tile::kDepth) % kRunDims == 0))
          end_run(scores, runs, first_dim < kRunDims, is_last);
      }
      if (batch == 0) norms.finish();
      add_offsets(scores, norms.offsets);
#pragma unroll
      for (int i = 0; i < 2 * Tile::kGroups; ++i)
        minima[i % 2].template add<false>(&scores[i / 2 * kGroupScores], i % 2, batch * Tile::kGroups + i / 2);
    }

    const OperandSize largest = sizes.found();  // Keeping it would take registers that the loop needs.
    const auto rivals = find_rivals(minima, [&](float best) { return norms.threshold(best, args, largest); });
    const int32_t vote = count_votes(rivals);
    const bool is_invalid = !largest.is_valid() || isnan(own_of_two() == 0 ? norms.offsets[0] : norms.offsets[1]);
    const int32_t label = is_invalid ? -1 : vote < int32_t{Rivals::kOneVote} ? vote : kTied;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int32_t row = first + first_place() + 8 * r;
      if (row < end && own_of_two() == r) work.labels[row] = label;
      if (of_quad_row(label, r) == kTied && row < end) space.rivals[4U * row + threadIdx.x % 4] = rivals[r].word();
    }
  }
#endif
}

template <class Tile>
void launch_tile(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  const int floats =
      (space.in_runs ? Tile::kWarpgroups * kWarpgroupRows * space.format.centroids : 0) + space.frame_values();
  launch_scoring(launch, score_slabs_kernel<Tile>, work, space, {Tile::kWarpgroups, kStages, 4 * floats});
}

template <class T>
void launch_format(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  constexpr int kDeep = sizeof(T) == 2 ? 128 : 64;
  const bool is_deep = space.format.depth == kDeep;
  switch (space.format.centroids / kGroupCentroids) {
    case 1: return (is_deep ? launch_tile<Tile<T, 1, kDeep>> : launch_tile<Tile<T, 1, 64>>)(launch, work, space);
    case 2: return (is_deep ? launch_tile<Tile<T, 2, kDeep>> : launch_tile<Tile<T, 2, 64>>)(launch, work, space);
    case 3: return launch_tile<Tile<T, 3, 64>>(launch, work, space);
    default: return launch_tile<Tile<T, 4, 64>>(launch, work, space);
  }
}

}  // namespace

void score_slabs(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  if (space.rounds) return launch_format<float>(launch, work, space);
  (work.rows.type == DType::f16 ? launch_format<Half> : launch_format<BFloat16>)(launch, work, space);
}

}  // namespace flashkmeans::kernels
