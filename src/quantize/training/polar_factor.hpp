#pragma once

#include "quantize/call.hpp"

namespace flashkmeans::quantize {

/// The orthogonal matrix that is nearest to a square one. It takes nothing but matrix products, so its bits are the
/// same on every back end. Directions that the matrix takes to almost nothing are left unturned.
class PolarFactor {
 public:
  PolarFactor(Carver& carver, int64_t side);

  [[nodiscard]] std::vector<double> of(const Call& call, std::vector<double> matrix) const;

 private:
  int64_t side_;
  double* iterates_[2];
  double* gram_;
};

}  // namespace flashkmeans::quantize
