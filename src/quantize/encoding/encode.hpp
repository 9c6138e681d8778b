#pragma once

#include "quantize/row_passes.hpp"

namespace flashkmeans::quantize {

/// Finds the codes that depend on each other, for each codebook; or none, if each row can have its best.
using JointCodes = std::function<std::vector<std::vector<int32_t>>(const Shard&)>;

void encode(Call& call, const Model& model, const Rows& rows, const CodeOutputs& outputs, const JointCodes& joint);

/// The smallest budgets that would do for any outputs.
Bytes least_memory_to_encode(const Call& call, const Model& model, const Shard& shard);

}  // namespace flashkmeans::quantize
