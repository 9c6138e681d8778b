// What the fp16 scores prove about float64 distances. docs/bound.md derives every line.
// Lengths are in the filter's frame: centred, then scaled by a power of two. A primed vector is rounded to fp16.
#pragma once

#include "base/portable.hpp"

namespace flashkmeans::kernels {

/// The score of a centroid that must not win: padding, a repeat of an earlier one, or one too far out for fp16.
constexpr float kExcludedScore = 0x1p100F;
/// Values up to this size round to a finite fp16.
constexpr float kLargestOperand = 65504.0F;
constexpr float kSmallestNormal = 0x1p-14F;

struct RowNorms {
  float half_square;  ///< |x'|^2 / 2
  float residual;     ///< At least |x - x'|. Infinite for a row too far out for fp16.
};

struct DistanceBounds {
  float upper;
  float lower;
};

/// Maxima over one problem's centroids. They grow from zero.
struct alignas(16) CentroidExtremes {
  float norm;               ///< |c'|
  float residual;           ///< |c - c'|
  float relative_residual;  ///< (|c - c'| - absolute_residual) / |c'|
  float any_far;            ///< 1 if a centroid is too far out for fp16.
};

struct alignas(16) BoundTerms {
  CentroidExtremes centroids;
  float accumulation;       ///< The error of a score, relative to the largest partial sum.
  float folded_centre;      ///< The centre's length if the rows go to the tensor cores uncentred; otherwise 0.
  float absolute_residual;  ///< Covers fp16 subnormals, and the square root of twice `underflow`.
  float underflow;          ///< What underflow can take from a float64 squared distance.
};

/// `units_per_step`: the error of one 16-deep tensor-core step, in units of 2^-23 of its largest term.
inline float accumulation_error(int steps, float units_per_step) {
  return (static_cast<float>(steps) * units_per_step + 10.0F) * 1.02F * 0x1p-23F;
}

constexpr float kAnyCardUnits = 16;

/// What a row is multiplied by in float32, in place of a division. NaN where float32 cannot do that well.
FK_PORTABLE float float_factor(double divisor) {
  return divisor >= 0x1p-60 && divisor <= 0x1p100 ? static_cast<float>(1 / divisor) : NAN;
}

/// Bounds on |x - c| from its square as float32 sums it over `dims` values, outside the frame.
FK_PORTABLE DistanceBounds float_bounds(float square, float centroid_norm, int dims) {
  const float distance = sqrtf(square);
  const int half_roundings = dims / 32 + 26;
  const float relative = static_cast<float>(half_roundings) * 0x1p-25F;
  const float error = fmaf(distance, relative, fmaf(centroid_norm, 0x1p-22F, 0x1p-55F));
  return error < INFINITY ? DistanceBounds{distance + error, distance - error} : DistanceBounds{INFINITY, 0};
}

class RowBound {
 public:
  FK_PORTABLE RowBound(const BoundTerms& terms, RowNorms row)
      : terms_(terms),
        residual_(row.residual),
        norm_(fmaf(sqrtf(2 * row.half_square), 1 + terms.accumulation, 2 * kSmallestNormal)),
        slack_(3 * terms.accumulation * (norm_ + terms.folded_centre) * (norm_ + terms.folded_centre)),
        rounding_(fmaf(terms.centroids.relative_residual, norm_, terms.absolute_residual + residual_)) {}

  /// At least the distance to a centroid that scored `score` or less.
  [[nodiscard]] FK_PORTABLE float upper(float score) const { return (rounded_upper(score) + rounding_) * stretch(); }

  /// At most the distance to any centroid that scored `score` or more, or is too far out to be scored.
  [[nodiscard]] FK_PORTABLE float lower(float score) const {
    return lower_from_rounded(sqrtf(fmaxf(0.0F, fmaf(2, score, -slack_) * fmaf(-5, terms_.accumulation, 1))));
  }

  /// A centroid that scores above this is farther than `distance`. Infinite if one that is not scored may be as near.
  [[nodiscard]] FK_PORTABLE float score_beyond(float distance) const {
    const float rounded = (distance + rounding_) * fmaf(1.01F, stretch() - 1, 1);
    const float score = fmaf(rounded * rounded, fmaf(6, terms_.accumulation, 1), slack_) / 2;
    return distance < nearest_far() ? score : INFINITY;
  }

  /// At least the distance to a centroid for which |x' - c'|, computed in float32, is `rounded`.
  [[nodiscard]] FK_PORTABLE float upper_from_distance(float rounded) const {
    return (fmaf(rounded + norm_, terms_.accumulation, rounded) + rounding_) * stretch();
  }

  /// At most the distance to such a centroid, which may be too far out to have a finite c'.
  [[nodiscard]] FK_PORTABLE float lower_from_distance(float rounded) const {
    return lower_from_rounded(fmaf(rounded + norm_, -terms_.accumulation, rounded));
  }

  /// A centroid that scores above this is strictly farther than one that scored `best` or less. `best` >= 0.
  /// Infinite if nothing can be ruled out.
  [[nodiscard]] FK_PORTABLE float threshold(float best) const {
    const Rivals rivals = rivals_of(best);
    const auto [reach, norm, residual] = rivals;
    const float twice_largest_sum = fmaf(norm_, norm_, fmaf(reach, reach, norm * fmaf(2, terms_.folded_centre, norm)));
    float margin = fmaf(terms_.accumulation, twice_largest_sum, terms_.underflow);
    margin = fmaf(residual, fmaf(2, reach, residual), margin);
    margin = fmaf(2 * residual_, fminf(norm, reach) + residual, margin);
    return widened(best, margin, rivals);
  }

  /// At least the score that a centroid of this length would have had, if `slope` times its length had not been
  /// taken off.
  [[nodiscard]] FK_PORTABLE static float without_allowance(float score, float slope, float length) {
    return fmaf(1.01F * slope, length, score);
  }
  [[nodiscard]] FK_PORTABLE float longest_centroid() const { return terms_.centroids.norm + kSmallestNormal; }

  /// `threshold` for scores that were lowered by `slope` and got the row's offset last. The centroid that scored
  /// `best` is no longer than `length`.
  [[nodiscard]] FK_PORTABLE float threshold_with_allowance(float best, float slope, float length) const {
    const float plain = without_allowance(best, slope, length);
    const Rivals rivals = rivals_of(plain);
    const float own_slope = error_slope(rivals) + terms_.accumulation * slope;
    float margin = fmaf(0x1p-22F * rivals.reach, rivals.reach, terms_.underflow);
    margin = fmaf(2 * (rivals.reach + rivals.residual + residual_), terms_.absolute_residual, margin);
    margin = fmaf(own_slope + slope, length, margin);
    margin = fmaf(fmaxf(0.0F, fmaf(own_slope, 1 + 0x1p-10F, -slope)), rivals.norm, margin);
    return fminf(threshold(plain), widened(best, margin, rivals));
  }

  /// A slope that suits rows like this one. 0 if centroids are not much shorter than they, where it would do harm.
  [[nodiscard]] FK_PORTABLE float useful_slope(float mean_length) const {
    const float slope = 1.05F * error_slope(rivals_of(norm_ * norm_ / 2));
    return 2 * mean_length < norm_ && slope < norm_ ? slope : 0;
  }

  /// `threshold` for scores that started from `offset` in place of the row's own `half_square`.
  [[nodiscard]] FK_PORTABLE float shifted_threshold(float best, float offset, float half_square) const {
    const float shift = offset - half_square;
    const float error = 1.25F * terms_.accumulation * fmaxf(offset, half_square);
    return fmaxf(best, threshold(fmaxf(0.0F, best - shift + error)) + (shift + error));
  }

 private:
  /// Upper bounds for every centroid that is as near as one that scored `best`.
  struct Rivals {
    float reach;     // |x' - c'|
    float norm;      // |c'|
    float residual;  // |c - c'|
  };

  [[nodiscard]] FK_PORTABLE Rivals rivals_of(float best) const {
    const float reach = fmaf(2, rounding_, rounded_upper(best)) * stretch();
    const float norm = fminf(longest_centroid(), norm_ + reach);
    return {reach, norm,
            fminf(terms_.centroids.residual, fmaf(terms_.centroids.relative_residual, norm, terms_.absolute_residual))};
  }

  [[nodiscard]] FK_PORTABLE float widened(float best, float margin, const Rivals& rivals) const {
    return rivals.reach < nearest_far() ? fmaf(margin, 1 + 0x1p-10F, best) : INFINITY;
  }

  /// How a rival's error grows with its length.
  [[nodiscard]] FK_PORTABLE float error_slope(const Rivals& rivals) const {
    const float accumulating = terms_.accumulation * (norm_ + terms_.folded_centre + rivals.norm / 2);
    return fmaf(rivals.reach + rivals.residual + residual_, terms_.centroids.relative_residual,
                accumulating + residual_);
  }

  /// At least |x' - c'| for a centroid that scored `score` or less.
  [[nodiscard]] FK_PORTABLE float rounded_upper(float score) const {
    return sqrtf(fmaf(2, score, slack_) * fmaf(5, terms_.accumulation, 1));
  }
  /// At most the distance to a centroid for which |x' - c'| is `rounded` or more.
  [[nodiscard]] FK_PORTABLE float lower_from_rounded(float rounded) const {
    return fminf(fmaxf(0.0F, rounded) * (2 - stretch()) - rounding_, nearest_far());
  }
  [[nodiscard]] FK_PORTABLE float stretch() const { return fmaf(3, terms_.centroids.relative_residual, 1 + 0x1p-18F); }
  [[nodiscard]] FK_PORTABLE float nearest_far() const {
    return (terms_.centroids.any_far != 0 ? 0.99F * kLargestOperand : 0x1p80F) - norm_ - residual_;
  }

  BoundTerms terms_;
  float residual_;
  float norm_;      // At least |x'|, with room for subnormal operands.
  float slack_;     // Twice a score's error, less the part that grows with the distance.
  float rounding_;  // At least |x - x'| + |c - c'|, less the part that grows with the distance.
};

}  // namespace flashkmeans::kernels
