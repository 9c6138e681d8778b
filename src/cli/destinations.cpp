#include "cli/destinations.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "cli/values.hpp"
#include "io/export/export.hpp"
#include "io/result/checkpoint.hpp"
#include "io/result/staged_file.hpp"

namespace flashkmeans::cli {
namespace {

bool same_file(const std::string& a, const std::string& b) {
  struct stat first = {};
  struct stat second = {};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

/// Also for files that do not exist yet.
bool same_place(const std::string& a, const std::string& b) {
  return same_file(a, b) || (io::base_name(a) == io::base_name(b) &&
                             same_file(concat(io::folder_of(a), "."), concat(io::folder_of(b), ".")));
}

[[noreturn]] void refuse_input(const std::string& path) {
  io::refuse(path, "it is an input of this run, and inputs are never replaced; write to another file");
}

bool suggests_another_format(const std::string& path) {
  constexpr std::array kEndings = {".npy", ".npz", ".csv", ".tsv", ".json", "vecs", "bin", ".safetensors"};
  return std::ranges::any_of(kEndings, [name = io::lower_case(path)](const char* end) { return name.ends_with(end); });
}

}  // namespace

bool exists(const std::string& path) {
  struct stat status = {};
  return lstat(path.c_str(), &status) == 0;
}

std::string result_path_for(const Arguments& arguments) {
  if (!arguments.output.empty()) return arguments.output;
  const std::string first = arguments.exports.paths().front();
  // A path with a {stem} stands for many, whose folders need not exist yet.
  std::filesystem::path folder = io::folder_of(first.substr(0, first.find('{')));
  while (folder.has_relative_path() && !exists(folder)) folder = folder.parent_path();
  return folder / concat("result-", std::hash<std::string>()(first), ".h5");
}

Destinations::Destinations(const Arguments& arguments, io::FileKind kind, const Console& console)
    : arguments_(arguments), kind_(kind) {
  if (!arguments.output.empty()) add(arguments.output, kind);
  if (arguments.command == Command::fit) add(io::checkpoint_path_for(arguments.output), io::FileKind::checkpoint);
  const Exports& exports = arguments.exports;
  for (const auto& [what, path] :
       {std::pair(io::Exported::centroids, exports.centroids), std::pair(io::Exported::labels, exports.labels),
        std::pair(io::Exported::distances, exports.distances)}) {
    if (path.empty()) continue;
    add(path, io::FileKind::other);
    io::check_export_path(what, path);
  }
  if (kind != io::FileKind::other && suggests_another_format(arguments.output)) {
    console.warn(
        concat(arguments.output, " will be an HDF5 file, whatever its name",
               kind == io::FileKind::result ? "; --export-labels and --export-centroids write other formats" : ""));
  }
}

void Destinations::add(const std::string& path, io::FileKind kind) {
  std::vector<std::string> inputs = arguments_.inputs;
  inputs.insert(inputs.end(), {arguments_.start.path, arguments_.weights.path, arguments_.trained_quantizer});
  const std::string temporary = io::StagedFile::temporary_path_for(path);
  for (const std::string& input : inputs) {
    if (same_file(input, path)) refuse_input(path);
    if (same_file(input, temporary)) refuse_input(temporary);
  }
  for (const std::string& other : paths_) {
    if (same_place(other, path)) misuse(path, " is named for two outputs");
  }
  const io::StagedFile trial(path);
  check_replaceable(path, kind);
  paths_.push_back(path);
}

void Destinations::check_replaceable(const std::string& path, io::FileKind kind) const {
  if (arguments_.force || !exists(path)) return;
  if (kind == io::FileKind::other) io::refuse(path, "it exists; add --force to replace it");
  if (io::kind_of(path) != kind) {
    io::refuse(path, "it exists and is not an earlier ", io::name_of(kind),
               "; move it away, or add --force to replace it");
  }
}

void Destinations::spare(const io::Input& input) const {
  for (const std::string& path : paths_) {
    if (input.depends_on(path)) refuse_input(path);
  }
}

}  // namespace flashkmeans::cli
