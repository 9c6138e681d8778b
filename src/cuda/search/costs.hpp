// Rough times, in clocks of one multiprocessor for each row. They only decide whether to search, and how.
#pragma once

#include <array>
#include <cmath>

#include "cuda/tiling.hpp"
#include "search/search.hpp"
#include "sketch/bound.hpp"

namespace flashkmeans::gpu {

inline constexpr std::array kSearchDepths = {16, 32, 64, 96, 128, 192, 256};
constexpr int32_t kTrialRows = 4096;

/// How a search is run.
struct SearchMethod {
  int32_t depth = kernels::kBallDepth;
  bool sweeps = false;  ///< Otherwise groups are ruled out as balls.
  double pairs = 0;     ///< Of a row, in a trial.
  double given_up = 0;  ///< Share of the rows, likewise.

  /// Rows that need few columns may need all the digits of fp16.
  [[nodiscard]] bool is_coded() const { return depth >= 64; }
  [[nodiscard]] int32_t swept_bytes() const { return is_coded() ? depth : 2 * depth; }
  /// Of the projection in fp16.
  [[nodiscard]] int32_t projected_depth() const { return depth <= 64 ? depth : depth < 128 ? 64 : 128; }
  [[nodiscard]] int axes() const {
    return greater(projected_depth() - kernels::kLeadingColumns, is_coded() ? kernels::CodeColumns{depth}.axes() : 0);
  }
  [[nodiscard]] int probes() const { return depth >= 128 ? 4 : is_coded() ? 3 : 2; }
  /// On real rows, twice the depth leaves an eighth of the pairs at best.
  [[nodiscard]] SearchMethod at_best_with(int32_t deeper) const {
    const double share = sweeps ? std::pow(static_cast<double>(depth) / deeper, 3) : 0;
    return {deeper, true, greater(1.0, pairs * share)};
  }
};

/// What sketches leave to do, for each row of a trial.
struct SketchTrial {
  double left = 0;        ///< Rows that are filtered in full.
  double candidates = 0;  ///< That are measured.
  double crowd = 0;       ///< Likewise, of rows that have very many even after the full filter.
};

class SearchCosts {
 public:
  /// `crowd` is how many centroids the filter leaves each row to measure.
  SearchCosts(const engine::Shape& shape, const Tiling& tiling, const Card& card, double crowd)
      : worthwhile_share_(tiling.most_movers == 0                      ? 0.85
                          : shape.rows >= int64_t{32} * shape.clusters ? 0.45
                                                                       : 0.3),
        clusters_(shape.clusters),
        dims_(shape.dims),
        row_bytes_(shape.dims * size_of(shape.type)),
        products_per_clock_(tiling.format.for_wgmma ? 1550 : 800),
        seconds_per_clock_(static_cast<double>(shape.rows) / card.multiprocessors / 1.7e9),
        packing_((2.5e-4 + 1e-10 * shape.clusters * shape.dims) / seconds_per_clock_),
        scoring_(shape.clusters * greater(tiling.format.depth / products_per_clock_, 1.0 / 30)),
        measuring_(crowd * (8 + 0.7 * shape.dims)),
        sketching_(shape.dims * (shape.repeats_passes() && shape.rows == shape.block_rows ? 0.04 : 0.37)) {}

  [[nodiscard]] double filter() const { return scoring_ + measuring_; }
  /// The most that a search may take. The filter leaves better bounds, with which skipping soon halves its time,
  /// and sooner where clusters are small.
  [[nodiscard]] double worthwhile() const { return worthwhile_share_ * filter(); }
  [[nodiscard]] bool is_crowded() const { return measuring_ > scoring_; }
  /// As a share of scoring every centroid.
  [[nodiscard]] double share(double clocks) const { return clocks / scoring_; }
  [[nodiscard]] double seconds(double clocks) const { return clocks * seconds_per_clock_; }

  [[nodiscard]] double search(const SearchMethod& method) const {
    const double groups = clusters_ / 87;  // They are about two thirds full, and their cells seven eighths.
    const double reading = 20 + row_bytes_ / 13;
    const double encoding = method.is_coded() ? ceil_div(method.depth, 128) * reading : 0;
    const double probing = groups * (0.09 + 0.001 * method.projected_depth());
    const double swept = greater(method.swept_bytes(), 80) / (2.5 * products_per_clock_);
    const double ruling_out = method.sweeps ? clusters_ * 8 / 7 * swept : groups * 0.05;
    return packing_ + reading + encoding + probing + ruling_out + method.pairs * (reading + 10) +
           method.given_up * filter();
  }

  [[nodiscard]] double sketches(const SketchTrial& trial) const {
    return packing_ / 2 + sketching_ + clusters_ * kernels::kSketchColumns / products_per_clock_ +
           (trial.candidates + trial.crowd) * (row_bytes_ + 4 * dims_) / 33 + trial.left * scoring_;
  }
  /// Both have the same crowds to measure. The filter must read whole rows.
  [[nodiscard]] bool sketches_beat_the_filter(const SketchTrial& trial) const {
    return sketches({trial.left, trial.candidates}) < 0.7 * scoring_ + dims_ / 16;
  }

 private:
  double worthwhile_share_;
  double clusters_;
  double dims_;
  double row_bytes_;
  double products_per_clock_;
  double seconds_per_clock_;
  double packing_;  ///< With all else that a pass costs whatever its rows.
  double scoring_;
  double measuring_;
  double sketching_;  ///< The sketches of a single block are kept from pass to pass.
};

}  // namespace flashkmeans::gpu
