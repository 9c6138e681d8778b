// Settles the rows that were scored in slabs and have several candidates. A block lists those of a span. A thread then
// answers for each, and a warp measures one candidate at a time, so that a row with many holds nothing up.
#include "common/dependent_launch.cuh"
#include "direct/quad_distance.cuh"
#include "direct/rivals.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 1024;
constexpr int kLongestSpan = 8 * kThreads;
constexpr int kPairs = kThreads;  // Of a row and a candidate, in a round.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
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
template <int kInFlight, class T, class Centroid>
__device__ __forceinline__ double warp_distance(const T* row, const Centroid* centroid, int dims) {
  const auto read = []<class Value>(const Value* value, bool is_present) {
    if constexpr (sizeof(Value) == 2) {
      return is_present ? uint32_t{value->bits} : 0;
    } else {
      return is_present ? *value : 0;
    }
  };
  row += lane_number();
  centroid += lane_number();
  double sum = 0;
#pragma unroll 1
  for (int left = dims - lane_number(); left > 0;
       left -= kInFlight * kLanes, row += kInFlight * kLanes, centroid += kInFlight * kLanes) {
    decltype(read(row, true)) own[kInFlight];
    decltype(read(centroid, true)) other[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      own[i] = read(row + i * kLanes, i * kLanes < left);
      other[i] = read(centroid + i * kLanes, i * kLanes < left);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if constexpr (sizeof(T) == 2) {
        add_term(sum, T{static_cast<uint16_t>(own[i])}, other[i] << 16);
      } else {
        add_term(sum, own[i], other[i]);
      }
    }
  }
  return lane_sum(sum);
}

/// The whole block calls it together.
template <class T, class Centroid>
__device__ __forceinline__ void measure_pairs(const DirectAssignment& work, const DirectWorkspace& space, RowSpan span,
                                              int count, Shared& shared) {
  constexpr int kPrefetchedBytes = 128 << 10;
  constexpr int kFewInFlight = 4;
  constexpr int kManyInFlight = sizeof(Centroid) == 8 ? 8 : 16;
  const int32_t clusters = work.centroids.longest;
  const int dims = work.rows.dims;
  // So many rows, which mostly have two pairs, are on their way ahead of the warps. More would push each other out of
  // the cache.
  const int ahead = kPrefetchedBytes / (dims * static_cast<int>(sizeof(T)));
  const auto row_of = [&](Pair pair) { return span.begin + shared.ties[pair.tie]; };
  const bool is_narrow = dims <= 2 * kFewInFlight * kLanes;
  if (static_cast<int>(threadIdx.x) < count) {
    Pair& pair = shared.pairs[threadIdx.x];
    if (static_cast<int>(threadIdx.x) < 2 * ahead && pair.centroid == 0)
      prefetch_row(work.rows.row<T>(span.problem, row_of(pair)), dims);
    pair.centroid = static_cast<uint16_t>(min(RowRivals(space, row_of(pair)).at(pair.centroid), clusters - 1));
  }
  __syncthreads();
#pragma unroll 1
  for (auto index = static_cast<int>(threadIdx.x) / kWarp; index < count; index += kThreads / kWarp) {
    const Pair pair = shared.pairs[index];
    const T* row = work.rows.row<T>(span.problem, row_of(pair));
    const auto* centroid = work.centroids.row<Centroid>(span.problem, span.problem * clusters + pair.centroid);
    const int later = index + 2 * ahead;
    if (lane_number() == 0 && later < count && shared.pairs[later].tie != shared.pairs[later - 1].tie)
      prefetch_row(work.rows.row<T>(span.problem, row_of(shared.pairs[later])), dims);
    const double distance = is_narrow ? warp_distance<kFewInFlight>(row, centroid, dims)
                                      : warp_distance<kManyInFlight>(row, centroid, dims);
    if (lane_number() == 0) shared.distances[index] = distance;
  }
}

/// Returns -1 for an invalid row, or once `patience` for pairs has run out. The whole block calls it together.
template <class T, class Centroid>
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
    measure_pairs<T, Centroid>(work, space, span, count, shared);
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
#endif

template <class T, class Centroid = T>
__global__ __launch_bounds__(kThreads, 1) void settle_slabs_kernel(const __grid_constant__ DirectAssignment work,
                                                                   const __grid_constant__ DirectWorkspace space,
                                                                   const SpanGrid grid) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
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
    const int32_t label = settle<T, Centroid>(work, space, span, tie, patience, shared);
    if (tie < shared.tie_count) write(shared.ties[tie], label);
  }
#endif
}

}  // namespace

void settle_slabs(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space) {
  const SpanGrid grid = SpanGrid::in_waves(work.rows, kWarp, kLongestSpan, launch.multiprocessors);
  const DType type = work.centroids.type;
  auto* kernel = type == DType::f16    ? settle_slabs_kernel<Half>
                 : type == DType::bf16 ? settle_slabs_kernel<BFloat16>
                 : type == DType::f32  ? settle_slabs_kernel<float>
                                       : settle_slabs_kernel<float, double>;
  launch_dependent(launch, kernel, {grid.blocks(work.rows), kThreads}, work, space, grid);
}

}  // namespace flashkmeans::kernels
