#pragma once

#include "quantize/call.hpp"

namespace flashkmeans::quantize {

/// Returns the model with trained codebooks.
Model train(Call& call, const Model& model, const Rows& rows, const Options& options,
            const QuantizerTraining& training);

}  // namespace flashkmeans::quantize
