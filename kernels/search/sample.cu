// A quick look at a few rows, from which the host decides whether a search could pay. A block takes a row.
#include "base/random.hpp"
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "search/search.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 768;

template <class Access>
__global__ __launch_bounds__(kThreads, 1) void sample_kernel(const __grid_constant__ SampleArgs args) {
  __shared__ float squares[SampleArgs::kMostCentroids];
  __shared__ float differences[SampleArgs::kMostCentroids];
  __shared__ float mean_difference;
  __shared__ RowSample total;
  ptx::take_turn();
  const auto thread = static_cast<int>(threadIdx.x);
  const int count = args.sampled_centroids;
  const auto sampled_row = [&](int64_t index) {
    return static_cast<int32_t>((2 * (index % SampleArgs::kRows) + 1) * args.rows.rows / (2 * SampleArgs::kRows));
  };
  const int32_t row = sampled_row(blockIdx.x);
  const auto centroid = [&](int i) { return args.centroids + int64_t{i} * (args.clusters / count) * args.rows.dims; };
  const double scale = *args.scale;
  if (thread == 0) total = {INFINITY, 0, 0, 0, 0, 0, scale};
  if (thread == 0) mean_difference = 0;
  const LaneGroup lanes(args.rows.dims);
  for (int base = 0; base < 2 * count; base += kThreads / lanes.width) {
    const int pair = base + thread / lanes.width;
    const int own = lesser(pair / 2, count - 1);
    const double square = lanes.distance<Access>(args.rows, 0, sampled_row(blockIdx.x + pair % 2), centroid(own));
    if (lanes.lane == 0 && pair < 2 * count)
      (pair % 2 == 0 ? squares : differences)[own] = static_cast<float>(square * scale * scale);
  }
  __syncthreads();

  const auto add = [&](auto& sum, auto term) {
    std::remove_reference_t<decltype(sum)> own = 0;
    for (int i = thread; i < count; i += kThreads) own += term(i);
    own = lane_sum(own);
    if (thread % kWarp == 0) atomicAdd(&sum, own);
  };
  int nearest = __float_as_int(INFINITY);
  for (int i = thread; i < count; i += kThreads)
    nearest = squares[i] > 0 ? min(nearest, __float_as_int(squares[i])) : nearest;
  nearest = -warp_max(-nearest);
  if (thread % kWarp == 0) atomicMin(reinterpret_cast<int*>(&total.nearest), nearest);
  add(total.mean, [&](int i) { return squares[i] / static_cast<float>(count); });
  add(mean_difference, [&](int i) { return (differences[i] -= squares[i]) / static_cast<float>(count); });
  add(total.centroids_hash, [&](int i) { return mix_bits(bits_as<uint64_t>(centroid(i)[i % args.rows.dims]) + i); });
  __syncthreads();
  const RowNorms norms =
      args.centre != nullptr
          ? RowNorms{static_cast<float>(lanes.distance<Access>(args.rows, 0, row, args.centre) * scale * scale / 2), 0}
          : args.states.norms(row).unpack();
  const float threshold = 2 * RowBound(*args.terms, norms).threshold(total.nearest / 2);
  add(total.variance,
      [&](int i) { return (squares[i] - total.mean) * (squares[i] - total.mean) / static_cast<float>(count); });
  add(total.own_variance, [&](int i) {
    return (differences[i] - mean_difference) * (differences[i] - mean_difference) / static_cast<float>(2 * count);
  });
  add(total.crowd, [&](int i) { return squares[i] > total.nearest && squares[i] <= threshold ? 1 : 0; });
  __syncthreads();
  if (thread == 0) args.out[blockIdx.x] = total;
}

}  // namespace

void sample_rows(const Launch& launch, const SampleArgs& args) {
  with_access(args.rows, args.centroids, [&]<class Access>(Access) {
    launch_dependent(launch, sample_kernel<Access>, {SampleArgs::kRows, kThreads}, args);
  });
}

}  // namespace flashkmeans::kernels
