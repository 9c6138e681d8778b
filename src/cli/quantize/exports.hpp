#pragma once

#include "cli/arguments.hpp"
#include "io/input.hpp"
#include "io/result/quantizer_file.hpp"

namespace flashkmeans::cli {

/// Refuses an export of what such a quantizer does not have. `name` is what the message calls it.
void check_quantizer_exports(const Exports& exports, const io::QuantizerDesign& design, const std::string& name);

/// `shards` are those of the encoded rows, if they are known. Returns what was written.
std::vector<std::string> write_quantizer_exports(const io::QuantizerReader& file, const Exports& exports,
                                                 std::span<const io::Shard> shards);

}  // namespace flashkmeans::cli
