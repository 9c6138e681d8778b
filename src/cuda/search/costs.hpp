// Rough times, in clocks of one multiprocessor for each row. They only decide whether to search, and how.
#pragma once

#include <array>

#include "cuda/tiling.hpp"
#include "search/search.hpp"

namespace flashkmeans::gpu {

inline constexpr std::array kSearchDepths = {16, 32, 48, 64, 96, 128};

/// How a search is run.
struct SearchMethod {
  int32_t depth = kernels::kBallDepth;
  bool sweeps = false;  ///< Otherwise groups are ruled out as balls.
  double pairs = 0;     ///< Of a row, in a trial.
  double given_up = 0;  ///< Share of the rows, likewise.

  [[nodiscard]] int probes() const { return sweeps ? 3 : 2; }
  /// On real rows, twice the depth leaves about a quarter of the pairs.
  [[nodiscard]] SearchMethod foreseen_at(int32_t deeper) const {
    const double share = sweeps && deeper > depth ? static_cast<double>(depth) / deeper : 1;
    return {greater(depth, deeper), sweeps, pairs * share * share, given_up};
  }
};

class SearchCosts {
 public:
  /// `crowd` is how many centroids the filter leaves each row to measure.
  SearchCosts(const engine::Shape& shape, const Tiling& tiling, const Card& card, double crowd)
      : dims_(shape.dims),
        row_bytes_(shape.dims * size_of(shape.type)),
        products_per_clock_(tiling.format.for_wgmma ? 1800 : 800),
        seconds_per_clock_(static_cast<double>(shape.rows) / card.multiprocessors / 1.7e9),
        scoring_(shape.clusters * greater(tiling.format.depth / products_per_clock_, 1.0 / 30)),
        measuring_(crowd * (8 + 0.7 * shape.dims)) {}

  [[nodiscard]] double filter() const { return scoring_ + measuring_; }
  [[nodiscard]] bool is_crowded() const { return measuring_ > scoring_; }
  /// As a share of scoring every centroid.
  [[nodiscard]] double share(double clocks) const { return clocks / scoring_; }
  [[nodiscard]] double seconds(double clocks) const { return clocks * seconds_per_clock_; }

  [[nodiscard]] double search(const SearchMethod& method, int32_t groups, int32_t cells) const {
    const double product = greater(method.depth, 20) / products_per_clock_;
    const double ruling_out = method.sweeps ? cells * kernels::kCellPlaces * product : groups * 0.05;
    return 12 + row_bytes_ / 13 + groups * (0.03 + 3 * product) + ruling_out +
           method.pairs * (16 + greater(row_bytes_ / 10, dims_ / 4)) + method.given_up * filter();
  }

 private:
  double dims_;
  double row_bytes_;
  double products_per_clock_;
  double seconds_per_clock_;
  double scoring_;
  double measuring_;
};

}  // namespace flashkmeans::gpu
