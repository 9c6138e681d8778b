#pragma once

#include "base/portable.hpp"

namespace flashkmeans::quantize {

/// out = scale * (a b) + keep * start, with the same bits everywhere: each element of a b starts at 0 and takes one
/// `fma` for each depth, in ascending order. `out` may be `start`, but neither factor.
template <class T>
struct MatrixProduct {
  int32_t rows = 0;
  int32_t columns = 0;
  int32_t depth = 0;
  const T* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_depth_stride = 1;
  const T* b = nullptr;
  int64_t b_stride = 0;
  T* out = nullptr;
  int64_t out_stride = 0;
  T scale = 1;
  T keep = 1;
  const T* start = nullptr;  ///< Null means none.
  int64_t start_stride = 0;  ///< 0 gives every row the same.
  bool distances = false;    ///< Sums (a - b)^2 in place of a b. Only for float32.

  FK_PORTABLE void finish(int64_t row, int32_t column, T sum) const {
    out[row * out_stride + column] =
        start != nullptr ? scale * sum + keep * start[row * start_stride + column] : scale * sum;
  }
};

/// Of dense matrices.
template <class T>
MatrixProduct<T> product_of(const T* a, const T* b, T* out, int64_t rows, int64_t columns, int64_t depth) {
  return {.rows = static_cast<int32_t>(rows),
          .columns = static_cast<int32_t>(columns),
          .depth = static_cast<int32_t>(depth),
          .a = a,
          .a_row_stride = depth,
          .b = b,
          .b_stride = columns,
          .out = out,
          .out_stride = columns};
}

}  // namespace flashkmeans::quantize
