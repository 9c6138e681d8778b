// The centroids and some rows, on the plane in which they vary most.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "report/report.hpp"

namespace flashkmeans::report {

struct ProjectedPoint {
  double x = 0;
  double y = 0;
  int64_t cluster = 0;
};

struct Projection {
  std::vector<ProjectedPoint> centroids;
  std::vector<ProjectedPoint> rows;
  std::array<double, 2> explained = {};  ///< Each axis's share of the points' variance.
};

/// With more, a plane shows nothing but confetti.
constexpr int64_t kMostProjectedClusters = 24;

[[nodiscard]] Projection project(const Run& run);

}  // namespace flashkmeans::report
