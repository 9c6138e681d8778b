// The projection of the search. Any axes give the same labels; good ones rule out more centroids.
#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.hpp"

namespace flashkmeans {

struct PrincipalAxes {
  /// The matrix of the axes shortens every squared length by at least this share. docs/bound.md needs that.
  static constexpr double kShortening = 0x1p-9;

  /// Of the points in `sample`, which has `dims` values for each. Asking for over `dims` axes gives some that are 0.
  PrincipalAxes(ThreadPool& threads, std::span<const double> sample, int dims, int count);

  /// About how many points to give for `count` axes, and how long that takes.
  static int64_t useful_points(int count) { return int64_t{16} * (count + 5); }
  static double expected_seconds(int threads, int dims, int count);
  /// With the sample, which is of at most so many points.
  static size_t heap_bytes(int64_t points, int dims, int count);

  /// The first `count` axes, turned among themselves so that the points vary about equally along each. Like `values`.
  [[nodiscard]] std::vector<float> evened(ThreadPool& threads, int count) const;
  static int stride_for(int count);

  std::vector<double> centre;
  /// From the centre to the farthest point, if that is not so far that the others would have no digits left.
  double reach = 0;
  /// The root of the points' mean square about the centre, with outliers drawn in.
  double spread = 0;
  int stride;
  /// [dim][stride], the leading axis first. Each value is exact in fp16.
  std::vector<float> values;

 private:
  std::vector<float> unrounded_;
};

}  // namespace flashkmeans
