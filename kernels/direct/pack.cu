// Lays out centroids as they are stored. A warp takes one.
#include "assign/bound.hpp"
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "direct/direct.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kInFlight = 4;
constexpr double kLargestBias = 0x1p90;

__device__ __forceinline__ uint32_t& operands(const DirectWorkspace& space, int32_t k, int pair) {
  const int slab = space.slabs > 1 ? 2 * pair / kDirectSlab : 0;
  std::byte* tile = space.tile(static_cast<int32_t>(blockIdx.y), k / kGroupCentroids * space.slabs + slab);
  return *reinterpret_cast<uint32_t*>(tile + space.format.offset(k % kGroupCentroids, pair - slab * kDirectSlab / 2));
}

__device__ __forceinline__ void leave_out(const DirectWorkspace& space, int32_t k, float bias) {
  for (auto pair = static_cast<int>(threadIdx.x % kWarp); pair < space.slabs * space.format.depth / 2; pair += kWarp)
    operands(space, k, pair) = 0;
  space.bias(static_cast<int32_t>(blockIdx.y), k) = bias;
}

template <class T>
__device__ __forceinline__ void pack_place(const DirectAssignment& work, const DirectWorkspace& space, int32_t k) {
  const RowBlock& centroids = work.centroids;
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  const auto problem = static_cast<int32_t>(blockIdx.y);
  const int32_t index = problem * centroids.longest + k;
  const int stored_pairs = centroids.dims / 2;
  const int pairs = space.slabs * space.format.depth / 2;
  const auto* own = reinterpret_cast<const uint32_t*>(centroids.row<T>(problem, index));
  const auto* previous = reinterpret_cast<const uint32_t*>(centroids.row<T>(problem, k > 0 ? index - 1 : index));

  double square = 0;
  bool repeats = k > 0;
  for (int first = lane; first < pairs; first += kInFlight * kWarp) {
    uint32_t words[kInFlight];
#pragma unroll
    for (int i = 0, pair = first; i < kInFlight; ++i, pair += kWarp) {
      words[i] = pair < stored_pairs ? own[pair] : 0;
      repeats &= words[i] == (pair < stored_pairs ? previous[pair] : 0);
    }
#pragma unroll
    for (int i = 0, pair = first; i < kInFlight; ++i, pair += kWarp) {
      if (pair < pairs) operands(space, k, pair) = words[i] ^ 0x80008000U;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const double value = to_double(T{static_cast<uint16_t>(words[i] >> 16 * half)});
        square = fma(value, value, square);
        if (pair < stored_pairs && work.wide_centroids != nullptr)
          work.wide_centroids[int64_t{index} * centroids.dims + 2 * pair + half] = value;
      }
    }
  }
  const double bias = lane_sum(square) / 2;
  // A run of equal centroids, such as a codebook's unused end, would be measured whole for each of its rows.
  if (__all_sync(kWholeWarp, repeats) || !(bias < kLargestBias))
    return leave_out(space, k, bias < INFINITY ? kExcludedScore : NAN);
  space.bias(problem, k) = static_cast<float>(bias);
}

template <class T>
__global__ __launch_bounds__(kThreads) void pack_stored_kernel(const __grid_constant__ DirectAssignment work,
                                                               const __grid_constant__ DirectWorkspace space) {
  ptx::take_turn();
  const int32_t clusters = work.centroids.longest;
  const auto k = static_cast<int32_t>(blockIdx.x * kWarps + threadIdx.x / kWarp);
  if (k < clusters) pack_place<T>(work, space, k);
  for (int32_t place = clusters + k; place < space.groups * kGroupCentroids;
       place += static_cast<int32_t>(gridDim.x) * kWarps)
    leave_out(space, place, kExcludedScore);

  if (work.counts == nullptr) return;
  if (k < clusters) work.counts[blockIdx.y * clusters + k] = 0;
  if (blockIdx.x == 0 && threadIdx.x < WideSum::kLimbs) space.inertia[blockIdx.y].limbs[threadIdx.x] = 0;
  if (k == 0 && blockIdx.y == 0) *space.gave_up = 0;
}

}  // namespace

void pack_stored(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  launch_dependent(launch, work.rows.type == DType::f16 ? pack_stored_kernel<Half> : pack_stored_kernel<BFloat16>,
                   {dim3(ceil_div(work.centroids.longest, kWarps), work.rows.problems), kThreads}, work, space);
}

}  // namespace flashkmeans::kernels
