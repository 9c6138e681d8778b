#include "io/export/parts.hpp"

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

constexpr std::string_view kStem = "{stem}";

std::filesystem::path without_extension(std::filesystem::path path) {
  if (lower_case(path.extension().string()) == ".gz") path.replace_extension();
  // In "rows.fvecs.003" the number tells the shards apart.
  if (path.extension().string().find_first_not_of(kDigits, 1) != std::string::npos) path.replace_extension();
  return path;
}

/// The first two that are equal.
std::optional<std::pair<size_t, size_t>> find_twins(const std::vector<std::string>& stems) {
  std::unordered_map<std::string_view, size_t> seen;
  for (size_t shard = 0; shard < stems.size(); ++shard) {
    if (const auto [first, is_new] = seen.emplace(stems[shard], shard); !is_new) return std::pair(first->second, shard);
  }
  return std::nullopt;
}

std::vector<std::string> stems_of(std::span<const Shard> shards) {
  std::vector<std::string> stems;
  for (const Shard& shard : shards) stems.push_back(without_extension(base_name(shard.path)));
  if (!find_twins(stems)) return stems;

  stems.clear();
  for (const Shard& shard : shards) {
    stems.push_back(without_extension(std::filesystem::absolute(shard.path).lexically_normal()));
  }
  std::string_view shared = stems.front();
  for (const std::string& stem : stems)
    shared = shared.substr(0, std::ranges::mismatch(shared, stem).in1 - shared.begin());
  const size_t shared_folder = folder_of(shared).size();
  for (std::string& stem : stems) stem.erase(0, shared_folder);
  return stems;
}

}  // namespace

bool is_per_shard(const std::string& pattern) { return pattern.find(kStem) != std::string::npos; }

std::vector<ExportPart> export_parts(const std::string& pattern, std::span<const Shard> shards, int64_t rows) {
  if (!is_per_shard(pattern)) return {{pattern, 0, rows}};
  if (shards.empty())
    throw Error(ErrorCode::invalid_argument, pattern + ": {stem} needs a result that lists its input files");
  const std::vector<std::string> stems = stems_of(shards);
  if (const auto twins = find_twins(stems)) {
    throw Error(ErrorCode::invalid_argument, concat(pattern, ": ", shards[twins->first].path, " and ",
                                                    shards[twins->second].path, " have the same stem"));
  }
  std::vector<ExportPart> parts;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    std::string path = pattern;
    for (size_t at = path.find(kStem); at != std::string::npos; at = path.find(kStem, at + stems[shard].size())) {
      path.replace(at, kStem.size(), stems[shard]);
    }
    parts.push_back({std::move(path), shards[shard].first_row, shards[shard].rows});
  }
  return parts;
}

}  // namespace flashkmeans::io
