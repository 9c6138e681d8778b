// Keeps exports from passing for shards in a later run.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "io/input.hpp"

namespace flashkmeans::cli {

/// The inputs that are folders, as absolute paths.
std::vector<std::string> input_folders(const Arguments& arguments);

/// Refuses an export that a run on one of `folders` would read. Warns of one that would leave such a run two kinds of
/// file to choose from, or that a pattern which gave the shards may match. Shards' paths start from `directory`.
void keep_exports_apart(const Exports& exports, std::span<const std::string> folders, std::span<const io::Shard> shards,
                        const std::string& directory, const Console& console);

}  // namespace flashkmeans::cli
