// Scores rows a slab at a time against a batch of up to four groups. The next slab is on its way to registers while
// the tensor cores take this one. Ties are left to another kernel, since measuring them here would hold up the ring.

#include "direct/piece.cuh"
#include "direct/scoring.cuh"
#include "direct/stored_rows.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kStages = 4;

template <class Stored, int kBatchGroups, int kSlabDepth>
struct Tile {
  using T = Stored;
  static constexpr int kGroups = kBatchGroups;
  static constexpr bool kOneBatch = kGroups <= 2;
  static constexpr int kDepth = kSlabDepth;
  static constexpr int kOperandBytes = TileFormat{kGroups * kGroupCentroids, kDepth}.operand_bytes();
  static constexpr int kBytes = TileFormat{kGroups * kGroupCentroids, kDepth}.bytes();
  static constexpr int kWarpgroups = kOneBatch ? (kDepth == 64 ? 6 : 5) - kGroups : 2;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/// A slab of the thread's two rows.
template <class T, int kDepth>
class Slab {
 public:
  __device__ __forceinline__ Slab(const RowBlock& rows, int alignment, int32_t end)
      : stored_(rows, 0), dims_(rows.dims), alignment_(alignment), last_row_(end - 1) {}

  /// The block is at the rows from `first`.
  __device__ __forceinline__ void load(int32_t first, int first_dim) {
    with_word(alignment_, [&]<class Word>(Word) {
      const int dims_left = dims_ - first_dim - static_cast<int>(threadIdx.x % 4 * 8);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const T* from = row(first, r) + first_dim;
#pragma unroll
        for (int chunk = 0; chunk < kDepth / kLanes; ++chunk) {
          // So many single values in flight would not fit in the registers.
          if (sizeof(Word) == 2 && r == 1 && chunk % 2 == 0) ptx::end_block(dims_, chunk);
          pieces_[r][chunk] = bits_as<uint4>(Piece<T>::template load<Word>(from, chunk * kLanes, dims_left));
        }
      }
    });
  }

  __device__ __forceinline__ void move_to(uint4 (&fragments)[kDepth / 16]) const {
#pragma unroll
    for (int chunk = 0; chunk < kDepth / kLanes; ++chunk)
      to_fragments(pieces_[0][chunk], pieces_[1][chunk], &fragments[2 * chunk]);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ const T* row(int32_t first, int r) const {
    return reinterpret_cast<const T*>(stored_.of(min(first + first_place() + 8 * r, last_row_)));
  }

  OwnColumns<T> stored_;
  int dims_;
  int alignment_;
  int32_t last_row_;
  uint4 pieces_[2][kDepth / kLanes];
};

/// Adds the thread's share of its two rows' squares. The tensor cores have no time to spare for that.
template <class T, bool kCentred, int kSteps>
__device__ __forceinline__ void add_squares(const uint4 (&fragments)[kSteps], const uint16_t* centre,
                                            float (&sums)[2]) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const uint4 own = kCentred ? centred<T>(fragments[step], centre, step) : fragments[step];
    const uint32_t words[4] = {own.x, own.y, own.z, own.w};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float value = to_float(T{static_cast<uint16_t>(words[i % 4] >> i / 4 * 16)});
      sums[i % 2] = fmaf(value, value, sums[i % 2]);
    }
  }
}
#endif

template <class Tile>
__global__ __launch_bounds__(Tile::kWarpgroups* kWarpgroupThreads,
                             1) void score_slabs_kernel(const __grid_constant__ ScoringArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using T = typename Tile::T;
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

  stages.init(args.stages);
  ptx::take_turn();
  TileRing<Tile::kBytes, false> ring = {space, stages, buffers, args.stages};
  if (static_cast<int>(threadIdx.x) < args.stages)
    ring.fill(static_cast<int>(threadIdx.x), static_cast<int>(threadIdx.x));
  Slab<T, Tile::kDepth> coming(work.rows, alignment_of(work.rows), end);
  coming.load(begin, 0);
  const bool is_centred = sizes.find(space, work.centroids.longest).is_centred();

#pragma unroll 1
  for (int32_t first = begin; first + warp / 4 * kWarpgroupRows < end; first += rows_at_once) {
    RowMinima<kColumns> minima[2];
    for (auto& own : minima) own.clear();
    float offsets[2] = {};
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
        coming.move_to(fragments);
        const bool is_last = slab + 1 == space.slabs;
        coming.load(is_last ? next_first : first, is_last ? 0 : first_dim + Tile::kDepth);
        ring.wait();
        ptx::start_product<T>(scores, fragments, ptx::shared_address(ring.current()));
        if (batch == 0) {
          is_centred ? add_squares<T, true>(fragments, space.centre(problem) + first_dim, offsets)
                     : add_squares<T, false>(fragments, nullptr, offsets);
        }
        ptx::wait_for_product(scores);
        ring.leave(batch * space.slabs + slab, end - first);
      }
      if (batch == 0) {
        for (float& offset : offsets) offset = kOffsetShare * lane_sum(offset, 4);
      }
      add_offsets(scores, offsets);
#pragma unroll
      for (int i = 0; i < 2 * Tile::kGroups; ++i)
        minima[i % 2].template add<false>(&scores[i / 2 * kGroupScores], i % 2, batch * Tile::kGroups + i / 2);
    }

    const StoredSize largest = sizes.found();  // Keeping it would take registers that the loop needs.
    const Rivals rivals[2] = {{minima[0], offsets[0], largest, args.margin},
                              {minima[1], offsets[1], largest, args.margin}};
    const int32_t vote = count_votes(rivals);
    const bool is_invalid = !largest.is_valid() || isnan(own_of_two() == 0 ? offsets[0] : offsets[1]);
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
  launch_scoring(launch, score_slabs_kernel<Tile>, work, space, {Tile::kWarpgroups, kStages});
}

template <class T>
void launch_format(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  const bool is_deep = space.format.depth == 128;
  switch (space.format.centroids / kGroupCentroids) {
    case 1: return (is_deep ? launch_tile<Tile<T, 1, 128>> : launch_tile<Tile<T, 1, 64>>)(launch, work, space);
    case 2: return (is_deep ? launch_tile<Tile<T, 2, 128>> : launch_tile<Tile<T, 2, 64>>)(launch, work, space);
    case 3: return launch_tile<Tile<T, 3, 64>>(launch, work, space);
    default: return launch_tile<Tile<T, 4, 64>>(launch, work, space);
  }
}

}  // namespace

void score_slabs(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  (work.rows.type == DType::f16 ? launch_format<Half> : launch_format<BFloat16>)(launch, work, space);
}

}  // namespace flashkmeans::kernels
