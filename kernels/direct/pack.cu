// Lays out the centroids less their centre, which every block works out for itself. Some lanes take a centroid.
#include "common/dependent_launch.cuh"
#include "common/quads.cuh"
#include "direct/centre.cuh"
#include "ptx/stored.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kMostThreads = 320;
constexpr int kBlocksAtOnce = 2;

FK_PORTABLE int lanes_of_a_centroid(const DirectWorkspace& space) { return lanes_for(space.padded_dims() / 8); }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr double kLargestHalfSquare = 0x1p90;
/// The tensor cores align an operand as if it were at least this large.
template <class T>
constexpr float kSmallestAligned = std::is_same_v<T, Half> ? kSmallestNormal : 0x1p-80F;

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

/// The whole warp calls it together. `centre` is null if it is zero.
template <class T>
__device__ __forceinline__ void pack_centroid(const DirectAssignment& work, const DirectWorkspace& space,
                                              const uint4* centre, int32_t own_k) {
  const RowBlock& centroids = work.centroids;
  const bool is_present = own_k < centroids.longest;
  const int32_t k = min(own_k, centroids.longest - 1);
  const auto problem = static_cast<int32_t>(blockIdx.y);
  const int32_t index = problem * centroids.longest + k;
  const int width = lanes_of_a_centroid(space);
  const int lane = lane_number() & (width - 1);
  const int pieces = is_present ? space.padded_dims() / 8 : 0;
  const Place place(space, k);

  double square = 0;
  double along_centre = 0;
  float folded = 0;
  uint32_t differs = k == 0 ? 1 : 0;
#pragma unroll 1
  for (int piece = lane; piece < pieces; piece += width) {
    Piece<T> values[2];
    with_word(alignment_of(centroids), [&]<class Word>(Word) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        values[i] =
            Piece<T>::template load<Word>(centroids.row<T>(problem, index - min(i, k)), 8 * piece, centroids.dims);
    });
    const auto middle = centre != nullptr ? bits_as<Piece<T>>(centre[piece]) : Piece<T>{};
    Piece<T> shifted;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      differs |= values[0].words[i] ^ values[1].words[i];
      shifted.words[i] = ptx::subtract_pairs<T>(values[0].words[i], middle.words[i]);
      place.operands(4 * piece + i) = shifted.words[i] ^ 0x80008000U;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) square = fma(to_double(shifted[i]), to_double(shifted[i]), square);
    if (centre != nullptr) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        along_centre = fma(to_double(middle[i]), to_double(shifted[i]), along_centre);
        folded = fmaf(fabsf(to_float(middle[i])), fabsf(to_float(shifted[i])) + kSmallestAligned<T>, folded);
      }
    }
  }
  if (work.wide_centroids != nullptr && is_present) {
    const T* stored = centroids.row<T>(problem, index);
    double* wide = work.wide_centroids + int64_t{index} * centroids.dims;
#pragma unroll 8
    for (int dim = lane; dim < centroids.dims; dim += width) wide[dim] = to_double(T{__ldg(&stored[dim].bits)});
  }
  const double half_square = lane_sum(square, width) / 2;
  StoredSize size = {static_cast<float>(half_square), centre != nullptr ? lane_sum(folded, width) : 0};
  auto bias = static_cast<float>(half_square + (centre != nullptr ? lane_sum(along_centre, width) : 0));
  const bool repeats = __ballot_sync(kWholeWarp, differs != 0) >> (lane_number() - lane) << (kWarp - width) == 0;
  __syncwarp();
  // A run of equal centroids, such as a codebook's unused end, would be measured whole for each of its rows.
  if (repeats || !(half_square < kLargestHalfSquare)) {
#pragma unroll 1
    for (int slice = lane; slice < pieces; slice += width) place.clear_slice(slice);
    size = {half_square < INFINITY ? 0 : NAN, 0};
    bias = kExcludedScore;
  }
  if (!is_present || lane != 0) return;
  place.bias() = bias;
  space.sizes[index] = size;
  if (work.counts != nullptr) work.counts[index] = 0;
}
#endif

template <class T>
__global__ __launch_bounds__(kMostThreads,
                             kBlocksAtOnce) void pack_stored_kernel(const __grid_constant__ DirectAssignment work,
                                                                    const __grid_constant__ DirectWorkspace space) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ uint4 memory[];
  const int32_t clusters = work.centroids.longest;
  const auto problem = static_cast<int32_t>(blockIdx.y);
  const auto thread = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const auto threads = static_cast<int>(gridDim.x * blockDim.x);
  const int width = lanes_of_a_centroid(space);
  const CentreFinder<T> finder(memory, space.padded_dims());
  ptx::take_turn();
  pad(space, clusters);
  const uint4* centre = finder.find(work.centroids);
#pragma unroll 1
  for (int piece = thread; centre != nullptr && piece < space.padded_dims() / 8; piece += threads)
    reinterpret_cast<uint4*>(space.centre(problem))[piece] = centre[piece];
#pragma unroll 1
  for (int at = thread; at - lane_number() < clusters * width; at += threads)
    pack_centroid<T>(work, space, centre, at / width);

  if (work.counts == nullptr) return;
  if (thread < WideSum::kLimbs) space.inertia[problem].limbs[thread] = 0;
  if (thread == 0 && problem == 0) *space.gave_up = 0;
#endif
}

}  // namespace

void pack_stored(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  const int lanes = work.centroids.longest * lanes_of_a_centroid(space);
  // One wave at most, so that few blocks work out the same centre; but a problem needs a block of its own.
  const int share = kBlocksAtOnce * launch.multiprocessors * kMostThreads / work.rows.problems;
  const int threads = lesser(greater(round_up(lesser(lanes, share), kWarp), WideSum::kLimbs), kMostThreads);
  const int blocks = greater(1, lesser(ceil_div(lanes, threads), share / threads));
  launch_dependent(launch, work.rows.type == DType::f16 ? pack_stored_kernel<Half> : pack_stored_kernel<BFloat16>,
                   {dim3(blocks, work.rows.problems), threads, kCentreFinderBytes * space.padded_dims()}, work, space);
}

}  // namespace flashkmeans::kernels
