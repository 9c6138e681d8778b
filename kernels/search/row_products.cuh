// A warp multiplies 32 rows by up to four cells. It reads the rows as they are stored, and rounds them about a
// centre.
//
// The four lanes of a quad hold the scores of its four rows, and each of them answers for one of those rows.
#pragma once

#include "common/lane_group.cuh"
#include "ptx/async.cuh"
#include "ptx/mma.cuh"
#include "search/search.hpp"

namespace flashkmeans::kernels {

constexpr int kQuadRows = 4;

__device__ __forceinline__ int lane_number() { return static_cast<int>(threadIdx.x) % kWarp; }
__device__ __forceinline__ int quad_thread() { return static_cast<int>(threadIdx.x) % 4; }

template <class T>
__device__ __forceinline__ T of_quad_row(T own, int row) {
  return __shfl_sync(kWholeWarp, own, row, 4);
}

__device__ __forceinline__ uint32_t two_halves(float low, float high) {
  return bits_as<uint32_t>(__floats2half2_rn(low, high));
}

__device__ __forceinline__ float add_squares(uint32_t halves, float sum) {
  const float2 values = __half22float2(bits_as<__half2>(halves));
  return fmaf(values.x, values.x, fmaf(values.y, values.y, sum));
}

__device__ __forceinline__ float quad_total(const float (&values)[kQuadRows]) {
  return across_quad(values, [](float a, float b) { return a + b; });
}

__device__ __forceinline__ float quad_least(const float (&values)[kQuadRows]) {
  return across_quad(values, [](float a, float b) { return fminf(a, b); });
}

/// A thread's scores of a row, as `tile_column` numbers them.
constexpr int kThreadScores = 32;

struct RowProducts {
  float fragments[kQuadRows / 2][2 * kThreadScores];

  __device__ __forceinline__ float& at(int row, int index) {
    return fragments[row / 2][index / 2 * 4 + row % 2 * 2 + index % 2];
  }
};

/// What rows of type T are shifted in.
template <class T>
using RealOf = std::conditional_t<sizeof(T) == 8, double, float>;

template <class T>
__device__ __forceinline__ const RealOf<T>* centre_of(const SearchFrame& frame, int32_t index, int dims) {
  const int64_t first = int64_t{index} * round_up(dims, kChunkDims);
  if constexpr (sizeof(T) == 8) {
    return frame.centres + first;
  } else {
    return frame.float_centres + first;
  }
}

/// Asks for a row ahead of its use.
template <class T>
__device__ __forceinline__ void prefetch_row(const RowBlock& rows, int32_t row) {
  constexpr int kLineValues = 128 / sizeof(T);
#pragma unroll 1
  for (int dim = 0; dim < lesser(rows.dims, 32 * kLineValues); dim += kLineValues)
    ptx::prefetch(rows.row<T>(0, row) + dim);
}

/// Eight values of each of the quad's rows at a time.
template <class T>
class RowReader {
 public:
  using Real = RealOf<T>;

  __device__ __forceinline__ RowReader(const RowBlock& rows, int32_t own_row, double scale, const Real* centre)
      : dims_(rows.dims),
        is_aligned_((rows.dims | rows.row_stride) % 8 == 0 &&
                    reinterpret_cast<uintptr_t>(rows.values) % alignof(Eight) == 0),
        centre_(centre),
        factor_(static_cast<Real>(scale)) {
    if (rows.divisors != nullptr) {
      const double factor = scale / rows.divisors[own_row];
      factor_ = factor >= 0x1p-100 && factor <= 0x1p100 ? static_cast<Real>(factor) : NAN;
    }
#pragma unroll
    for (int row = 0; row < kQuadRows; ++row)
      values_[row] = rows.row<T>(0, of_quad_row(own_row, row)) + 8 * quad_thread();
    request(0);
  }

  /// Starts the loads. Float64 rows would not fit in the registers, and are loaded when they are needed.
  __device__ __forceinline__ void request(int chunk) {
    if constexpr (sizeof(T) < 8) {
      if (is_aligned_) {
#pragma unroll
        for (int row = 0; row < kQuadRows; ++row) requested_[row] = load_whole(row, chunk);
      } else {
#pragma unroll
        for (int row = 0; row < kQuadRows; ++row) requested_[row] = load_singly(row, chunk);
      }
    }
  }

  /// The requested values in fp16.
  __device__ __forceinline__ void round(int chunk, uint4 (&halves)[kQuadRows]) const {
    const auto* middles = reinterpret_cast<const Quad<Real>*>(centre_ + chunk * kChunkDims + 8 * quad_thread());
    const Quad<Real> centre[2] = {middles[0], middles[1]};
#pragma unroll
    for (int row = 0; row < kQuadRows; ++row) {
      const auto stored = bits_as<Values>(sizeof(T) < 8 ? requested_[row] : load(row, chunk));
      const Real factor = of_quad_row(factor_, row);
      const auto shifted = [&](int i) {
        if constexpr (sizeof(T) == 8) {
          return static_cast<float>(fma(stored.at[i], factor, -centre[i / 4].at[i % 4]));
        } else {
          return fmaf(to_float(stored.at[i]), factor, -centre[i / 4].at[i % 4]);
        }
      };
      halves[row] = {two_halves(shifted(0), shifted(1)), two_halves(shifted(2), shifted(3)),
                     two_halves(shifted(4), shifted(5)), two_halves(shifted(6), shifted(7))};
    }
  }

 private:
  struct Values {
    T at[8];
  };
  using Words = std::conditional_t<sizeof(T) == 1, uint2, uint4>;
  struct Eight {
    Words words[sizeof(Values) / sizeof(Words)];
  };

  [[nodiscard]] __device__ __forceinline__ int values_left(int chunk) const {
    return dims_ - chunk * kChunkDims - 8 * quad_thread();
  }

  [[nodiscard]] __device__ __forceinline__ Eight load_whole(int row, int chunk) const {
    Eight eight = {};
    if (values_left(chunk) > 0) eight = *reinterpret_cast<const Eight*>(values_[row] + chunk * kChunkDims);
    return eight;
  }

  [[nodiscard]] __device__ __forceinline__ Eight load_singly(int row, int chunk) const {
    Values values = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i < values_left(chunk)) values.at[i] = values_[row][chunk * kChunkDims + i];
    }
    return bits_as<Eight>(values);
  }

  [[nodiscard]] __device__ __forceinline__ Eight load(int row, int chunk) const {
    return is_aligned_ ? load_whole(row, chunk) : load_singly(row, chunk);
  }

  int dims_;
  bool is_aligned_;
  const Real* centre_;
  Real factor_;
  const T* values_[kQuadRows];
  Eight requested_[kQuadRows] = {};
};

/// Adds the products with the `cells` from `tiles` on. Returns the square of the lane's own rounded row.
template <class T>
__device__ __forceinline__ float multiply_rows(RowReader<T>& reader, int dims, const uint4* tiles, int cells,
                                               RowProducts& products) {
  constexpr int kCellChunkPieces = kCellPlaces * 4;
  const int chunks = ceil_div(dims, kChunkDims);
  __builtin_assume(chunks > 0 && cells > 0);
  float squares[kQuadRows] = {};
  tiles += lane_number();
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk, tiles += kCellChunkPieces) {
    uint4 rows[kQuadRows];
    reader.round(chunk, rows);
    if (chunk + 1 < chunks) reader.request(chunk + 1);
#pragma unroll
    for (int row = 0; row < kQuadRows; ++row) {
      const uint4 own = rows[row];
      squares[row] = add_squares(own.x, add_squares(own.y, add_squares(own.z, add_squares(own.w, squares[row]))));
    }
#pragma unroll
    for (int cell = 0; cell < kGroupCells; ++cell) {
      if (cell >= cells) break;
#pragma unroll
      for (int eight = 0; eight < 4; ++eight) {
        const uint4 others = tiles[cell * chunks * kCellChunkPieces + eight * kWarp];
#pragma unroll
        for (int half = 0; half < kQuadRows / 2; ++half) {
          const uint4 a = rows[2 * half];
          const uint4 b = rows[2 * half + 1];
          float* sums = &products.fragments[half][16 * cell + 4 * eight];
          ptx::mma<false>(sums, {a.x, b.x, a.y, b.y}, others.x, others.y);
          ptx::mma<false>(sums, {a.z, b.z, a.w, b.w}, others.z, others.w);
        }
      }
    }
  }
  return quad_total(squares);
}

}  // namespace flashkmeans::kernels
