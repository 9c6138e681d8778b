// From a finished result to the files that --export-labels and its kin ask for.
#pragma once

#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "io/input.hpp"

namespace flashkmeans::cli {

/// A table takes its ids from `rows`, which is null where the command has no such flag. Returns what it wrote, in
/// words.
std::vector<std::string> write_exports(const std::string& result_path, const Exports& exports, const io::Input* rows,
                                       const Console& console);

}  // namespace flashkmeans::cli
