// The records that the Lloyd driver and a back end exchange through device memory.
#pragma once

#include "base/exact_sum.hpp"
#include "base/random.hpp"

namespace flashkmeans {

/// Extremes of magnitudes as `magnitude_key`s. All fields grow by `max` from 0, so zeroed memory is an empty range.
struct MagnitudeRange {
  uint32_t largest;
  uint32_t smallest_negated;  ///< 0 - key of the smallest value that is not zero; 0 if there is none.
};

/// The upper half of a magnitude's float64 bits; 0 only for zero.
FK_PORTABLE uint32_t magnitude_key(double value) {
  const auto bits = bits_as<uint64_t>(value);
  return (static_cast<uint32_t>(bits >> 32) & 0x7fffffffU) | static_cast<uint32_t>(static_cast<uint32_t>(bits) != 0);
}

/// What the first pass learns about all problems together. It starts as zeros.
struct SurveyCounters {
  MagnitudeRange values;  ///< After division by the row's divisor, if there is one.
  MagnitudeRange weights;
  uint64_t bad_row;          ///< The complement of the first row with an invalid value; 0 if there is none.
  uint64_t bad_weight;       ///< Likewise.
  uint64_t bad_centroid;     ///< Likewise, from `Ops::widen`.
  uint64_t old_fingerprint;  ///< The sum of `old_row_fingerprint` over the rows.
  uint64_t fingerprint;      ///< From `Ops::fingerprint`.
};

/// A weight counts as the column after the last, and is 1 where there are none.
FK_PORTABLE uint64_t value_fingerprint(int64_t row, int32_t column, int32_t dims, double value) {
  return RandomStream{bits_as<uint64_t>(value + 0.0)}.bits(row * (dims + 1) + column);
}

/// What the checkpoints of version 0.1.0 identify their rows by.
FK_PORTABLE uint64_t old_row_fingerprint(int64_t row, double distance_to_origin, double weight) {
  return mix_bits(RandomStream{bits_as<uint64_t>(distance_to_origin)}.bits(row) + bits_as<uint64_t>(weight));
}

/// One problem's squared distances to its origin. It starts as zeros.
struct Scatter {
  WideSum plain;
  WideSum weighted;  ///< Filled only if there are weights.
};

/// The exact sums of one problem, as 64-bit words. A cluster has `values.limbs` runs of `dims` words, then the limbs
/// of its weight (none without weights), then its row count. After the last cluster, one word counts label changes.
struct SumLayout {
  FixedPoint values;
  FixedPoint weights;
  int32_t dims = 0;
  int32_t clusters = 0;

  [[nodiscard]] FK_PORTABLE int64_t weight_word() const { return int64_t{values.limbs} * dims; }
  [[nodiscard]] FK_PORTABLE int64_t count_word() const { return weight_word() + weights.limbs; }
  [[nodiscard]] FK_PORTABLE int64_t cluster_words() const { return count_word() + 1; }
  [[nodiscard]] FK_PORTABLE int64_t changes_word() const { return cluster_words() * clusters; }
  [[nodiscard]] FK_PORTABLE int64_t problem_words() const { return changes_word() + 1; }

  [[nodiscard]] FK_PORTABLE int64_t cluster_word(int32_t problem, int32_t label) const {
    return problem * problem_words() + label * cluster_words();
  }

  /// A cluster's total weight, or its row count where there are no weights. 0 means that it is empty.
  [[nodiscard]] FK_PORTABLE double mass(const int64_t* cluster) const {
    return weights.limbs > 0 ? round_exact(weights, cluster + weight_word(), 1)
                             : static_cast<double>(cluster[count_word()]);
  }
};

enum class RunState : int32_t { running, needs_refill, needs_measuring, converged, exhausted };

struct RunStatus {
  RunState state;
  int32_t iterations;
  double shift_threshold;
  double most_explained;  ///< Above this, too few digits of the scatter are left to give the inertia.
};

struct IterationRecord {
  double shift;      ///< `sum_over_clusters` of the squared distance from the old centroid to the new.
  double explained;  ///< `sum_over_clusters` of mass * (|mean - origin|^2 - |mean - new centroid|^2).
  int64_t changes;   ///< The sums' change counter, which is never reset.
};

constexpr int kHistoryDepth = 32;

/// Ends an iteration of one problem. `history` is that problem's ring.
FK_PORTABLE void close_iteration(RunStatus& status, IterationRecord* history, const IterationRecord& record,
                                 int max_iter, double most_explained) {
  history[status.iterations % kHistoryDepth] = record;
  ++status.iterations;
  if (record.shift <= status.shift_threshold) {
    status.state = RunState::converged;
  } else if (status.iterations >= max_iter) {
    status.state = RunState::exhausted;
  } else if (record.explained > greater(status.most_explained, most_explained)) {
    status.state = RunState::needs_measuring;
  }
}

}  // namespace flashkmeans
