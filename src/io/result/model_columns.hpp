// Opens rows so that their columns line up with those that centroids or codebooks were made from.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/input.hpp"

namespace flashkmeans::io {

/// The names that a result or a quantizer keeps. Empty if it has none, or is another file.
std::vector<std::string> stored_columns(const std::string& path);

struct MatchedInput {
  std::unique_ptr<Input> input;
  std::string warning;  ///< Set if both sides have names, and yet the columns go by position.
};

/// Picks and orders the columns by name, and refuses rows that lack one. They go by position if either side has no
/// names, if no name is shared, or if `options` list other columns. Messages say that `columns` are those of `model`.
MatchedInput open_matching(std::span<const std::string> paths, const InputOptions& options,
                           std::span<const std::string> columns, const std::string& model);

}  // namespace flashkmeans::io
