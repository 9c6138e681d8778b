#include "report/traits.hpp"

#include <algorithm>
#include <cmath>

#include "report/geometry.hpp"

namespace flashkmeans::report {
namespace {

/// Welford's weighted mean and variance of each column. A constant column gets exactly no variance.
struct Moments {
  explicit Moments(int64_t dims) : means(dims), squares(dims) {}

  void add(std::span<const double> point, double weight) {
    total += weight;
    for (size_t j = 0; j < point.size(); ++j) {
      const double step = point[j] - means[j];
      means[j] += step * (weight / total);
      squares[j] += weight * step * (point[j] - means[j]);
    }
  }
  [[nodiscard]] double variance(size_t column) const { return total > 0 ? squares[column] / total : 0; }

  std::vector<double> means;
  std::vector<double> squares;
  double total = 0;
};

}  // namespace

ColumnScales::ColumnScales(const Run& run) : deviations_(run.dims) {
  Moments centroids(run.dims);
  for_each_centroid(run, [&](int64_t cluster, std::span<const double> centroid) {
    centroids.add(centroid, static_cast<double>(run.counts[cluster]));
  });
  Cloud sample(run);
  sample.add_sampled_rows(run, std::ssize(run.sample_labels));
  Moments rows(run.dims);
  for (size_t i = 0; i < sample.size(); ++i) rows.add(sample.point(i), 1);

  means_ = centroids.means;
  for (size_t j = 0; j < means_.size(); ++j) {
    // The rows vary at least as much as the centroids, though a sample may miss a rare cluster. Centroids of a constant
    // column differ by their rounding.
    deviations_[j] =
        std::max(std::sqrt(std::max(rows.variance(j), centroids.variance(j))), std::fabs(means_[j]) * 1e-12);
  }
}

std::vector<Trait> ColumnScales::traits_of(std::span<const double> centroid) const {
  constexpr size_t kMostTraits = 3;
  constexpr double kLeastDeviations = 0.3;
  std::vector<Trait> traits;
  for (size_t j = 0; j < centroid.size(); ++j) {
    const double deviations = deviations_[j] > 0 ? (centroid[j] - means_[j]) / deviations_[j] : 0;
    if (std::fabs(deviations) >= kLeastDeviations) traits.push_back({j, centroid[j], deviations});
  }
  std::ranges::stable_sort(traits, std::greater(), [](const Trait& trait) { return std::fabs(trait.deviations); });
  traits.resize(std::min(traits.size(), kMostTraits));
  return traits;
}

}  // namespace flashkmeans::report
