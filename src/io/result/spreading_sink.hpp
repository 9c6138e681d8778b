#pragma once

#include <vector>

#include "flashkmeans/kmeans.hpp"
#include "io/input.hpp"

namespace flashkmeans::io {

/// Takes the results of an input's kept rows, and passes on those of its stored rows. A skipped row has the label -1
/// and the distance NaN, and goes with the next kept row, or else with the last.
class SpreadingSink final : public RowSink {
 public:
  /// The input must have skipped rows.
  SpreadingSink(const Input& input, RowSink& next) : input_(input), next_(next) {}

  [[nodiscard]] bool wants_distances() const override { return next_.wants_distances(); }
  void write(int64_t first, std::span<const int32_t> labels, std::span<const double> distances) override;

 private:
  const Input& input_;
  RowSink& next_;
};

/// The same for lists of `count` nearest centroids.
class SpreadingNearestSink final : public NearestSink {
 public:
  SpreadingNearestSink(const Input& input, int64_t count, NearestSink& next)
      : input_(input), count_(count), next_(next) {}

  void write(int64_t first, std::span<const int32_t> centroids, std::span<const double> distances) override;

 private:
  const Input& input_;
  int64_t count_;
  NearestSink& next_;
};

}  // namespace flashkmeans::io
