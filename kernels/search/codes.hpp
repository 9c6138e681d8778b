// Deep projections are rounded to 8-bit *codes*, which the tensor cores multiply twice as fast as fp16, and exactly.
// docs/bound.md derives the bound.
//
// A code starts with columns that add a centroid's half square to its product with a row. Some for the length of what
// the axes leave come next, and then those of the axes.
#pragma once

#include "base/portable.hpp"

namespace flashkmeans::kernels {

constexpr int kLargestCode = 127;

struct CodeColumns {
  int32_t depth = 0;  ///< 64, 96, 128, 192 or 256.

  [[nodiscard]] FK_PORTABLE int first_remainder() const { return depth / 16; }
  [[nodiscard]] FK_PORTABLE int first_axis() const { return first_remainder() + depth / 64; }
  [[nodiscard]] FK_PORTABLE int axes() const { return depth - first_axis(); }
  /// What is taken off every half square, so that their columns can use both signs.
  [[nodiscard]] FK_PORTABLE int32_t middle() const { return first_remainder() * kLargestCode * kLargestCode; }

  /// A column of the remainder, whose length is given in steps. Together they stretch no difference of two lengths.
  template <class Real>
  [[nodiscard]] FK_PORTABLE Real of_remainder(Real steps) const {
    const float share = depth < 128 ? 1 : depth < 192 ? 0.7071F : depth < 256 ? 0.5773F : 0.5F;
    return steps * share - kLargestCode;
  }

  /// A column of a centroid's half square. Times `kLargestCode`, they add up to no more than that less `middle`.
  [[nodiscard]] FK_PORTABLE int of_square(int column, int32_t square) const {
    const int above_least = square / (2 * kLargestCode) - 2 * kLargestCode * column;
    return lesser(greater(above_least, 0), 2 * kLargestCode) - kLargestCode;
  }

  /// Every centroid whose code is within `reach` of a row's scores below this. `square` is that of the row's code.
  [[nodiscard]] FK_PORTABLE int32_t limit(float reach, int32_t square) const {
    const float covered = fminf(fmaf(reach, 1 + 0x1p-16F, 0x1p-6F), 0x1p13F);
    return static_cast<int32_t>(covered * covered / 2) + 2 - square / 2 - middle();
  }
};

/// No score is below this.
constexpr int32_t kNoLimit = -(1 << 28);

/// The byte of a code that holds a column. A thread's products with the axes are then already its matrix fragment.
FK_PORTABLE int code_byte(int column) {
  return column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2;
}

}  // namespace flashkmeans::kernels
