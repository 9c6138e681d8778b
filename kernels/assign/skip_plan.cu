// Decides whether an assignment skips rows, and which centroids moved so far that every row is scored against them.
#include <cub/block/block_scan.cuh>

#include "assign/assign.hpp"
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kPlanThreads = 1024;
constexpr int kSampledRows = 2 * kPlanThreads;
constexpr int kBinShift = 19;  // A bin is a float's exponent and four bits of its fraction.
constexpr int kBins = 1 << (31 - kBinShift);
constexpr int kBinsEach = kBins / kPlanThreads;
/// What a row's steps cost, in centroids that could be scored in the same time.
constexpr float kScreeningCost = 65;
constexpr float kReadingCost = 100;  // For the movers, or for a scan.
constexpr float kMeasuringCost = 500;
constexpr float kWorthwhileCost = 0.92F;

/// Values in bin b are at most the float whose bits are b << kBinShift.
__device__ __forceinline__ int bin_of(float value) {
  return value > 0 ? lesser(kBins - 1, ceil_div(__float_as_int(value), 1 << kBinShift)) : 0;
}

/// One word counts two kinds of sampled rows.
constexpr int kScannedRow = 1;
constexpr int kMeasuredRow = 1 << 16;

/// Summed up to a bin, `counts` says what becomes of the rows if the rest drift by that much.
__device__ __forceinline__ void count_row(const SkipArgs& args, int32_t row, int* counts) {
  const SkipState state = args.states.whole(row);
  const SkipBounds bounds = state.known_bounds(args.clusters);
  const int32_t runner_up = state.norms.runner_up(args.clusters);
  const float drift = args.drifts[args.labels[row]];
  const bool contested = runner_up >= 0 && bounds.runner_up - args.drifts[runner_up] < bounds.own + drift;
  const float gap = bounds.rest - bounds.own;
  atomicAdd(&counts[bin_of(gap)], kScannedRow);
  atomicAdd(&counts[contested ? 0 : bin_of(gap - drift)], kMeasuredRow);
  atomicAdd(&counts[bin_of(fmaf(kDriftsRegained - 1, drift, gap))], -kMeasuredRow);
}

/// As a share of a plain pass.
__device__ __forceinline__ float cost_of(const SkipArgs& args, int movers, int row_counts) {
  const auto clusters = static_cast<float>(args.clusters) * args.scan_share;
  const auto scanned = static_cast<float>(row_counts & (kMeasuredRow - 1));
  const auto measured = static_cast<float>(greater(0, row_counts / kMeasuredRow));
  const float scoring = movers > 0 ? static_cast<float>(round_up(movers, args.tile_centroids)) + kReadingCost : 0;
  const float failing = (measured * kMeasuringCost + scanned * (clusters + kReadingCost)) / kSampledRows;
  return (scoring + kScreeningCost + failing) / clusters;
}

/// Picks the drift that divides movers from the rest at the least cost.
__global__ __launch_bounds__(kPlanThreads, 1) void plan_skipping_kernel(const __grid_constant__ SkipArgs args) {
  using Scan = cub::BlockScan<int, kPlanThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ int drift_counts[kBins];
  __shared__ int row_counts[kBins];
  __shared__ unsigned cheapest;
  __shared__ int movers;
  ptx::take_turn();
  if (is_passed_over(args.status, 0)) return;
  const int thread = static_cast<int>(threadIdx.x);
  for (int bin = thread; bin < kBins; bin += kPlanThreads) drift_counts[bin] = row_counts[bin] = 0;
  if (thread == 0) {
    cheapest = UINT_MAX;
    movers = 0;
  }
  __syncthreads();
  for (int sample = thread; sample < kSampledRows; sample += kPlanThreads)
    count_row(args, static_cast<int32_t>(int64_t{args.rows.rows} * sample / kSampledRows), row_counts);
  for (int k = thread; k < args.clusters; k += kPlanThreads) atomicAdd(&drift_counts[bin_of(args.drifts[k])], 1);
  __syncthreads();

  int resting[kBinsEach];
  int failing[kBinsEach];
  for (int i = 0; i < kBinsEach; ++i) {
    resting[i] = drift_counts[thread * kBinsEach + i];
    failing[i] = row_counts[thread * kBinsEach + i];
  }
  Scan(scan).InclusiveSum(resting, resting);
  __syncthreads();
  Scan(scan).InclusiveSum(failing, failing);
  unsigned mine = UINT_MAX;
  for (int i = 0; i < kBinsEach; ++i) {
    const int bin = thread * kBinsEach + i;
    const int moving = args.clusters - resting[i];
    const float cost = cost_of(args, moving, failing[i]);
    const bool usable = moving <= args.most_movers && bin < bin_of(INFINITY) && (args.forced || cost < kWorthwhileCost);
    if (usable) mine = min(mine, __float_as_uint(cost) / kBins * kBins + bin);
  }
  mine = ~lane_max(~mine);
  if (thread % kWarp == 0) atomicMin(&cheapest, mine);
  __syncthreads();

  const bool active = cheapest != UINT_MAX;
  const int bin = static_cast<int>(cheapest % kBins);
  for (int k = thread; active && k < args.clusters; k += kPlanThreads) {
    if (bin_of(args.drifts[k]) > bin) args.movers[atomicAdd(&movers, 1)] = k;
  }
  __syncthreads();
  if (thread == 0) *args.plan = {active ? 1 : 0, movers, __int_as_float(bin << kBinShift), 0};
}

}  // namespace

void plan_skipping(const Launch& launch, const SkipArgs& args) {
  launch_dependent(launch, plan_skipping_kernel, {1, kPlanThreads}, args);
}

}  // namespace flashkmeans::kernels
