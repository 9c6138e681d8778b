// One read of each row gives its fp16 copy, its norms and, in the first pass, its checks and statistics.
#include <type_traits>

#include "common/block_sum.cuh"
#include "common/dependent_launch.cuh"
#include "prepare/round_rows.hpp"
#include "prepare/rounding.cuh"
#include "ptx/async.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kMostSharedBytes = 60 << 10;
constexpr int kUnaskedSharedBytes = 40 << 10;

struct RowFacts {
  RoundingSums rounding;
  double to_origin;
  double divisor;
};

/// Extremes of magnitudes, kept as the upper bits of a float or a double.
template <class Real>
struct Extremes {
  uint32_t largest = 0;
  uint32_t smallest_negated = 0;

  __device__ __forceinline__ void add(Real value) {
    uint32_t key;
    if constexpr (std::is_same_v<Real, float>) {
      key = __float_as_uint(value) << 1;
    } else {
      key = magnitude_key(value);
    }
    largest = max(largest, key);
    smallest_negated = max(smallest_negated, 0 - key);
  }

  [[nodiscard]] __device__ static uint32_t as_magnitude_key(uint32_t key) {
    return std::is_same_v<Real, float> ? magnitude_key(__uint_as_float(key >> 1)) : key;
  }

  /// The whole warp calls it together.
  __device__ void add_into(MagnitudeRange& range) const {
    const uint32_t most = lane_max(as_magnitude_key(largest));
    const uint32_t least = lane_max(0 - as_magnitude_key(0 - smallest_negated));
    if (threadIdx.x % kWarp != 0) return;
    atomicMax(&range.largest, most);
    atomicMax(&range.smallest_negated, least);
  }
};

/// Float32 holds every value of the narrower types, and is quicker; a divided row needs float64.
template <class Access>
using RealFor = std::conditional_t<Access::kPlain && sizeof(typename Access::T) < 8, float, double>;

/// One lane's share of a row's sums.
struct RowSums : RoundingSums {
  double to_origin[4] = {};

  template <class Real>
  __device__ __forceinline__ void survey(const Quad<Real>& values, const Quad<double>& origin,
                                         Extremes<Real>& extremes) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const double difference = values.at[i] - origin.at[i];
      to_origin[i] = fma(difference, difference, to_origin[i]);
      extremes.add(values.at[i]);
    }
  }
};

/// A lane group's totals of one or four rows. Of four, lanes i and i + 4 get row i.
template <int kRows, class Value>
__device__ __forceinline__ auto fold_rows(const LaneGroup& lanes, Value value) {
  if constexpr (kRows == 1) {
    return lane_sum(value(0), lanes.width);
  } else {
    const auto half = across_quad({value(0), value(1), value(2), value(3)}, [](auto a, auto b) { return a + b; });
    return half + __shfl_xor_sync(kWholeWarp, half, 4);
  }
}

/// What a problem's rows are measured from.
template <class Real>
struct Landmarks {
  const double* origin;
  const Real* centre;
  Real scale;

  __device__ Landmarks(const PrepareRowsArgs& args, int32_t problem)
      : origin(args.origins + int64_t{problem} * args.rows.dims),
        scale(static_cast<Real>(args.frames.scales[problem])) {
    if constexpr (std::is_same_v<Real, double>) {
      centre = args.frames.centres + int64_t{problem} * args.rows.dims;
    } else {
      centre = args.frames.float_centres + int64_t{problem} * args.rows.dims;
    }
  }

  /// From the cache they would arrive only after the rows that were asked for earlier. A barrier must follow.
  __device__ __forceinline__ void move_to_shared(int dims) {
    extern __shared__ __align__(16) double room[];
    auto* own_centre = reinterpret_cast<Real*>(room + dims);
    for (auto j = static_cast<int>(threadIdx.x); j < dims; j += static_cast<int>(blockDim.x)) {
      room[j] = origin[j];
      own_centre[j] = centre[j];
    }
    origin = room;
    centre = own_centre;
  }
};

/// Walks `kRows` rows side by side, so that they share each load of the origin and the centre.
template <class Access, int kRows, class Real>
__device__ __forceinline__ RowFacts prepare_together(const PrepareRowsArgs& args, const LaneGroup& lanes, RowSpan span,
                                                     int32_t first_row, const Landmarks<Real>& marks,
                                                     Extremes<Real>& extremes) {
  using T = typename Access::T;
  constexpr bool kWide = std::is_same_v<Real, double>;
  const int dims = args.rows.dims;
  const int copy_dims = round_up(dims, 8);
  const T* values[kRows];
  QuadWords<T> upcoming[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    values[r] = args.rows.row<T>(span.problem, lesser(first_row + r, span.end - 1));
    upcoming[r] = Access::load_words(values[r], 4 * lanes.lane, dims);
  }
  const double divisor = !Access::kPlain && args.rows.divisors != nullptr ? lanes.divisor(values[0], dims) : 1.0;
  uint2* copy = reinterpret_cast<uint2*>(args.copy + int64_t{first_row} * copy_dims);

  RowSums sums[kRows];
#pragma unroll 1
  for (int first = 4 * lanes.lane; first < copy_dims; first += 4 * lanes.width) {
    const Quad<double> from = Access::load(marks.origin, first, dims);
    Quad<Real> current[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const auto stored = bits_as<Quad<T>>(upcoming[r]);
      if constexpr (kWide) {
#pragma unroll
        for (const T& element : stored.at) {
          if (!is_valid_value(to_double(element))) sums[r].to_origin[0] = NAN;
        }
        current[r] = Access::widen(stored, divisor);
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) current[r].at[i] = to_float(stored.at[i]);
      }
      upcoming[r] = Access::load_words(values[r], first + kLanes, dims);
    }
    if (args.counters != nullptr) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r].survey(current[r], from, extremes);
    }
    const Quad<Real> middle = Access::load(marks.centre, first, dims);
    const auto shifted = [&](int r) {
      Quad<float> result;
#pragma unroll
      for (int i = 0; i < 4; ++i) result.at[i] = static_cast<float>((current[r].at[i] - middle.at[i]) * marks.scale);
      return result;
    };
    if (args.copy == nullptr) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r].square += RowSums::squares(shifted(r).at);
    } else {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const uint2 rounded = sums[r].round(shifted(r).at);
        if (first_row + r < span.end) copy[r * (copy_dims / 4) + first / 4] = rounded;
      }
    }
  }
  const auto to_origin = [&](int r) {
    const double (&parts)[4] = sums[r].to_origin;
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
  };
  return {{fold_rows<kRows>(lanes, [&](int r) { return sums[r].square; }),
           fold_rows<kRows>(lanes, [&](int r) { return sums[r].residual; })},
          fold_rows<kRows>(lanes, to_origin),
          divisor};
}

/// Each lane gets the facts of row `first + lane`. The whole warp calls it together.
template <class Access, int kRows, class Real>
__device__ __forceinline__ RowFacts prepare_warp_rows(const PrepareRowsArgs& args, RowSpan span, int32_t first,
                                                      const Landmarks<Real>& marks, Extremes<Real>& extremes) {
  const LaneGroup lanes(kRows > 1 ? kLanes : args.rows.dims);
  const int32_t group_first = first + static_cast<int>(threadIdx.x) % kWarp - lanes.lane;
  RowFacts mine = {};
#pragma unroll 1
  for (int turn = 0; turn < lanes.width; turn += kRows) {
    if constexpr (kRows > 1 && sizeof(typename Access::T) <= 2) {
      // Loads of so few bytes do not keep memory busy, so each lane asks for a line of the rows of the next turn.
      constexpr int kLineValues = 128 / sizeof(typename Access::T);
      const int32_t row = group_first + (turn == 0 ? kRows : static_cast<int>(blockDim.x)) + lanes.lane / 2;
      const int dim = lanes.lane % 2 * kLineValues;
      if (row < span.end && dim < args.rows.dims)
        ptx::prefetch(args.rows.row<typename Access::T>(span.problem, row) + dim);
    }
    const RowFacts facts = prepare_together<Access, kRows>(args, lanes, span, group_first + turn, marks, extremes);
    if (lanes.lane >= turn) mine = facts;
  }
  __syncwarp();
  return mine;
}

struct Totals {
  BlockWideSum plain;
  BlockWideSum weighted;
  MagnitudeRange values;
  MagnitudeRange weights;
  int64_t fingerprint;
};

__device__ __forceinline__ void merge_range(MagnitudeRange& into, MagnitudeRange from) {
  if (from.largest == 0) return;
  atomicMax(&into.largest, from.largest);
  atomicMax(&into.smallest_negated, from.smallest_negated);
}

template <class Access, int kRows>
__global__ __launch_bounds__(kThreads, Access::kPlain&& kRows == 1 ? 3 : 2) void prepare_rows_kernel(
    const __grid_constant__ PrepareRowsArgs args, const SpanGrid grid) {
  using Real = RealFor<Access>;
  __shared__ Totals totals;
  ptx::take_turn();
  const RowBlock& rows = args.rows;
  const RowSpan span = grid.span(rows, static_cast<int32_t>(blockIdx.x));
  if (span.begin >= span.end) return;
  Landmarks<Real> marks(args, span.problem);
  if constexpr (kRows > 1) marks.move_to_shared(rows.dims);
  totals.plain.clear();
  totals.weighted.clear();
  if (threadIdx.x == 0) {
    totals.values = totals.weights = {};
    totals.fingerprint = 0;
  }
  __syncthreads();

  const int lane = static_cast<int>(threadIdx.x) % kWarp;

  Extremes<Real> values;
  Extremes<double> weights;
  uint64_t fingerprint = 0;
  for (int32_t turn = span.begin; turn < span.end; turn += static_cast<int>(blockDim.x)) {
    const int32_t first = turn + static_cast<int>(threadIdx.x) - lane;
    const int32_t row = first + lane;
    const RowFacts facts = prepare_warp_rows<Access, kRows>(args, span, first, marks, values);
    const bool present = row < span.end;
    if (present) {
      write_norms(args, row, facts.rounding);
      if (rows.divisors != nullptr) rows.divisors[row] = facts.divisor;
    }
    if (args.counters == nullptr) continue;

    // The origin is the first row, so if it is what spoils the distances, it is also the first row reported.
    const double weight = present && rows.weights != nullptr ? rows.weights[row] : 1.0;
    const bool counts = present && facts.to_origin < INFINITY && is_valid_weight(weight);
    if (present && !(facts.to_origin < INFINITY)) report_row(&args.counters->bad_row, rows.first_row + row);
    if (!is_valid_weight(weight)) report_row(&args.counters->bad_weight, rows.first_row + row);
    if (counts) fingerprint += old_row_fingerprint(rows.first_row + row, facts.to_origin, weight);
    totals.plain.add(counts ? facts.to_origin : 0);
    if (rows.weights != nullptr) {
      totals.weighted.add(counts ? weight * facts.to_origin : 0);
      weights.add(counts ? weight : 0);
    }
  }
  if (args.counters == nullptr) return;

  values.add_into(totals.values);
  weights.add_into(totals.weights);
  fingerprint = lane_sum(fingerprint);
  if (lane == 0) add_to(&totals.fingerprint, static_cast<int64_t>(fingerprint));
  __syncthreads();
  if (args.scatter != nullptr) {
    totals.plain.add_into(args.scatter[span.problem].plain);
    totals.weighted.add_into(args.scatter[span.problem].weighted);
  }
  if (threadIdx.x == 0) {
    merge_range(args.counters->values, totals.values);
    merge_range(args.counters->weights, totals.weights);
    add_to(reinterpret_cast<int64_t*>(&args.counters->old_fingerprint), totals.fingerprint);
  }
}

}  // namespace

void prepare_rows(const Launch& launch, const PrepareRowsArgs& args) {
  if (can_round_rows(args)) return round_rows(launch, args);
  const int threads = args.rows.rows < 4 * kThreads * launch.multiprocessors ? kThreads / 2 : kThreads;
  const SpanGrid grid = SpanGrid::over(args.rows, threads, BlockWideSum::kMostTerms, 16 * launch.multiprocessors);
  with_access(args.rows, args.origins, [&]<class Access>(Access) {
    constexpr int kMostRows = std::is_same_v<RealFor<Access>, float> ? 4 : 1;
    const int shared = args.rows.dims * static_cast<int>(sizeof(double) + sizeof(float));
    if (kMostRows > 1 && LaneGroup::width_for(args.rows.dims) == LaneGroup::kWidest && shared <= kMostSharedBytes) {
      if (shared > kUnaskedSharedBytes)
        cudaFuncSetAttribute(prepare_rows_kernel<Access, kMostRows>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             kMostSharedBytes);
      launch_dependent(launch, prepare_rows_kernel<Access, kMostRows>, {grid.blocks(args.rows), threads, shared}, args,
                       grid);
    } else {
      launch_dependent(launch, prepare_rows_kernel<Access, 1>, {grid.blocks(args.rows), threads}, args, grid);
    }
  });
}

}  // namespace flashkmeans::kernels
