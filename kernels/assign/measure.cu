// Each row's float64 distance to its own centroid, and the totals that follow from labels.
#include "assign/assign.hpp"
#include "common/block_sum.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kSharedCounters = 4096;

template <class Access>
__global__ __launch_bounds__(kThreads,
                             Access::kBlocksAtOnce) void measure_kernel(const __grid_constant__ MeasureArgs args,
                                                                        const SpanGrid grid) {
  __shared__ BlockWideSum inertia;
  const RowBlock& rows = args.rows;
  const RowSpan span = grid.span(rows, static_cast<int32_t>(blockIdx.x));
  if (span.begin >= span.end) return;
  inertia.clear();
  __syncthreads();
  const LaneGroup lanes(rows.dims);
  const double* centroids = args.centroids + int64_t{span.problem} * args.clusters * rows.dims;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  for (int32_t first = span.begin + static_cast<int>(threadIdx.x) - lane; first < span.end; first += kThreads) {
    const double distance = lanes.over_warp_rows(first, span.end, [&](int32_t row) {
      return lanes.distance<Access>(rows, span.problem, row, centroids + int64_t{args.labels[row]} * rows.dims);
    });
    const int32_t row = first + lane;
    const bool present = row < span.end;
    if (present && args.distances != nullptr) args.distances[row] = distance;
    inertia.add(!present ? 0 : rows.weights != nullptr ? rows.weights[row] * distance : distance);
  }
  __syncthreads();
  if (args.inertia != nullptr) inertia.add_into(args.inertia[span.problem]);
}

__global__ __launch_bounds__(kThreads) void count_labels_kernel(const __grid_constant__ MeasureArgs args,
                                                                const SpanGrid grid) {
  __shared__ int counters[kSharedCounters];
  const RowSpan span = grid.span(args.rows, static_cast<int32_t>(blockIdx.x));
  const int shared = lesser(args.clusters, kSharedCounters);
  const int thread = static_cast<int>(threadIdx.x);
  int64_t* counts = args.counts + int64_t{span.problem} * args.clusters;
  for (int k = thread; k < shared; k += kThreads) counters[k] = 0;
  __syncthreads();
  for (int32_t row = span.begin + thread; row < span.end; row += kThreads) {
    const int32_t label = args.labels[row];
    if (label < shared) {
      atomicAdd(&counters[label], 1);
    } else {
      add_to(&counts[label], 1);
    }
  }
  __syncthreads();
  for (int k = thread; k < shared; k += kThreads) {
    if (counters[k] != 0) add_to(&counts[k], counters[k]);
  }
}

}  // namespace

void measure(const Launch& launch, const MeasureArgs& args) {
  if (args.distances != nullptr || args.inertia != nullptr) {
    const SpanGrid grid = SpanGrid::over(args.rows, kThreads, BlockWideSum::kMostTerms, 16 * launch.multiprocessors);
    with_access(args.rows, args.centroids, [&]<class Access>(Access) {
      measure_kernel<Access><<<grid.blocks(args.rows), kThreads, 0, launch.stream>>>(args, grid);
    });
  }
  if (args.counts != nullptr) {
    const SpanGrid grid = SpanGrid::over(args.rows, kThreads, kMaxBlockRows, 8 * launch.multiprocessors);
    count_labels_kernel<<<grid.blocks(args.rows), kThreads, 0, launch.stream>>>(args, grid);
  }
}

}  // namespace flashkmeans::kernels
