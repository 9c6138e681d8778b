// Lays out the centroids in their problem's frame, which every block works out for itself.
#include "common/dependent_launch.cuh"
#include "direct/rounded_centroids.cuh"
#include "direct/stored_centroids.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kUsualThreads = 320;
constexpr int kBlocksAtOnce = 2;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr double kLargestHalfSquare = 0x1p90;

/// Where a centroid lies in its problem's tiles.
class Place {
 public:
  __device__ __forceinline__ Place(const DirectWorkspace& space, int32_t k)
      : format_(space.format),
        first_tile_(space.tile(static_cast<int32_t>(blockIdx.y), k / format_.centroids * space.slabs)),
        index_(k % format_.centroids),
        slab_bits_(space.in_slabs ? bit_length(format_.depth / 2 - 1) : 30) {}

  [[nodiscard]] __device__ __forceinline__ uint32_t& operands(int pair) const {
    return *reinterpret_cast<uint32_t*>(first_tile_ + (pair >> slab_bits_) * format_.bytes() +
                                        format_.offset(index_, pair & ((1 << slab_bits_) - 1)));
  }
  /// A slice is 16 bytes.
  __device__ __forceinline__ void clear_slice(int slice) const {
    reinterpret_cast<uint4&>(operands(slice / 4 * 16 + slice % 4)) = {};
  }
  [[nodiscard]] __device__ __forceinline__ float& bias() const { return format_.bias(first_tile_, index_); }

 private:
  TileFormat format_;
  std::byte* first_tile_;
  int index_;
  int slab_bits_;
};

__device__ __forceinline__ void pad(const DirectWorkspace& space, int32_t clusters) {
  const auto warps = static_cast<int>(gridDim.x * blockDim.x / kWarp);
#pragma unroll 1
  for (int32_t k = clusters + lane_number(); k < space.batches * space.format.centroids; k += kWarp) {
    const Place place(space, k);
    const auto warp = static_cast<int>((blockIdx.x * blockDim.x + threadIdx.x) / kWarp);
    if (warp == 0) place.bias() = kExcludedScore;
#pragma unroll 1
    for (int slice = warp; slice < space.padded_dims() / 8; slice += warps) place.clear_slice(slice);
  }
}

/// All threads that `CentroidSums::add_up` needs call it together.
template <class Centroids>
__device__ __forceinline__ void pack_centroid(const DirectAssignment& work, const DirectWorkspace& space,
                                              const Centroids& source, int32_t own_k, int team) {
  using T = typename Centroids::Stored;
  const RowBlock& centroids = work.centroids;
  const bool is_present = own_k < centroids.longest;
  const int32_t k = min(own_k, centroids.longest - 1);
  const auto problem = static_cast<int32_t>(blockIdx.y);
  const int32_t index = problem * centroids.longest + k;
  const T* stored = centroids.row<T>(problem, index);
  const int lane = static_cast<int>(threadIdx.x) & (team - 1);
  const int pieces = is_present ? space.padded_dims() / 8 : 0;
  const Place place(space, k);

  CentroidSums sums;
#pragma unroll 1
  for (int piece = lane; piece < pieces; piece += team) {
    const uint4 own = source.operands(stored, centroids.row<T>(problem, index - min(1, k)), piece, sums);
    const uint32_t words[4] = {own.x, own.y, own.z, own.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) place.operands(4 * piece + i) = words[i] ^ 0x80008000U;
  }
  if (work.wide_centroids != nullptr && is_present) {
    using Word = std::conditional_t<sizeof(T) == 2, uint16_t, T>;
    double* wide = work.wide_centroids + int64_t{index} * centroids.dims;
#pragma unroll 8
    for (int dim = lane; dim < centroids.dims; dim += team)
      wide[dim] = to_double(T{__ldg(reinterpret_cast<const Word*>(stored) + dim)});
  }
  sums.add_up(team);
  const double half_square = sums.square / 2;
  OperandSize size = {static_cast<float>(half_square), Centroids::excess(sums)};
  auto bias = static_cast<float>(half_square + sums.along_centre);
  __syncwarp();
  // A run of equal centroids, such as a codebook's unused end, would be measured whole for each of its rows.
  if ((k > 0 && sums.differences == 0) || !(half_square < kLargestHalfSquare)) {
#pragma unroll 1
    for (int slice = lane; slice < pieces; slice += team) place.clear_slice(slice);
    size = {half_square < INFINITY ? 0 : NAN, 0};
    bias = kExcludedScore;
  }
  if (!is_present || lane != 0) return;
  place.bias() = bias;
  space.sizes[index] = size;
  if (work.counts != nullptr) work.counts[index] = 0;
}
#endif

/// `team` lanes take a centroid: a power of two, which is the whole block if it is over a warp.
template <class Centroids>
__global__ __launch_bounds__(kUsualThreads* kBlocksAtOnce,
                             1) void pack_kernel(const __grid_constant__ DirectAssignment work,
                                                 const __grid_constant__ DirectWorkspace space, const int team) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ uint4 memory[];
  const int32_t clusters = work.centroids.longest;
  const auto problem = static_cast<int32_t>(blockIdx.y);
  const auto thread = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const auto threads = static_cast<int>(gridDim.x * blockDim.x);
  Centroids source(work, space, memory);
  ptx::take_turn();
  pad(space, clusters);
  source.find_frame();
#pragma unroll 1
  for (int at = thread; at - lane_number() < clusters * team; at += threads)
    pack_centroid(work, space, source, at / team, team);

  if (work.counts == nullptr) return;
  if (thread < WideSum::kLimbs) space.inertia[problem].limbs[thread] = 0;
  if (thread == 0 && problem == 0) *space.gave_up = 0;
#endif
}

template <class Centroids>
void launch_packing(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  const int32_t clusters = work.centroids.longest;
  const int pieces = space.padded_dims() / 8;
  // One wave at most, so that few blocks work out the same frame; but a problem needs a block of its own.
  const int share = kBlocksAtOnce * launch.multiprocessors * kUsualThreads / work.rows.problems;
  // A warp would take long over one deep centroid, while most of the GPU had none.
  const bool has_wide_teams =
      pieces > 2 * kWarp && clusters * work.rows.problems <= kBlocksAtOnce * launch.multiprocessors;
  const int team = has_wide_teams ? 1 << bit_length(pieces - 1) : lanes_for(pieces);
  const int threads =
      has_wide_teams ? team
                     : lesser(greater(round_up(lesser(clusters * team, share), kWarp), WideSum::kLimbs), kUsualThreads);
  const int blocks =
      has_wide_teams ? clusters : greater(1, lesser(ceil_div(clusters * team, threads), share / threads));
  launch_dependent(launch, pack_kernel<Centroids>,
                   {dim3(blocks, work.rows.problems), threads, Centroids::kSharedBytes * space.padded_dims()}, work,
                   space, team);
}

}  // namespace

void pack_directly(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  switch (work.centroids.type) {
    case DType::f16: return launch_packing<StoredCentroids<Half>>(launch, work, space);
    case DType::bf16: return launch_packing<StoredCentroids<BFloat16>>(launch, work, space);
    case DType::f32: return launch_packing<RoundedCentroids<float>>(launch, work, space);
    default: return launch_packing<RoundedCentroids<double>>(launch, work, space);
  }
}

}  // namespace flashkmeans::kernels
