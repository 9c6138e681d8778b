#include "report/projection.hpp"

#include <algorithm>

#include "base/element.hpp"
#include "base/random.hpp"
#include "report/geometry.hpp"

namespace flashkmeans::report {
namespace {

constexpr int64_t kMostRows = 6000;
constexpr int kPowerIterations = 40;

void centre(Cloud& cloud) {
  std::replace_if(cloud.values.begin(), cloud.values.end(), [](double value) { return !is_valid_value(value); }, 0.0);
  std::vector<double> mean(cloud.dims);
  const size_t points = cloud.clusters.size();
  for (size_t i = 0; i < points; ++i) add_multiple(mean, 1, cloud.point(i));
  for (size_t i = 0; i < points; ++i) add_multiple(cloud.point(i), -1 / static_cast<double>(points), mean);
  divide_by_largest(cloud.values);
}

/// Finds the direction of most variance, removes it from the cloud, and returns each point's place along it.
std::vector<double> take_principal_component(Cloud& cloud) {
  const RandomStream random;
  std::vector<double> axis(cloud.dims);
  for (size_t j = 0; j < cloud.dims; ++j) axis[j] = random.uniform(j);
  std::vector<double> places(cloud.clusters.size());
  for (int iteration = 0; iteration < kPowerIterations; ++iteration) {
    std::vector<double> next(cloud.dims);
    for (size_t i = 0; i < places.size(); ++i) add_multiple(next, dot(cloud.point(i), axis), cloud.point(i));
    scale_to_unit_length(next);
    axis.swap(next);
  }
  for (size_t i = 0; i < places.size(); ++i) {
    places[i] = dot(cloud.point(i), axis);
    add_multiple(cloud.point(i), -places[i], axis);
  }
  return places;
}

}  // namespace

Projection project(const Run& run) {
  Projection projection;
  Cloud cloud(run);
  const size_t centroids = run.counts.size();
  for (int64_t cluster = 0; cluster < std::ssize(run.counts); ++cluster) cloud.add_centroid(run, cluster);
  cloud.add_sampled_rows(run, kMostRows);

  centre(cloud);
  const double variance = dot(cloud.values, cloud.values);
  const std::vector<double> x = take_principal_component(cloud);
  const std::vector<double> y = take_principal_component(cloud);
  if (variance > 0) projection.explained = {dot(x, x) / variance, dot(y, y) / variance};
  for (size_t i = 0; i < x.size(); ++i) {
    (i < centroids ? projection.centroids : projection.rows).push_back({x[i], y[i], cloud.clusters[i]});
  }
  return projection;
}

}  // namespace flashkmeans::report
