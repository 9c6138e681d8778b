#include "cli/destinations.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "cli/values.hpp"
#include "io/export/cluster_table.hpp"
#include "io/result/checkpoint.hpp"
#include "io/result/staged_file.hpp"

namespace flashkmeans::cli {
namespace {

std::optional<FileIdentity> identity_of(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileIdentity(status.st_dev, status.st_ino);
}

bool is_among(const std::set<FileIdentity>& files, const std::string& path) {
  const std::optional<FileIdentity> identity = identity_of(path);
  return identity && files.contains(*identity);
}

void add_file(std::set<FileIdentity>& files, const std::string& path) {
  if (const std::optional<FileIdentity> identity = identity_of(path)) files.insert(*identity);
}

/// The same for all ways to name a file, also one that does not exist yet.
std::filesystem::path resolved_path(const std::string& path) {
  std::error_code unreachable;
  const std::filesystem::path place = std::filesystem::weakly_canonical(std::filesystem::absolute(path), unreachable);
  return unreachable ? std::filesystem::path(path) : place;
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
  for (const std::string& path : arguments.inputs) add_file(inputs_, path);
  for (const std::string& path : {arguments.start.path, arguments.weights.path, arguments.quantizer.trained}) {
    add_file(inputs_, path);
  }
  if (!arguments.output.empty()) add(arguments.output, kind);
  if (arguments.command == Command::fit ||
      (arguments.command == Command::quantize && arguments.quantizer.trained.empty()))
    add(io::checkpoint_path_for(arguments.output), io::FileKind::checkpoint);
  const Exports& exports = arguments.exports;
  for (const std::string& path : {exports.centroids, exports.rotation}) {
    if (io::is_per_shard(path)) misuse(path, ": {stem} is for exports with a row for each input row");
  }
  for (const std::string& path : exports.paths()) {
    if (!io::is_per_shard(path)) add(path, io::FileKind::other);
  }
  if (!exports.table.empty()) io::check_table_format(exports.table);
  for (const auto& [what, path] :
       {std::pair(io::Exported::centroids, exports.centroids), std::pair(io::Exported::labels, exports.labels),
        std::pair(io::Exported::distances, exports.distances), std::pair(io::Exported::labels, exports.nearest),
        std::pair(io::Exported::distances, exports.nearest_distances), std::pair(io::Exported::labels, exports.codes),
        std::pair(io::Exported::labels, exports.coarse_labels), std::pair(io::Exported::centroids, exports.rotation),
        std::pair(io::Exported::centroids, exports.decoded)}) {
    if (!path.empty()) io::check_export_path(what, path);
  }
  if (kind != io::FileKind::other && suggests_another_format(arguments.output)) {
    console.warn(
        concat(arguments.output, " will be an HDF5 file, whatever its name",
               kind == io::FileKind::result ? "; --export-labels and --export-centroids write other formats" : ""));
  }
}

void Destinations::add(const std::string& path, io::FileKind kind) {
  for (const std::string& written : {path, io::StagedFile::temporary_path_for(path)}) {
    if (is_among(inputs_, written)) refuse_input(written);
  }
  if (!paths_.emplace(resolved_path(path), path).second) misuse(path, " is named for two outputs");
  const io::StagedFile trial(path);
  check_replaceable(path, kind);
}

void Destinations::add_shards(std::span<const io::Shard> shards) {
  for (const io::Shard& shard : shards) add_file(inputs_, shard.path);
  for (const std::string& pattern : arguments_.exports.paths()) {
    if (!io::is_per_shard(pattern)) continue;
    for (const io::ExportPart& part : io::export_parts(pattern, shards, 0)) {
      std::error_code reported_by_add;
      std::filesystem::create_directories(io::folder_of(part.path), reported_by_add);
      add(part.path, io::FileKind::other);
    }
  }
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
  for (const auto& [place, path] : paths_) {
    if (input.depends_on(path)) refuse_input(path);
  }
}

}  // namespace flashkmeans::cli
