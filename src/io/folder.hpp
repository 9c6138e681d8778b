#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "io/options.hpp"

namespace flashkmeans::io {

/// Replaces each folder with its data files in natural order. Adds a note for what it leaves out or finds suspicious.
std::vector<std::string> expand_folders(std::span<const std::string> paths, const InputOptions& options,
                                        std::vector<std::string>& notes);

/// What becomes of a new data file: it is left out, makes its folder ambiguous, or is read with or in place of the
/// shards.
enum class Newcomer { left_out, rival, read };
/// `name` starts from a folder whose shards are named like `shard`. Neither need exist.
Newcomer effect_of_adding(const std::filesystem::path& name, const std::string& shard);

}  // namespace flashkmeans::io
