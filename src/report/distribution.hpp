#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "io/result/profile.hpp"

namespace flashkmeans::report {

/// Of the rows' distances from their centroids, not squared. Within a bin they are taken to be evenly spread.
class Distribution {
 public:
  explicit Distribution(std::span<const io::DistanceBin> squared) {
    for (const auto& [low, high, rows] : squared) {
      if (!(low >= 0 && high >= low && high < 1e300) || rows <= 0) continue;
      bins_.push_back({std::sqrt(low), low == 0 ? 0 : std::sqrt(high), rows});
      rows_ += static_cast<double>(rows);
    }
  }

  [[nodiscard]] double rows() const { return rows_; }

  [[nodiscard]] double rows_below(double distance) const {
    double sum = 0;
    for (const auto& [low, high, rows] : bins_) {
      if (distance > low) sum += static_cast<double>(rows) * (distance >= high ? 1 : (distance - low) / (high - low));
    }
    return sum;
  }

  [[nodiscard]] double quantile(double share) const {
    double left = share * rows_;
    for (const auto& [low, high, rows] : bins_) {
      if (left <= static_cast<double>(rows)) return std::lerp(low, high, left / static_cast<double>(rows));
      left -= static_cast<double>(rows);
    }
    return bins_.empty() ? 0 : bins_.back().high;
  }

 private:
  std::vector<io::DistanceBin> bins_;
  double rows_ = 0;
};

}  // namespace flashkmeans::report
