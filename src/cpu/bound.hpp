// The error bound of the float32 filter. docs/cpu.md proves it, under the same names.
#pragma once

#include <cmath>

#include "base/distance.hpp"

namespace flashkmeans::cpu {

/// Added to every length. It makes the relative error terms cover float32 underflow as well.
constexpr float kLengthPadding = 0x1p-40F;
/// A longer row could overflow a score. It is compared with every centroid in float64.
constexpr float kLongestRow = 0x1p50F;
/// A longer centroid is not scored. It gets `kFarScore`, which is below its true score for any row that is filtered.
constexpr double kLongestCentroid = 0x1p60;
constexpr float kFarScore = 0x1p110F;

struct Bound {
  double scale;      ///< The power of two that centred values are multiplied by.
  double epsilon;    ///< Relative error of a float32 score.
  double rho;        ///< Relative error of a float64 distance.
  double underflow;  ///< Absolute error of a float64 distance, scaled.

  /// No centroid that scores above this can be as near as the one that scored `best`.
  [[nodiscard]] double threshold(double best, double row_length, double centroid_length) const {
    return best + epsilon * centroid_length * (2 * row_length + centroid_length) + rho * row_length * row_length +
           underflow;
  }

  /// No centroid that scores above this is as near as `distance`, to a row that lies `to_centre` from the centre.
  [[nodiscard]] float limit(double distance, double to_centre, float row_length) const {
    const double score = (distance - to_centre) * scale * scale / 2;
    return row_length <= kLongestRow ? static_cast<float>(threshold(score, row_length, 0)) : HUGE_VALF;
  }
};

inline Bound make_bound(int dims, int scale_exponent) {
  return {.scale = std::ldexp(1.0, scale_exponent),
          .epsilon = 1.02 * (dims + 8) * 0x1p-24,
          .rho = (ceil_div(dims, kLanes) + 9) * 0x1p-53,
          .underflow = std::ldexp(static_cast<double>(dims), 2 * scale_exponent - 1074)};
}

}  // namespace flashkmeans::cpu
