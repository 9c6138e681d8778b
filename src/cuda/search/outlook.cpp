#include "cuda/search/outlook.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace flashkmeans::gpu {
namespace {

template <class Measure>
double median_of(std::span<const kernels::RowSample> samples, Measure measure) {
  std::vector<double> values;
  for (const kernels::RowSample& sample : samples) {
    if (const double value = measure(sample); std::isfinite(value)) values.push_back(value);
  }
  std::ranges::sort(values);
  return values.empty() ? NAN : values[values.size() / 2];
}

}  // namespace

int32_t centroids_to_look_at(const engine::Shape& shape) {
  const double affordable = static_cast<double>(shape.rows) * shape.clusters / 16e6;
  return static_cast<int32_t>(
      std::min<double>(shape.clusters, std::clamp<double>(affordable, 128, kernels::SampleArgs::kMostCentroids)));
}

Outlook::Outlook(const engine::Shape& shape, std::span<const kernels::RowSample> samples) {
  usual_distance = median_of(samples, [](const auto& row) { return std::sqrt(double{row.nearest}) / row.scale; });
  // Rows with no structure have all centroids at nearly one distance, and the more so the more dimensions they have.
  const double contrast = median_of(samples, [](const auto& row) { return row.nearest / row.mean; });
  const double apparent_dims =
      median_of(samples, [](const auto& row) { return 2 * row.mean / row.variance * row.mean; });
  // The means of small clusters of noise differ much in length, which is no structure. Noise gives 2 D or more here.
  const double own_dims =
      median_of(samples, [](const auto& row) { return 2 * row.mean / row.own_variance * row.mean; });
  has_structure = contrast < 0.3 || own_dims < 1.3 * shape.dims;
  // Among very many centroids the nearest is much nearer than among those looked at.
  needed_depth = contrast < 0.15 ? 0 : 1.3 * apparent_dims * std::min(1.0, std::sqrt(65536.0 / shape.clusters));

  // A real crowd grows with the centroids, and ties by chance do not. Without structure, every row has a few of those.
  const int64_t by_chance = has_structure ? 2 : 8 * std::ssize(samples);
  int64_t crowded = 0;
  for (const kernels::RowSample& sample : samples) crowded += sample.crowd;
  crowd = static_cast<double>(std::max<int64_t>(0, crowded - by_chance)) * shape.clusters /
          centroids_to_look_at(shape) / static_cast<double>(samples.size());
}

}  // namespace flashkmeans::gpu
