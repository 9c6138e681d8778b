// Each row's float64 distance to its own centroid, and the totals that follow from labels.
#include "assign/measure.hpp"
#include "common/block_sum.cuh"
#include "common/dependent_launch.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kSharedCounters = 4096;

template <class T>
__device__ __forceinline__ double difference_of(T a, T b) {
  return to_double(a) - to_double(b);
}

/// Conversions to float64 would be the limit. A finite value's bits, moved into place, are its float64 over 2^896.
__device__ __forceinline__ double difference_of(BFloat16 a, BFloat16 b) {
  const int upper = __float_as_int(to_float(a)) >> 3 & static_cast<int>(0x8fffe000U);
  return fma(__hiloint2double(upper, 0), 0x1p896, -to_double(b));
}

/// `LaneGroup::distance`, to a centroid of the row's own type.
template <class Access, class T>
__device__ __forceinline__ double distance_between(const LaneGroup& lanes, const T* row, const T* centroid, int dims) {
  constexpr int kInFlight = sizeof(T) == 4 ? 2 : 4;
  double sums[4] = {};
#pragma unroll 1
  for (int base = 0; base < dims; base += kInFlight * kLanes) {
    QuadWords<T> own[kInFlight];
    QuadWords<T> other[kInFlight];
#pragma unroll
    for (int part = 0; part < kInFlight; ++part) {
      own[part] = Access::load_words(row, base + part * kLanes + 4 * lanes.lane, dims);
      other[part] = Access::load_words(centroid, base + part * kLanes + 4 * lanes.lane, dims);
    }
#pragma unroll
    for (int part = 0; part < kInFlight; ++part) {
      if (base + part * kLanes >= dims) break;
      const auto a = bits_as<Quad<T>>(own[part]);
      const auto b = bits_as<Quad<T>>(other[part]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const double difference = difference_of(a.at[i], b.at[i]);
        sums[i] = fma(difference, difference, sums[i]);
      }
    }
  }
  return lanes.fold(sums);
}

/// A lane group takes `turns` rows at a time, of which its first lanes keep one each.
template <class Access, bool kStored>
__global__ __launch_bounds__(kThreads,
                             Access::kBlocksAtOnce) void measure_kernel(const __grid_constant__ MeasureArgs args,
                                                                        const __grid_constant__ RowBlock stored,
                                                                        const SpanGrid grid, const int turns) {
  using T = typename Access::T;
  extern __shared__ int counters[];
  __shared__ BlockWideSum inertia;
  const int thread = static_cast<int>(threadIdx.x);
  const int counted = args.counts != nullptr ? lesser(args.clusters, kSharedCounters) : 0;
  for (int k = thread; k < counted; k += kThreads) counters[k] = 0;
  inertia.clear();
  __syncthreads();
  ptx::take_turn();
  const RowBlock& rows = args.rows;
  const RowSpan span = grid.span(rows, static_cast<int32_t>(blockIdx.x));
  const LaneGroup lanes(rows.dims);
  const int32_t first_cluster = span.problem * args.clusters;
  const bool measures = args.distances != nullptr || args.inertia != nullptr;
#pragma unroll 1
  for (int32_t begin = span.begin; begin < span.end; begin += kThreads / lanes.width * turns) {
    const int32_t first = begin + thread / lanes.width * turns;
    const int32_t row = first + lanes.lane;
    const int32_t label = args.labels[lesser(row, span.end - 1)];
    double distance = 0;
#pragma unroll 1
    for (int turn = 0; measures && turn < turns; ++turn) {
      const int32_t visited = lesser(first + turn, span.end - 1);
      const int32_t cluster = first_cluster + __shfl_sync(kWholeWarp, label, turn, lanes.width);
      double found;
      if constexpr (kStored) {
        found = distance_between<Access>(lanes, rows.row<T>(span.problem, visited),
                                         stored.row<T>(span.problem, cluster), rows.dims);
      } else {
        found = lanes.distance<Access>(rows, span.problem, visited, args.centroids + int64_t{cluster} * rows.dims);
      }
      if (turn == lanes.lane) distance = found;
    }
    const bool present = lanes.lane < turns && row < span.end;
    if (present && args.distances != nullptr) args.distances[row] = distance;
    if (args.inertia != nullptr)
      inertia.add(!present ? 0 : rows.weights != nullptr ? rows.weights[row] * distance : distance);
    if (!present || args.counts == nullptr) continue;
    if (label < counted) {
      atomicAdd(&counters[label], 1);
    } else {
      add_to(&args.counts[first_cluster + label], 1);
    }
  }
  __syncthreads();
  if (args.inertia != nullptr) inertia.add_into(args.inertia[span.problem]);
  for (int k = thread; k < counted; k += kThreads) {
    if (counters[k] != 0) add_to(&args.counts[first_cluster + k], counters[k]);
  }
}

}  // namespace

void measure(const Launch& launch, const MeasureArgs& args, const RowBlock& stored) {
  const RowBlock& rows = args.rows;
  const int width = LaneGroup::width_for(rows.dims);
  const int groups = kThreads / width;
  const int shared =
      args.counts != nullptr ? lesser(args.clusters, kSharedCounters) * static_cast<int>(sizeof(int)) : 0;
  with_access(rows, args.centroids, [&]<class Access>(Access) {
    using T = typename Access::T;
    // Few rows take few turns, so that all of them are on their way at once.
    const int turns = lesser(width, ceil_div(rows.rows, groups * Access::kBlocksAtOnce * launch.multiprocessors));
    const int step = groups * turns;
    const SpanGrid grid =
        SpanGrid::over(rows, step, BlockWideSum::kMostTerms / step * step, 16 * launch.multiprocessors);
    auto* kernel = measure_kernel<Access, false>;
    if constexpr (Access::kPlain && sizeof(T) < 8) {
      if (stored.values != nullptr && stored.type == rows.type && (stored.row_stride | stored.problem_skew) % 4 == 0 &&
          reinterpret_cast<uintptr_t>(stored.values) % alignof(Quad<T>) == 0)
        kernel = measure_kernel<Access, true>;
    }
    launch_dependent(launch, kernel, {grid.blocks(rows), kThreads, shared}, args, stored, grid, turns);
  });
}

}  // namespace flashkmeans::kernels
