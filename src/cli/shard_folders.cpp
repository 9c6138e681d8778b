#include "cli/shard_folders.hpp"

#include <filesystem>

#include "cli/values.hpp"
#include "io/folder.hpp"

namespace flashkmeans::cli {
namespace {

namespace fs = std::filesystem;

/// With the links among its folders followed. The file may be absent, or a link to another place.
fs::path place_of(const fs::path& file) {
  std::error_code unreadable;
  return fs::weakly_canonical(fs::absolute(file).parent_path(), unreadable) / file.filename();
}

/// Empty if it lies elsewhere.
fs::path path_within(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return relative.empty() || *relative.begin() == ".." ? fs::path() : relative;
}

}  // namespace

std::vector<std::string> input_folders(const Arguments& arguments) {
  std::vector<std::string> folders;
  for (const std::string& input : arguments.inputs) {
    std::error_code absent;
    if (fs::is_directory(input, absent)) folders.push_back(fs::canonical(input));
  }
  return folders;
}

void keep_exports_apart(const Exports& exports, std::span<const std::string> folders, std::span<const io::Shard> shards,
                        const std::string& directory, const Console& console) {
  if (exports.paths().empty()) return;
  std::vector<fs::path> places;
  for (const io::Shard& shard : shards) places.push_back(place_of(fs::path(directory) / shard.path));

  for (const std::string& path : exports.paths()) {
    const fs::path place = place_of(path);
    if (std::ranges::find(places, place) != places.end())
      io::refuse(path, "it is an input shard, and inputs are never replaced; export to another folder");
    for (const std::string& folder : folders) {
      const fs::path name = path_within(place, folder);
      const auto shard =
          std::ranges::find_if(places, [&](const fs::path& own) { return !path_within(own, folder).empty(); });
      if (name.empty() || shard == places.end()) continue;
      const io::Newcomer effect = io::effect_of_adding(name, shard->filename());
      if (effect == io::Newcomer::read) {
        misuse(path, ": the next run on the input folder ", folder, " would read it as data; export to another folder");
      }
      if (effect == io::Newcomer::rival) {
        console.warn(concat(path, " lies in the input folder, so later runs will have to name the shards"));
      }
    }
    const auto is_alike = [&](const fs::path& shard) {
      return shard.parent_path() == place.parent_path() && shard.extension() == place.extension();
    };
    if (std::ranges::count_if(places, is_alike) > 1) {
      console.warn(concat(path, " lies among the shards, and a pattern such as *", place.extension().string(),
                          " will take it for one"));
    }
  }
}

}  // namespace flashkmeans::cli
