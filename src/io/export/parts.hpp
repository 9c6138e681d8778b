// {stem} in the path of a per-row export.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/input.hpp"

namespace flashkmeans::io {

/// One file of an export.
struct ExportPart {
  std::string path;
  int64_t first_row = 0;
  int64_t rows = 0;
};

bool is_per_shard(const std::string& pattern);

/// One part for each shard if the pattern has {stem}, and otherwise one for all `rows`. A stem is a file's name without
/// its extensions. If two would be equal, all keep their folders below the one that they share.
std::vector<ExportPart> export_parts(const std::string& pattern, std::span<const Shard> shards, int64_t rows);

}  // namespace flashkmeans::io
