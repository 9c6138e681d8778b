// What people want to know of a quantizer.
#pragma once

#include "cli/summary.hpp"
#include "io/result/quantizer_file.hpp"

namespace flashkmeans::cli {

/// How evenly one codebook is used.
struct CodeUsage {
  int64_t used = 0;
  double perplexity = 0;  ///< So many equally used codes would have the same entropy.
};

/// Empty if the record has no counts.
std::vector<CodeUsage> code_usage(const io::QuantizerRecord& record);

std::string headline(const io::QuantizerRecord& record);
std::string design_text(const io::QuantizerDesign& design);
Facts quantizer_facts(const io::QuantizerRecord& record);

}  // namespace flashkmeans::cli
