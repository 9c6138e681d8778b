// What the scores of sketches prove about distances. docs/bound.md derives every line.
//
// A *sketch* is a point's components along 127 orthonormal axes, and then the length of the *remainder* that they
// leave.
#pragma once

#include "assign/row_state.hpp"
#include "base/element.hpp"

namespace flashkmeans::kernels {

constexpr int kSketchColumns = 128;
constexpr int kSketchAxes = kSketchColumns - 1;
/// The axes' inner products are checked to this.
constexpr double kAxesTolerance = 0x1p-42;
/// The share of its length that a centroid's sketch may be off by, before it is rounded.
constexpr float kCentroidSketchError = 0x1p-16F;

/// At least what the tensor cores' components of a row are off by. `length` is at least that of what they were given.
FK_PORTABLE float components_error(float length, int chunks) {
  constexpr float kRootOfAxes = 11.3F;
  const float units = 2 * kAnyCardUnits + 10 + static_cast<float>(chunks) / 2;
  return 1.02F * kRootOfAxes * units * 0x1p-23F * (length + 0x1p-10F);
}

/// At least the length of a row's remainder. `explained` is the sum of its computed components' squares.
FK_PORTABLE float remainder_bound(RowNorms row, float explained, float error, float accumulation) {
  const float square = 2 * row.half_square;
  const float slack = fmaf(accumulation + 0x1p-18F, square, error * fmaf(2.01F, sqrtf(square), error));
  return fmaf(sqrtf(fmaxf(0.0F, square - explained + slack)), 1 + 0x1p-20F, row.residual);
}

/// A row's sketch keeps its remainder, in fp16, where a row keeps its runner-up.
class SketchBound {
 public:
  FK_PORTABLE SketchBound(const RowBound& bound, PackedNorms norms) : bound_(bound), norms_(norms) {}

  /// At least the distance to a centroid that scored `score` or less, and whose remainder is no longer than given.
  /// One that scores above `RowBound::score_beyond` of this is strictly farther.
  [[nodiscard]] FK_PORTABLE float upper(float score, float remainder) const {
    const float own = to_float(Half{static_cast<uint16_t>(norms_.residual_and_runner_up)});
    const float between_sketches = bound_.upper(score);
    return sqrtf(fmaf(between_sketches, between_sketches, 4 * own * remainder)) * (1 + 0x1p-18F);
  }

  /// At most the distance to any centroid that scored `score` or more.
  [[nodiscard]] FK_PORTABLE float lower(float score) const {
    const RowNorms norms = norms_.unpack();
    const float length = fmaf(2, norms.residual + kSmallestNormal, sqrtf(2 * norms.half_square));
    const float overstated = length * fmaf(10, norms.residual, 0x1p-7F * length);
    const float between_sketches = fmaxf(0.0F, bound_.lower(score));
    return sqrtf(fmaxf(0.0F, fmaf(between_sketches, between_sketches, -overstated))) * (1 - 0x1p-20F);
  }

 private:
  const RowBound& bound_;
  PackedNorms norms_;
};

}  // namespace flashkmeans::kernels
