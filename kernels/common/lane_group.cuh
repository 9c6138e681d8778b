// A lane group is 1, 2, 4 or 8 neighbouring lanes that walk one row, four values a lane at a time. Each lane holds four
// of the 32 partial sums of base/distance.hpp, so a lane group adds in exactly that order.
#pragma once

#include <type_traits>

#include "base/distance.hpp"
#include "base/element.hpp"
#include "base/row_block.hpp"

namespace flashkmeans::kernels {

constexpr unsigned kWholeWarp = 0xffffffffU;
constexpr int kWarp = 32;

template <class T>
struct alignas(lesser<size_t>(16, 4 * sizeof(T))) Quad {
  T at[4];
};

/// A quad that the compiler does not take apart, and so wait for, as soon as it is loaded.
template <class T>
struct alignas(Quad<T>) QuadWords {
  std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t> words[lesser<size_t>(4, sizeof(T))];
};

/// How a kernel reads rows of `Stored`. Plain rows are whole, aligned quads with no divisors.
template <class Stored, bool kIsPlain>
struct Access {
  using T = Stored;
  static constexpr bool kPlain = kIsPlain;
  /// Blocks of 256 threads that fit on a multiprocessor without spilling.
  static constexpr int kBlocksAtOnce = kIsPlain ? 4 : 2;

  /// Values past the row's end read as zero.
  template <class Value>
  __device__ __forceinline__ static Quad<Value> load(const Value* row, int first, int dims) {
    if constexpr (kPlain) return bits_as<Quad<Value>>(load_words(row, first, dims));
    Quad<Value> quad = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i < dims) quad.at[i] = row[first + i];
    }
    return quad;
  }

  template <class Value>
  __device__ __forceinline__ static QuadWords<Value> load_words(const Value* row, int first, int dims) {
    if constexpr (!kPlain) return bits_as<QuadWords<Value>>(load(row, first, dims));
    QuadWords<Value> words = {};
    if (first < dims) words = *reinterpret_cast<const QuadWords<Value>*>(row + first);
    return words;
  }

  __device__ __forceinline__ static double divisor(const RowBlock& rows, int32_t row) {
    return !kPlain && rows.divisors != nullptr ? rows.divisors[row] : 1.0;
  }

  __device__ __forceinline__ static Quad<double> widen(const Quad<T>& stored, double divisor) {
    Quad<double> wide;
#pragma unroll
    for (int i = 0; i < 4; ++i) wide.at[i] = to_double(stored.at[i]);
    if (!kPlain && divisor != 1.0) {
#pragma unroll
      for (double& value : wide.at) value /= divisor;
    }
    return wide;
  }
};

/// Calls `visit` with the quickest `Access` that suits the rows, and the float64 `points` that they are compared with.
template <class Visitor>
void with_access(const RowBlock& rows, const double* points, Visitor visit) {
  with_element(rows.type, [&]<class T>(T) {
    const bool plain = (rows.dims | rows.row_stride | rows.problem_skew) % 4 == 0 && rows.divisors == nullptr &&
                       reinterpret_cast<uintptr_t>(rows.values) % alignof(Quad<T>) == 0 &&
                       reinterpret_cast<uintptr_t>(points) % alignof(Quad<double>) == 0;
    plain ? visit(Access<T, true>{}) : visit(Access<T, false>{});
  });
}

/// Combines the values of `width` neighbouring lanes pairwise; each of them gets the result.
template <class T, class Combine>
__device__ __forceinline__ T across_lanes(T value, int width, Combine combine) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    if (step < width) value = combine(value, __shfl_xor_sync(kWholeWarp, value, step));
  }
  return value;
}

/// Lane i of four neighbours gets their `values[i]`, combined in the same order.
template <class T, class Combine>
__device__ __forceinline__ T across_quad(const T (&values)[4], Combine combine) {
  const auto exchange = [&](T low, T high, int bit) {
    const bool upper = (threadIdx.x & bit) != 0;
    return combine(upper ? high : low, __shfl_xor_sync(kWholeWarp, upper ? low : high, bit));
  };
  return exchange(exchange(values[0], values[1], 1), exchange(values[2], values[3], 1), 2);
}

template <class T>
__device__ __forceinline__ T lane_sum(T value, int width = kWarp) {
  return across_lanes(value, width, [](T a, T b) { return a + b; });
}

template <class T>
__device__ __forceinline__ T lane_max(T value) {
  return across_lanes(value, kWarp, [](T a, T b) { return greater(a, b); });
}

/// Like those two, in one instruction where the card has it.
__device__ __forceinline__ int warp_sum(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kWholeWarp, value);
#else
  return lane_sum(value);
#endif
}

__device__ __forceinline__ int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
  return lane_max(value);
#endif
}

/// The least power of two that covers `items`, up to a warp.
FK_PORTABLE int lanes_for(int items) { return lesser(kWarp, 1 << bit_length(items - 1)); }

/// The whole warp must call a lane group's functions together.
struct LaneGroup {
  static constexpr int kWidest = 8;
  int width;
  int lane;

  FK_PORTABLE static int width_for(int dims) { return lesser(kWidest, lanes_for(ceil_div(dims, 4))); }

  __device__ explicit LaneGroup(int dims) : width(width_for(dims)), lane(static_cast<int>(threadIdx.x) & (width - 1)) {}

  template <class T>
  [[nodiscard]] __device__ __forceinline__ T fold(const T (&sums)[4]) const {
    return lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]), lesser(width, kWidest));
  }

  template <class Access>
  [[nodiscard]] __device__ __forceinline__ double distance(const RowBlock& rows, int32_t problem, int32_t row,
                                                           const double* point) const {
    using T = typename Access::T;
    constexpr int kInFlight = sizeof(T) == 8 ? 1 : 2;
    const T* own = rows.row<T>(problem, row);
    const double divisor = Access::divisor(rows, row);
    const int dims = rows.dims;
    double sums[4] = {};
#pragma unroll 1
    for (int base = 0; base < dims; base += kInFlight * kLanes) {
      Quad<T> stored[kInFlight];
      Quad<double> other[kInFlight];
#pragma unroll
      for (int part = 0; part < kInFlight; ++part) {
        stored[part] = Access::load(own, base + part * kLanes + 4 * lane, dims);
        other[part] = Access::load(point, base + part * kLanes + 4 * lane, dims);
      }
#pragma unroll
      for (int part = 0; part < kInFlight; ++part) {
        const Quad<double> values = Access::widen(stored[part], divisor);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const double difference = values.at[i] - other[part].at[i];
          sums[i] = fma(difference, difference, sums[i]);
        }
      }
    }
    return fold(sums);
  }

  /// `unit_divisor`, without its branch, which would split the warp.
  template <class T>
  [[nodiscard]] __device__ __forceinline__ double divisor(const T* row, int dims) const {
    double plain[4] = {};
    double raised[4] = {};
    for (int first = 4 * lane; first < dims; first += kLanes) {
      const Quad<double> values = Access<T, false>::widen(Access<T, false>::load(row, first, dims), 1.0);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        plain[i] = fma(values.at[i], values.at[i], plain[i]);
        raised[i] = fma(values.at[i] * kUnderflowRescue, values.at[i] * kUnderflowRescue, raised[i]);
      }
    }
    const double plain_sum = fold(plain);
    const double raised_sum = fold(raised);
    return unit_divisor([=](double factor) { return factor == 1.0 ? plain_sum : raised_sum; });
  }

  /// Gives the warp's 32 rows from `first` to its lane groups, `visit(row)` at a time, and returns to each lane the
  /// result for row `first + lane`. Rows past `end` repeat the last one.
  template <class Visit>
  __device__ __forceinline__ auto over_warp_rows(int32_t first, int32_t end, Visit visit) const {
    const int32_t group_first = first + static_cast<int>(threadIdx.x) % kWarp - lane;
    decltype(visit(0)) mine = {};
#pragma unroll 1
    for (int turn = 0; turn < width; ++turn) {
      const auto result = visit(lesser(group_first + turn, end - 1));
      if (turn == lane) mine = result;
    }
    return mine;
  }
};

/// `unit_divisor` of the vector `value(j)`, by a whole warp.
template <class Value>
__device__ __forceinline__ double warp_unit_divisor(int dims, Value value) {
  return unit_divisor([&](double factor) {
    double sum = 0;
    for (int j = static_cast<int>(threadIdx.x) % kWarp; j < dims; j += kWarp) {
      const double scaled = value(j) * factor;
      sum = fma(scaled, scaled, sum);
    }
    return lane_sum(sum);
  });
}

__device__ __forceinline__ void add_to(int64_t* word, int64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(word), static_cast<unsigned long long>(value));
}

/// Notes the first of the rows reported, in the form that `SurveyCounters` keeps.
__device__ __forceinline__ void report_row(uint64_t* first, int64_t row) {
  atomicMax(reinterpret_cast<unsigned long long*>(first), ~static_cast<unsigned long long>(row));
}

}  // namespace flashkmeans::kernels
