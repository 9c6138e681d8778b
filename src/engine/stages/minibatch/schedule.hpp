#pragma once

#include <cstdint>

namespace flashkmeans::engine {

/// Training reports its running loss this many times. The points come first in a history.
constexpr int kCurvePoints = 32;

/// The sizes and rates of a training. They follow from the shape alone, by arithmetic that is the same everywhere.
struct Schedule {
  Schedule(int64_t rows, int32_t dims, int32_t clusters, double epochs);
  static double default_epochs(int64_t rows, int64_t clusters, bool has_size_limit = false);

  /// The share of the earlier batches that a step keeps.
  [[nodiscard]] double kept(int64_t step) const;
  /// Whether the groups are made again after this step, and whether clusters are split before that.
  [[nodiscard]] bool refiles(int64_t step) const { return (step + 1) % steps_per_round == 0 && step + 1 < steps; }
  [[nodiscard]] bool revives(int64_t step) const;
  /// Whether the search is tried out before this step.
  [[nodiscard]] bool calibrates(int64_t step) const { return step == 0 || step == steps / 4; }
  /// Points of the curve that so many steps have given.
  [[nodiscard]] int points_after(int64_t done) const { return static_cast<int>(done * kCurvePoints / steps); }

  int64_t steps;
  int32_t batch_rows;
  int64_t run_rows;
  int64_t steps_per_round;
  double first_rate;
  int32_t groups;
  int32_t most_groups;  ///< For rows in more far-apart places than `groups`.
};

}  // namespace flashkmeans::engine
