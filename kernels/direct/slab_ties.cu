// Settles the rows that were scored in slabs and have several candidates. A block lists those of a span. A thread then
// answers for each, and a warp measures one candidate at a time, so that a row with many holds nothing up.
#include "common/dependent_launch.cuh"
#include "direct/rivals.cuh"
#include "direct/stored_rows.cuh"
#include "ptx/async.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 1024;
constexpr int kLongestSpan = 8 * kThreads;
constexpr int kPairs = 1024;  // Of a row and a candidate, in a round.

struct Pair {
  uint16_t tie;
  uint16_t centroid;  ///< Its number among the row's candidates, until it is measured.
};

struct Shared {
  uint16_t ties[kLongestSpan];  // Places in the span.
  Pair pairs[kPairs];
  double distances[kPairs];
  int tie_count;
  int wanted_pairs;
};

/// All of a row's, from the words of its quad.
class RowRivals {
 public:
  __device__ __forceinline__ RowRivals(const DirectWorkspace& space, int32_t row)
      : words_(reinterpret_cast<const Quad<uint32_t>*>(space.rivals)[row]),
        groups_(space.batches * space.format.centroids / kGroupCentroids) {}

  [[nodiscard]] __device__ __forceinline__ int count() const {
    int sum = 0;
#pragma unroll
    for (const uint32_t word : words_.at) sum += Rivals(word).count(groups_);
    return sum;
  }

  [[nodiscard]] __device__ __forceinline__ int32_t at(int index) const {
    int thread = 0;
    Rivals own(words_.at[0]);
#pragma unroll
    for (int next = 1; next < 4; ++next) {
      if (index < own.count(groups_)) break;
      index -= own.count(groups_);
      own = Rivals(words_.at[next]);
      thread = next;
    }
    return own.at(index, thread);
  }

 private:
  Quad<uint32_t> words_;
  int groups_;
};

/// Each lane has one of the partial sums of base/distance.hpp. The centroid is valid.
template <class T>
__device__ __forceinline__ double warp_distance(const T* row, const T* centroid, int dims) {
  constexpr int kInFlight = 16;
  const auto* own = reinterpret_cast<const uint16_t*>(row) + lane_number();
  const auto* other = reinterpret_cast<const uint16_t*>(centroid) + lane_number();
  double sum = 0;
#pragma unroll 1
  for (int left = dims - lane_number(); left > 0;
       left -= kInFlight * kLanes, own += kInFlight * kLanes, other += kInFlight * kLanes) {
    uint32_t values[kInFlight][2];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      values[i][0] = i * kLanes < left ? own[i * kLanes] : 0;
      values[i][1] = i * kLanes < left ? other[i * kLanes] : 0;
    }
#pragma unroll
    for (const auto& pair : values) add_term(sum, T{static_cast<uint16_t>(pair[0])}, pair[1] << 16);
  }
  return lane_sum(sum);
}

template <class T>
__device__ __forceinline__ void measure_pairs(const DirectAssignment& work, const DirectWorkspace& space, RowSpan span,
                                              int count, Shared& shared) {
  const int32_t clusters = work.centroids.longest;
#pragma unroll 1
  for (auto index = static_cast<int>(threadIdx.x) / kWarp; index < count; index += kThreads / kWarp) {
    const Pair pair = shared.pairs[index];
    const int32_t row = span.begin + shared.ties[pair.tie];
    const T* values = work.rows.row<T>(span.problem, row);
    for (int dim = 32 * lane_number(); dim < work.rows.dims; dim += 32 * kWarp) ptx::prefetch(values + dim);
    const int32_t k = min(RowRivals(space, row).at(pair.centroid), clusters - 1);
    const double distance =
        warp_distance(values, work.centroids.row<T>(span.problem, span.problem * clusters + k), work.rows.dims);
    __syncwarp();
    if (lane_number() != 0) continue;
    shared.pairs[index].centroid = static_cast<uint16_t>(k);
    shared.distances[index] = distance;
  }
}

/// Returns -1 for an invalid row, or once `patience` for pairs has run out. The whole block calls it together.
template <class T>
__device__ __forceinline__ int32_t settle(const DirectAssignment& work, const DirectWorkspace& space, RowSpan span,
                                          int tie, int& patience, Shared& shared) {
  int left = tie < shared.tie_count ? RowRivals(space, span.begin + shared.ties[tie]).count() : 0;
  int32_t label = -1;
  double least = INFINITY;
#pragma unroll 1
  while (__syncthreads_or(left > 0) != 0) {
    if (patience < 0) return -1;
    const int first = left > 0 ? min(atomicAdd(&shared.wanted_pairs, left), kPairs) : 0;
    const int end = min(first + left, kPairs);
#pragma unroll 1
    for (int index = first; index < end; ++index)
      shared.pairs[index] = {static_cast<uint16_t>(tie), static_cast<uint16_t>(--left)};
    __syncthreads();
    const int count = min(shared.wanted_pairs, kPairs);
    if (work.counts != nullptr) patience -= count;
    measure_pairs<T>(work, space, span, count, shared);
    __syncthreads();
    if (threadIdx.x == 0) shared.wanted_pairs = 0;
#pragma unroll 2
    for (int index = first; index < end; ++index) {
      const double distance = shared.distances[index];
      const int32_t k = shared.pairs[index].centroid;
      if (distance < least || (distance == least && k < label)) label = k;
      least = fmin(distance, least);
    }
  }
  return label;
}

template <class T>
__global__ __launch_bounds__(kThreads, 1) void settle_slabs_kernel(const __grid_constant__ DirectAssignment work,
                                                                   const __grid_constant__ DirectWorkspace space,
                                                                   const SpanGrid grid) {
  __shared__ Shared shared;
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread == 0) shared.tie_count = shared.wanted_pairs = 0;
  __syncthreads();
  ptx::take_turn();
  const RowSpan span = grid.span(work.rows, static_cast<int32_t>(blockIdx.x));
  const auto write = [&](int place, int32_t label) {
    const bool gives_up = label < 0 && work.counts != nullptr;
    if (gives_up) *space.gave_up = 1;
    work.labels[span.begin + place] = gives_up ? 0 : label;
  };
  int32_t labels[kLongestSpan / kThreads];
#pragma unroll
  for (int i = 0, row = span.begin + thread; i < kLongestSpan / kThreads; ++i, row += kThreads)
    labels[i] = row < span.end ? work.labels[row] : 0;
#pragma unroll
  for (int i = 0, place = thread; i < kLongestSpan / kThreads; ++i, place += kThreads) {
    if (labels[i] == kTied) shared.ties[atomicAdd(&shared.tie_count, 1)] = static_cast<uint16_t>(place);
    if (labels[i] == -1) write(place, -1);
  }
  __syncthreads();
  // With more pairs than this, a search may be quicker.
  int patience = 16 * kPairs + (span.end - span.begin) * (1 + work.centroids.longest / 256);
#pragma unroll 1
  for (int tie = thread; tie - thread < shared.tie_count; tie += kThreads) {
    const int32_t label = settle<T>(work, space, span, tie, patience, shared);
    if (tie < shared.tie_count) write(shared.ties[tie], label);
  }
}

}  // namespace

void settle_slabs(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  const SpanGrid grid = SpanGrid::in_waves(work.rows, kWarp, kLongestSpan, launch.multiprocessors);
  launch_dependent(launch, work.rows.type == DType::f16 ? settle_slabs_kernel<Half> : settle_slabs_kernel<BFloat16>,
                   {grid.blocks(work.rows), kThreads}, work, space, grid);
}

}  // namespace flashkmeans::kernels
