// The page's pictures, as inline SVG whose colours come from the style sheet.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "report/distribution.hpp"
#include "report/projection.hpp"

namespace flashkmeans::report {

/// The style sheet's class for a cluster.
[[nodiscard]] std::string colour_class(int64_t cluster);

/// Points that lie evenly apart, up to `last` of a unit such as "Iteration".
[[nodiscard]] std::string inertia_chart(std::span<const IterationStats> history, std::string_view unit, double last);

/// The few farthest rows would squeeze all others into one bar, so it may stop short of them.
[[nodiscard]] std::string distance_chart(const Distribution& distances);

struct ClusterShape {
  int64_t rows = 0;
  double spread = 0;
};
[[nodiscard]] std::string shape_chart(std::span<const ClusterShape> clusters);

[[nodiscard]] std::string size_chart(std::span<const int64_t> descending_sizes, double mean);

[[nodiscard]] std::string scatter_chart(const Projection& projection, std::span<const int64_t> counts);

}  // namespace flashkmeans::report
