// Codebooks and labels in the memory of the device that computes.
#pragma once

#include "base/element.hpp"
#include "base/row_block.hpp"

namespace flashkmeans::quantize {

struct Codebooks {
  const double* values = nullptr;   ///< count x clusters x width.
  const int32_t* starts = nullptr;  ///< `count + 1` running totals of the sizes.
  int32_t count = 0;
  int32_t clusters = 0;  ///< The room for each, which a smaller codebook does not fill.
  int32_t width = 0;
  int32_t dims = 0;  ///< Of a row. If it is `width`, every codebook covers every column.

  [[nodiscard]] FK_PORTABLE int32_t size(int32_t book) const { return starts[book + 1] - starts[book]; }
  [[nodiscard]] FK_PORTABLE int32_t first_column(int32_t book) const { return width == dims ? 0 : book * width; }
  [[nodiscard]] FK_PORTABLE const double* codeword(int32_t book, int32_t code) const {
    return values + (int64_t{book} * clusters + code) * width;
  }
};

/// A block's codes, codebook after codebook.
struct Labels {
  int32_t* values = nullptr;
  int64_t rows = 0;

  [[nodiscard]] FK_PORTABLE int32_t* of(int32_t book) const { return values + book * rows; }
};

/// Where float32 or less is used, rows and the first codebook are shifted, and everything is scaled by a power of two.
struct Frame {
  const double* centre = nullptr;
  double scale = 1;  ///< Brings the largest coordinate of any codeword to between 1 and 2.
};

/// Calls `visit` with a pointer of the stored type to one row.
template <class Visitor>
FK_PORTABLE void with_row(const RowBlock& rows, int64_t row, Visitor visit) {
  const int64_t first = row * rows.row_stride;
  switch (rows.type) {
    case DType::u8: return visit(static_cast<const uint8_t*>(rows.values) + first);
    case DType::i8: return visit(static_cast<const int8_t*>(rows.values) + first);
    case DType::f16: return visit(static_cast<const Half*>(rows.values) + first);
    case DType::bf16: return visit(static_cast<const BFloat16*>(rows.values) + first);
    case DType::f32: return visit(static_cast<const float*>(rows.values) + first);
    case DType::f64: return visit(static_cast<const double*>(rows.values) + first);
  }
}

}  // namespace flashkmeans::quantize
