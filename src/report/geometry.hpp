// Distances among the centroids and the sampled rows.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "report/report.hpp"

namespace flashkmeans::report {

/// Points one after another, with the cluster of each.
struct Cloud {
  explicit Cloud(const Run& run) : dims(static_cast<size_t>(run.dims)) {}

  size_t dims;
  std::vector<double> values;
  std::vector<int64_t> clusters;

  [[nodiscard]] size_t size() const { return clusters.size(); }
  [[nodiscard]] std::span<double> point(size_t index) { return {&values[index * dims], dims}; }
  [[nodiscard]] std::span<const double> point(size_t index) const { return {&values[index * dims], dims}; }

  void add_centroid(const Run& run, int64_t cluster);
  /// At most this many, evenly spread. They get unit length where the metric gives it to the centroids.
  void add_sampled_rows(const Run& run, int64_t most);

 private:
  std::span<double> add(int64_t cluster);
};

double dot(std::span<const double> a, std::span<const double> b);
void add_multiple(std::span<double> to, double factor, std::span<const double> from);
void divide_by_largest(std::span<double> values);
void scale_to_unit_length(std::span<double> values);

/// Visits the centroids that have rows, holding few at a time.
void for_each_centroid(const Run& run, const std::function<void(int64_t, std::span<const double>)>& visit);

struct Neighbour {
  int64_t cluster = -1;                                       ///< -1 if no other cluster has rows.
  double distance = std::numeric_limits<double>::infinity();  ///< Not squared.
};

/// For each point, the nearest centroid other than that of its own cluster.
[[nodiscard]] std::vector<Neighbour> nearest_others(const Run& run, const Cloud& cloud);

struct Silhouette {
  double mean = 0;
  int64_t rows = 0;
};

/// The simplified silhouette, which measures to centroids rather than to all rows. More centroids mean fewer rows.
[[nodiscard]] std::optional<Silhouette> silhouette_of_sample(const Run& run);

/// For a result that has no profile of all its rows.
[[nodiscard]] io::Profile profile_of_sample(const Run& run);

}  // namespace flashkmeans::report
