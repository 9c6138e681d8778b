#pragma once

#include "quantize/call.hpp"

namespace flashkmeans::quantize {

/// The exact sum of the rows' squared errors, each times its weight.
class ErrorTally {
 public:
  ErrorTally(Carver& carver, int32_t block_rows);

  void reset(const Call& call) const;
  void add(const Call& call, const RowBlock& residuals) const;
  /// Of all ranks.
  [[nodiscard]] double total(Call& call) const;

 private:
  double* errors_;
  WideSum* sums_;
};

}  // namespace flashkmeans::quantize
