// The columns that set a cluster apart.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "report/report.hpp"

namespace flashkmeans::report {

struct Trait {
  size_t column = 0;
  double value = 0;       ///< The centroid's.
  double deviations = 0;  ///< From the column's mean, in its standard deviations.
};

class ColumnScales {
 public:
  explicit ColumnScales(const Run& run);

  [[nodiscard]] double mean(size_t column) const { return means_[column]; }
  /// The few columns in which a centroid is most unusual, if it is at all.
  [[nodiscard]] std::vector<Trait> traits_of(std::span<const double> centroid) const;

 private:
  std::vector<double> means_;
  std::vector<double> deviations_;
};

}  // namespace flashkmeans::report
