// A warp reads 16 rows as they are stored, and rounds them to fp16 about a centre.
#pragma once

#include "common/quads.cuh"
#include "ptx/async.cuh"
#include "search/search.hpp"

namespace flashkmeans::kernels {

/// What rows of type T are shifted in.
template <class T>
using RealOf = std::conditional_t<sizeof(T) == 8, double, float>;

template <class T>
__device__ __forceinline__ const RealOf<T>* centre_of(const SearchFrame& frame, int32_t index, int dims) {
  const int64_t first = int64_t{index} * padded_dims(dims);
  if constexpr (sizeof(T) == 8) {
    return frame.centres + first;
  } else {
    return frame.float_centres + first;
  }
}

/// Of a row. The older a card's matrix instruction is, the fewer registers it leaves.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kBytesOnTheirWay = 256;
#elif __CUDA_ARCH__ >= 800
constexpr int kBytesOnTheirWay = 128;
#else
constexpr int kBytesOnTheirWay = 64;
#endif

/// A thread takes eight values of each chunk of the quad's two rows.
template <class T>
class RowReader {
 public:
  using Real = RealOf<T>;
  /// Requested at once.
  static constexpr int kChunks = kDimsMultiple * sizeof(T) <= kBytesOnTheirWay ? 2 : 1;
  static constexpr int kDims = kChunks * kChunkDims;

  __device__ __forceinline__ RowReader(const RowBlock& rows, int32_t own_row, double scale) : rows_(rows) {
    start(own_row, scale);
  }

  /// Moves on to other rows.
  __device__ __forceinline__ void start(int32_t own_row, double scale) {
    Real factor = static_cast<Real>(scale);
    if (rows_.divisors != nullptr) {
      const double exact = scale / rows_.divisors[own_row];
      factor = exact >= 0x1p-100 && exact <= 0x1p100 ? static_cast<Real>(exact) : NAN;
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      values_[row] = rows_.row<T>(0, of_quad_row(own_row, row)) + 8 * quad_thread();
      factors_[row] = of_quad_row(factor, row);
    }
    request(0);
    prefetch(kDims);
  }

  /// Starts the loads. Float64 rows would not fit in the registers, and are loaded when they are needed.
  __device__ __forceinline__ void request(int dim) {
    prefetch(dim + 2 * kDims);
    if constexpr (sizeof(T) < 8) {
      if (is_aligned()) {
#pragma unroll
        for (int i = 0; i < 2 * kChunks; ++i) requested_[i] = load_whole(i % 2, dim + i / 2 * kChunkDims);
      } else if constexpr (sizeof(T) <= 2) {
        load_in_twos(dim);
      } else {
#pragma unroll
        for (int i = 0; i < 2 * kChunks; ++i) requested_[i] = load_singly(i % 2, dim + i / 2 * kChunkDims);
      }
    }
  }

  /// The requested values as fragments. `centre` starts at the same dimension.
  __device__ __forceinline__ void round(int dim, const Real* centre, uint4 (&fragments)[2 * kChunks]) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Real* middle = centre + chunk * kChunkDims + 8 * quad_thread();
      uint32_t halves[2][4];
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const auto stored = bits_as<Values>(sizeof(T) < 8 ? requested_[2 * chunk + row] : load_singly(row, dim));
#pragma unroll
        for (int part = 0; part < 2; ++part) {
          const Quad<Real> four = reinterpret_cast<const Quad<Real>*>(middle)[part];
          const auto shifted = [&](int i) {
            if constexpr (sizeof(T) == 8) {
              return static_cast<float>(fma(stored.at[4 * part + i], factors_[row], -four.at[i]));
            } else {
              return fmaf(to_float(stored.at[4 * part + i]), factors_[row], -four.at[i]);
            }
          };
          halves[row][2 * part] = two_halves(shifted(0), shifted(1));
          halves[row][2 * part + 1] = two_halves(shifted(2), shifted(3));
        }
      }
      fragments[2 * chunk] = {halves[0][0], halves[1][0], halves[0][1], halves[1][1]};
      fragments[2 * chunk + 1] = {halves[0][2], halves[1][2], halves[0][3], halves[1][3]};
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

  [[nodiscard]] __device__ __forceinline__ bool is_aligned() const {
    return (rows_.dims | rows_.row_stride) % 8 == 0 && reinterpret_cast<uintptr_t>(rows_.values) % alignof(Eight) == 0;
  }

  [[nodiscard]] __device__ __forceinline__ int values_left(int dim) const {
    return rows_.dims - dim - 8 * quad_thread();
  }

  __device__ __forceinline__ void prefetch(int dim) const {
    const int line = quad_thread() / 2 * 128 / static_cast<int>(sizeof(T));
    if (line < kDims && values_left(dim + line) > 0)
      ptx::prefetch((own_of_two() == 0 ? values_[0] : values_[1]) + dim + line);
  }

  [[nodiscard]] __device__ __forceinline__ Eight load_whole(int row, int dim) const {
    Eight eight = {};
    if (values_left(dim) > 0) eight = *reinterpret_cast<const Eight*>(values_[row] + dim);
    return eight;
  }

  [[nodiscard]] __device__ __forceinline__ Eight load_singly(int row, int dim) const {
    Values values = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i < values_left(dim)) values.at[i] = values_[row][dim + i];
    }
    return bits_as<Eight>(values);
  }

  /// A register for each small value would be too many, so they are shifted in two at a time.
  __device__ __forceinline__ void load_in_twos(int dim) {
    using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
    struct Shifted {
      uint32_t words[2 * sizeof(T)];
    } shifted[2 * kChunks] = {};
#pragma unroll 1
    for (int first = dim; first < dim + 8; first += 2) {
#pragma unroll
      for (int i = 0; i < 2 * kChunks; ++i) {
        const auto load = [&](int at) -> uint32_t {
          return values_left(at) > 0 ? reinterpret_cast<const Bits*>(values_[i % 2])[at] : 0;
        };
        const int at = first + i / 2 * kChunkDims;
        const uint32_t two = load(at) | load(at + 1) << 8 * sizeof(T);
        auto& words = shifted[i].words;
#pragma unroll
        for (size_t word = 0; word < 2 * sizeof(T); ++word)
          words[word] = __funnelshift_rc(words[word], word + 1 < 2 * sizeof(T) ? words[word + 1] : two, 16 * sizeof(T));
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kChunks; ++i) requested_[i] = bits_as<Eight>(shifted[i]);
  }

  const RowBlock& rows_;
  Real factors_[2] = {};
  const T* values_[2] = {};
  Eight requested_[2 * kChunks] = {};
};

}  // namespace flashkmeans::kernels
