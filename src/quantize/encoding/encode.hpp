#pragma once

#include "quantize/row_passes.hpp"

namespace flashkmeans::quantize {

void encode(Call& call, const Model& model, const Rows& rows, const CodeOutputs& outputs);

/// The smallest budgets that would do for any outputs.
Bytes least_memory_to_encode(const Call& call, const Model& model, const Shard& shard);

}  // namespace flashkmeans::quantize
