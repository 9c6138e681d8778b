#include "report/geometry.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/distance.hpp"
#include "io/result/distance_tally.hpp"

namespace flashkmeans::report {
namespace {

double squared_distance_to_centroid(const Run& run, std::span<const double> point, int64_t cluster) {
  std::vector<double> centroid(point.size());
  run.read_centroids(cluster, centroid);
  return squared_distance(point.data(), centroid.data(), static_cast<int>(point.size()));
}

}  // namespace

std::span<double> Cloud::add(int64_t cluster) {
  clusters.push_back(cluster);
  values.resize(values.size() + dims);
  return point(size() - 1);
}

void Cloud::add_centroid(const Run& run, int64_t cluster) { run.read_centroids(cluster, add(cluster)); }

void Cloud::add_sampled_rows(const Run& run, int64_t most) {
  constexpr int64_t kMostValues = int64_t{1} << 21;  // Wide rows mean fewer points.
  const int64_t rows = std::ssize(run.sample_labels);
  const int64_t taken = std::min({rows, most, kMostValues / run.dims});
  for (int64_t i = 0; i < taken; ++i) {
    const auto row = static_cast<size_t>(i * rows / taken);
    const std::span<double> added = add(run.sample_labels[row]);
    std::ranges::copy(run.sample.subspan(row * dims, dims), added.begin());
    if (run.metric != Metric::l2) scale_to_unit_length(added);
  }
}

double dot(std::span<const double> a, std::span<const double> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

void add_multiple(std::span<double> to, double factor, std::span<const double> from) {
  for (size_t j = 0; j < to.size(); ++j) to[j] += factor * from[j];
}

void divide_by_largest(std::span<double> values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::fabs(value));
  if (largest == 0) return;
  for (double& value : values) value /= largest;
}

void scale_to_unit_length(std::span<double> values) {
  divide_by_largest(values);
  const double length = std::sqrt(dot(values, values));
  if (length == 0) return;
  for (double& value : values) value /= length;
}

void for_each_centroid(const Run& run, const std::function<void(int64_t, std::span<const double>)>& visit) {
  constexpr int64_t kBlockValues = 1 << 17;
  const int64_t block = kBlockValues / run.dims + 1;
  std::vector<double> values;
  for (int64_t first = 0; first < std::ssize(run.counts); first += block) {
    const int64_t count = std::min(block, std::ssize(run.counts) - first);
    values.resize(count * run.dims);
    run.read_centroids(first, values);
    for (int64_t i = 0; i < count; ++i) {
      if (run.counts[first + i] > 0) visit(first + i, std::span(values).subspan(i * run.dims, run.dims));
    }
  }
}

std::vector<Neighbour> nearest_others(const Run& run, const Cloud& cloud) {
  // Column by column, so that the inner loop runs over points and is vectorised.
  const size_t points = cloud.size();
  std::vector<double> columns(cloud.values.size());
  for (size_t i = 0; i < points; ++i) {
    for (size_t j = 0; j < cloud.dims; ++j) columns[j * points + i] = cloud.point(i)[j];
  }
  std::vector<Neighbour> nearest(points);
  std::vector<double> squares(points);
  for_each_centroid(run, [&](int64_t cluster, std::span<const double> centroid) {
    std::ranges::fill(squares, 0.0);
    for (size_t j = 0; j < cloud.dims; ++j) {
      const double* column = columns.data() + j * points;
      const double value = centroid[j];
      for (size_t i = 0; i < points; ++i) squares[i] += (column[i] - value) * (column[i] - value);
    }
    for (size_t i = 0; i < points; ++i) {
      if (squares[i] < nearest[i].distance && cluster != cloud.clusters[i]) nearest[i] = {cluster, squares[i]};
    }
  });
  for (Neighbour& neighbour : nearest) neighbour.distance = std::sqrt(neighbour.distance);
  return nearest;
}

std::optional<Silhouette> silhouette_of_sample(const Run& run) {
  constexpr int64_t kMostTerms = 2'000'000'000;
  Cloud rows(run);
  rows.add_sampled_rows(run, std::clamp<int64_t>(kMostTerms / run.dims / std::ssize(run.counts), 40, 4000));
  if (rows.size() == 0) return std::nullopt;
  const std::vector<Neighbour> others = nearest_others(run, rows);
  double sum = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (others[i].cluster < 0) return std::nullopt;
    const double own = std::sqrt(squared_distance_to_centroid(run, rows.point(i), rows.clusters[i]));
    if (const double larger = std::max(own, others[i].distance); larger > 0) sum += (others[i].distance - own) / larger;
  }
  return Silhouette{sum / static_cast<double>(rows.size()), std::ssize(rows.clusters)};
}

io::Profile profile_of_sample(const Run& run) {
  io::DistanceTally tally(std::ssize(run.counts));
  std::vector<double> row(run.dims);
  for (size_t i = 0; i < run.sample_labels.size(); ++i) {
    std::ranges::copy(run.sample.subspan(i * row.size(), row.size()), row.begin());
    if (run.metric == Metric::cosine) scale_to_unit_length(row);
    const double distance = squared_distance_to_centroid(run, row, run.sample_labels[i]);
    tally.add(run.sample_row_numbers[i], run.sample_labels.subspan(i, 1), {&distance, 1});
  }
  return tally.profile(run.counts);
}

}  // namespace flashkmeans::report
