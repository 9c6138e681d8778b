#include "engine/stages/minibatch/schedule.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/minibatch/search.hpp"

namespace flashkmeans::engine {

double Schedule::default_epochs(int64_t rows, int64_t clusters, bool has_size_limit) {
  const auto count = static_cast<double>(std::max<int64_t>(rows, 1));
  const auto k = static_cast<double>(clusters);
  // More rows than these gain next to nothing.
  const double plenty = std::max({6e6, 1024 * k, std::min(4096 * k, count / 3)});
  const double epochs = std::min(std::clamp(0x1p21 / count, 3.0, 25.0), plenty / count);
  // Prices take time to settle, and the centroids to follow them.
  return has_size_limit ? std::min(4 * epochs, 25.0) : epochs;
}

Schedule::Schedule(int64_t rows, int32_t dims, int32_t clusters, double epochs) {
  constexpr int64_t kMostRounds = 32;
  constexpr double kFewestSteps = 48;
  static_assert(kFewestSteps >= kCurvePoints);
  const double draws = std::ceil(std::min(epochs * static_cast<double>(rows), 0x1p52));
  // At first a centroid remembers this many rows. The best number grew as the fourth root of all that it will see.
  const double memory = 5.2 * std::sqrt(std::sqrt(draws / clusters));
  const int64_t largest =
      std::min<int64_t>({std::max<int64_t>((1 << 22) / minibatch::quads_for(dims), clusters / 2), 1 << 21, rows});
  const double wanted = std::min(draws / kFewestSteps, 0.7 * memory * clusters);
  batch_rows =
      static_cast<int32_t>(std::clamp(std::ceil(wanted), 1.0, static_cast<double>(std::max<int64_t>(largest, 1))));
  steps = static_cast<int64_t>(std::max(kFewestSteps, std::ceil(draws / batch_rows)));
  // Long enough to read well from a large file, and short enough for a batch to hold a thousand parts of a sorted one.
  run_rows = static_cast<int64_t>(std::bit_floor(
      static_cast<uint64_t>(std::clamp<int64_t>(std::min<int64_t>(rows >> 18, batch_rows >> 9), 1, 256))));
  steps_per_round = ceil_div(steps, kMostRounds) + 1;
  first_rate = std::min(0.9, batch_rows / (memory * clusters));
  const auto balanced = static_cast<int32_t>(std::min(2 * std::sqrt(clusters), clusters / 64.0));
  groups = std::min(clusters, std::clamp(balanced, minibatch::kMostProbes, minibatch::kMostGroups));
  most_groups = std::min(clusters, minibatch::kMostGroups);
}

double Schedule::kept(int64_t step) const {
  const double t = static_cast<double>(step) / static_cast<double>(steps);
  return 1 - first_rate * (1 - t * t * (3 - 2 * t));
}

bool Schedule::revives(int64_t step) const {
  const double t = static_cast<double>(step + 1) / static_cast<double>(steps);
  return t > 0.05 && t < 0.9;
}

}  // namespace flashkmeans::engine
