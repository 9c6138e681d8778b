#include "quantize/encoding/tally.hpp"

namespace flashkmeans::quantize {

ErrorTally::ErrorTally(Carver& carver, int32_t block_rows)
    : errors_(carver.device<double>(block_rows)), sums_(carver.device<WideSum>(AddErrors::kSums)) {
  carver.allow({0, engine::bytes_for<WideSum>(AddErrors::kSums)});
}

void ErrorTally::reset(const Call& call) const { call.exec.zero(sums_, AddErrors::kSums); }

void ErrorTally::add(const Call& call, const RowBlock& residuals) const {
  call.ops.for_each(
      residuals.rows, 1,
      MeasureErrors{static_cast<const double*>(residuals.values), residuals.dims, residuals.weights, errors_});
  call.ops.for_each(residuals.rows, 1, AddErrors{errors_, sums_});
}

double ErrorTally::total(Call& call) const {
  WideSum total{};
  for (const WideSum& part : call.exec.download(sums_, AddErrors::kSums)) {
    for (int limb = 0; limb < WideSum::kLimbs; ++limb) total.limbs[limb] += part.limbs[limb];
  }
  call.comm.sum(total.limbs);
  return total.rounded();
}

}  // namespace flashkmeans::quantize
