// Packs all centroids, or the movers. A warp takes one.
#include "common/dependent_launch.cuh"
#include "prepare/pack.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

__global__ __launch_bounds__(kThreads) void pack_kernel(const __grid_constant__ PackArgs args) {
  __shared__ CentroidExtremes extremes;
  ptx::take_turn();
  const int problem_blocks = args.problem_tiles * args.format.centroids / kWarps;
  const int32_t problem = static_cast<int32_t>(blockIdx.x) / problem_blocks;
  const int32_t place =
      static_cast<int32_t>(blockIdx.x) % problem_blocks * kWarps + static_cast<int32_t>(threadIdx.x) / kWarp;
  const int32_t count = args.plan != nullptr ? args.plan->movers : args.clusters;
  if (is_passed_over(args.status, problem) || (args.plan != nullptr && place >= round_up(count, args.format.centroids)))
    return;
  if (threadIdx.x == 0) extremes = {};
  __syncthreads();
  pack_centroid(args, problem, place, count, extremes);
  __syncthreads();
  if (threadIdx.x == 0 && args.plan == nullptr &&
      arrives_last(args.frames.reductions[problem], extremes, problem_blocks))
    close_reduction(args.frames, problem);
}

}  // namespace

void pack_centroids(const Launch& launch, const PackArgs& args) {
  if (args.twin_table != nullptr)
    cudaMemsetAsync(args.twin_table, 0xff, sizeof(kFreeSlot) * args.problems * args.twin_slots, launch.stream);
  const int64_t blocks = int64_t{args.problems} * args.problem_tiles * args.format.centroids / kWarps;
  launch_dependent(launch, pack_kernel, {dim3(blocks), kThreads}, args);
}

}  // namespace flashkmeans::kernels
