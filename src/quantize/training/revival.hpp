#pragma once

#include "quantize/model.hpp"

namespace flashkmeans::quantize {

/// K-means on residuals leaves many codewords to a row or two. This takes those that cost little to remove, and splits
/// the most used ones with them. `masses` has one for each codeword, and `error` is summed with the same masses.
void revive_codewords(Model& model, std::span<const int64_t> masses, double error, int32_t frozen, uint64_t seed);

}  // namespace flashkmeans::quantize
