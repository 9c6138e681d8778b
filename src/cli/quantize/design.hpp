// From the flags of `quantize` to a quantizer's design.
#pragma once

#include "cli/arguments.hpp"
#include "io/result/quantizer_file.hpp"

namespace flashkmeans::cli {

/// Refuses what can be refused without the files.
void check_quantizer_flags(const Arguments& arguments);

/// `trained` is the file of --quantizer, or null.
io::QuantizerDesign design_for(const Arguments& arguments, const io::QuantizerReader* trained, int64_t dims,
                               int64_t coarse_clusters);

}  // namespace flashkmeans::cli
