#include "io/folder.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <set>

#include "io/format.hpp"
#include "io/result/kind.hpp"
#include "io/table/recognise.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

using Names = std::vector<std::string>;

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

/// What Spark and Dask write beside the data, such as _SUCCESS, _metadata and _temporary.
bool is_marker(std::string_view name) {
  return name.starts_with('_') && name.size() > 1 && kDigits.find(name[1]) == std::string_view::npos &&
         name.find_first_of(".=") == std::string_view::npos;
}

/// What Hugging Face's `map` and `filter` leave beside a saved data set, whose rows they repeat.
bool is_cached_copy(const std::string& folder, std::string_view name) {
  return name.starts_with("cache-") && name.ends_with(".arrow") &&
         std::filesystem::exists(folder + "dataset_info.json");
}

/// Hidden files, markers and cached copies are left out.
Names visible_names(const std::string& folder) {
  Names names;
  try {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) names.push_back(entry.path().filename());
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error(ErrorCode::io, concat(folder, ": cannot list the directory: ", error.code().message()));
  }
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with('.') || is_marker(name) || is_cached_copy(folder, name);
  });
  std::ranges::sort(names, natural_less);
  return names;
}

/// The extension, with any .gz or part number after it ignored.
std::string extension_of(const std::filesystem::path& name) {
  const std::string extension = lower_case(name.extension().native());
  const bool ignored = extension == ".gz" || extension.find_first_not_of(kDigits, 1) == std::string::npos;
  return ignored && !extension.empty() ? extension_of(name.stem()) : extension;
}

/// Tables and notes often lie beside the real shards, so they are the data only if nothing ranks higher.
int rank_of(std::string_view kind) {
  if (kind == ".txt" || kind == ".md" || kind == ".json" || kind == ".log") return 0;
  return kind == ".csv" || kind == ".tsv" ? 1 : 2;
}

bool is_documentation(std::string_view name) {
  const std::string lower = lower_case(name);
  return lower.starts_with("readme") || lower.starts_with("license");
}

/// A result's centroids are as wide as the rows, and would pass for one more shard.
bool is_own_output(const std::string& path) {
  const FileKind kind = kind_of(path);
  return kind != FileKind::other && kind != FileKind::generated;
}

bool is_recognised(const std::string& path, const InputOptions& options) {
  auto file = std::make_shared<const File>(path);
  return file->size() > 0 && recognise(Probe(std::move(file)), options).second >= Match::name;
}

std::string some_of(const Names& names) {
  std::string text;
  for (size_t i = 0; i < std::min<size_t>(names.size(), 3); ++i) text += concat(i == 0 ? "" : ", ", names[i]);
  return names.size() > 3 ? concat(text, " and ", names.size() - 3, " more") : text;
}

int64_t number_at(std::string_view name, size_t at) {
  int64_t number = -1;
  std::from_chars(name.data() + at, name.data() + name.size(), number);
  return number;
}

/// Refuses "train-1-of-4" with a part missing, whatever other series lie beside it.
void require_whole_series(const std::string& folder, const Names& names) {
  constexpr std::string_view kOf = "-of-";
  std::map<std::pair<std::string_view, int64_t>, Names> series;
  for (const std::string_view name : names) {
    const size_t of = name.rfind(kOf);
    if (of == std::string_view::npos || of == 0 || kDigits.find(name[of - 1]) == std::string_view::npos) continue;
    const std::string_view title = name.substr(0, name.find_last_not_of(kDigits, of - 1) + 1);
    series[{title, number_at(name, of + kOf.size())}].emplace_back(name);
  }
  for (const auto& [key, parts] : series) {
    if (key.second > std::ssize(parts)) {
      refuse(folder, "a shard is missing: ", parts.front(), " is one of ", key.second, ", but the directory has ",
             parts.size());
    }
  }
}

void note_gap_in_numbering(const std::string& folder, const Names& names, Names& notes) {
  const std::string& first = names.front();
  size_t at = std::ranges::mismatch(first, names.back()).in1 - first.begin();
  while (at > 0 && kDigits.find(first[at - 1]) != std::string_view::npos) --at;
  const auto step = [&](size_t i) {
    return at < names[i].size() && at < names[i - 1].size() && number_at(names[i - 1], at) >= 0
               ? std::max<int64_t>(number_at(names[i], at), 0) - number_at(names[i - 1], at)
               : 0;
  };
  size_t gap = 0;
  bool counts_by_one = false;
  for (size_t i = names.size() - 1; i > 0; --i) {
    counts_by_one |= step(i) == 1;
    if (step(i) > 1) gap = i;
  }
  if (counts_by_one && gap != 0) {
    notes.push_back(concat(folder, ": a shard may be missing between ", names[gap - 1], " and ", names[gap]));
  }
}

/// Adds the Parquet and Arrow files in the folders below, as partitioned tables have them.
void add_nested_tables(const std::string& root, const std::string& below, std::set<std::pair<dev_t, ino_t>>& visited,
                       Names& tables) {
  const std::string folder = root + below;
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || !visited.emplace(status.st_dev, status.st_ino).second) return;
  if (is_folder(folder + "_delta_log")) {
    refuse(folder, "this is a Delta table, whose files may hold deleted rows; name the Parquet files to read");
  }
  Names own;
  for (const std::string& name : visible_names(folder)) {
    if (is_folder(folder + name)) {
      add_nested_tables(root, below + name + '/', visited, tables);
    } else if (!below.empty() && is_table(folder + name)) {
      own.push_back(name);
      tables.push_back(below + name);
    }
  }
  require_whole_series(folder, own);  // Other gaps are normal in a partition.
}

/// Other formats are read only where they lie, and then nothing below them is.
void add_nested_tables(const std::string& folder, std::map<std::string, Names>& kinds) {
  const auto is_data = [](const auto& kind) { return rank_of(kind.first) > 0; };
  const auto is_tables = [&](const auto& kind) { return is_table(folder + kind.second.front()); };
  if (std::ranges::any_of(kinds, is_data) && std::ranges::none_of(kinds, is_tables)) return;
  std::set<std::pair<dev_t, ino_t>> visited;
  Names tables;
  add_nested_tables(folder, "", visited, tables);
  for (const std::string& table : tables) kinds[extension_of(table)].push_back(table);
  for (auto& kind : kinds) std::ranges::sort(kind.second, natural_less);
}

/// One recognised file makes all of its kind shards, so that a damaged one is refused rather than passed over.
Names shard_names(const std::string& folder, const InputOptions& options, Names& notes) {
  const Names names = visible_names(folder);
  std::map<std::string, Names> kinds;
  for (const std::string& name : names) {
    const std::string path = folder + name;
    if (!is_folder(path) && !is_documentation(name) && !is_own_output(path)) kinds[extension_of(name)].push_back(name);
  }
  std::erase_if(kinds, [&](const auto& kind) {
    return std::ranges::none_of(kind.second, [&](const auto& name) { return is_recognised(folder + name, options); });
  });
  add_nested_tables(folder, kinds);
  if (kinds.empty()) {
    refuse(folder, "this directory holds no data files", names.empty() ? "" : ", only " + some_of(names));
  }
  int best = 0;
  for (const auto& kind : kinds) best = std::max(best, rank_of(kind.first));
  std::erase_if(kinds, [&](const auto& kind) { return rank_of(kind.first) < best; });
  if (kinds.size() > 1) {
    std::string found;
    for (const auto& kind : kinds) found += concat("\n  ", some_of(kind.second));
    refuse(folder, "this directory holds several kinds of data file; name the ones to read, as in ", folder, "*",
           kinds.rbegin()->first, ":", found);
  }

  const Names& shards = kinds.begin()->second;
  Names others;
  std::ranges::set_difference(names, shards, std::back_inserter(others), natural_less);
  std::set<std::string_view> read_folders;
  Names direct;
  for (const std::string_view shard : shards) {
    const size_t slash = shard.find('/');
    if (slash == std::string_view::npos) direct.emplace_back(shard);
    read_folders.insert(shard.substr(0, slash));
  }
  std::erase_if(others, [&](const std::string& name) { return read_folders.contains(name); });
  notes.push_back(concat(folder, ": reading ", shards.size(),
                         shards.size() == 1 ? " file: " : " files in natural order: ", some_of(shards),
                         others.empty() ? "" : "; leaving out " + some_of(others)));
  require_whole_series(folder, direct);
  if (!direct.empty()) note_gap_in_numbering(folder, direct, notes);
  return shards;
}

}  // namespace

std::vector<std::string> expand_folders(std::span<const std::string> paths, const InputOptions& options,
                                        std::vector<std::string>& notes) {
  if (paths.empty()) throw Error(ErrorCode::invalid_argument, "no input was given");
  const auto out_of_order = std::ranges::is_sorted_until(paths, natural_less);
  if (out_of_order != paths.end() && std::ranges::is_sorted(paths)) {
    notes.push_back(concat("inputs are read in the order given, ", *(out_of_order - 1), " before ", *out_of_order,
                           "; name their folder for natural order"));
  }
  Names files;
  for (const std::string& path : paths) {
    if (!is_folder(path)) {
      files.push_back(path);
      continue;
    }
    const std::string folder = path.ends_with('/') ? path : path + '/';
    for (const std::string& name : shard_names(folder, options, notes)) files.push_back(folder + name);
  }
  return files;
}

Newcomer effect_of_adding(const std::filesystem::path& name, const std::string& shard) {
  const auto is_unseen = [](const std::string& part) { return part.starts_with('.') || is_marker(part); };
  const std::string kind = extension_of(name.filename().string());
  const std::string shards_kind = extension_of(shard);
  // Without an extension, the shards may be tables too.
  const bool looks_below = shards_kind.empty() || is_table(shard) || rank_of(shards_kind) == 0;
  if (std::ranges::any_of(name, is_unseen) || rank_of(kind) < rank_of(shards_kind) ||
      (name.has_parent_path() && !(looks_below && is_table(name)))) {
    return Newcomer::left_out;
  }
  return kind == shards_kind || rank_of(kind) > rank_of(shards_kind) ? Newcomer::read : Newcomer::rival;
}

}  // namespace flashkmeans::io
