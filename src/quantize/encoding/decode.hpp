#pragma once

#include "quantize/call.hpp"

namespace flashkmeans::quantize {

/// The codes and `out` are where the call's device reads and writes.
void decode(Call& call, const Model& model, const Codes& codes, DType type, void* out);

}  // namespace flashkmeans::quantize
