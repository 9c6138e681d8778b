// Rounds each problem's inertia, so that little has to reach the host. A warp takes one.
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "direct/direct.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kLowest = -1074;  // The exponent of the first limb.

__global__ __launch_bounds__(kWarp) void round_inertia_kernel(const DirectWorkspace space, double* inertia) {
  __shared__ int64_t limbs[WideSum::kLimbs];
  ptx::take_turn();
  const bool gave_up = *space.gave_up != 0;
  int first = WideSum::kLimbs - 1;
  int last = 0;
#pragma unroll
  for (int turn = 0; turn < WideSum::kLimbs / kWarp; ++turn) {
    const int limb = turn * kWarp + static_cast<int>(threadIdx.x);
    limbs[limb] = space.inertia[blockIdx.x].limbs[limb];
    if (limbs[limb] == 0) continue;
    first = min(first, limb);
    last = limb;
  }
  first = -warp_max(-first);
  last = max(first, warp_max(last));
  __syncwarp();
  if (threadIdx.x != 0) return;
  const FixedPoint used = {kLowest + first * WideSum::kWidth, WideSum::kWidth, last - first + 1};
  inertia[blockIdx.x] = gave_up ? NAN : round_exact(used, limbs + first, 1);
}

}  // namespace

void round_inertia(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  launch_dependent(launch, round_inertia_kernel, {dim3(work.rows.problems), kWarp}, space, work.inertia);
}

}  // namespace flashkmeans::kernels
