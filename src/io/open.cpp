// From a path to the reader of its format.
#include <algorithm>
#include <array>

#include "io/columns.hpp"
#include "io/folder.hpp"
#include "io/format.hpp"
#include "io/hdf5/recognise.hpp"
#include "io/input.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

using namespace std::string_view_literals;

struct Impostor {
  std::string_view signature;
  std::string_view explanation;
};

constexpr std::string_view kWebPage = "an HTML page, not data: the download probably failed";
constexpr std::string_view kClassic = "a classic netCDF-3 file; convert it with `nccopy -k nc4`";

constexpr std::array<Impostor, 15> kImpostors = {{
    {"version https://git-lfs", "a Git LFS pointer, not the data; fetch that with `git lfs pull`"},
    {"/annex/objects/", "a git-annex pointer, not the data; fetch that with `git annex get`"},
    {"<?xml ", "an XML or HTML page, not data: the download probably failed"},
    {"MATLAB 5.0 MAT-file", "a MATLAB 5 file, which is not HDF5; save it again with save(..., '-v7.3')"},
    {"CDF\x01", kClassic},
    {"CDF\x02", kClassic},
    {"CDF\x05", kClassic},
    {"\x0e\x03\x13\x01", "an HDF4 file; convert it with `h4toh5`"},
    {"\x80\x04\x95", "a Python pickle, which is never run; save the vectors as .npy or HDF5"},
    {"\x80\x05\x95", "a Python pickle, which is never run; save the vectors as .npy or HDF5"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it with `zstd -d`"},
    {"\xfd\x37\x7a\x58\x5a\x00"sv, "compressed with xz; unpack it with `xz -d`"},
    {"BZh91AY&SY", "compressed with bzip2; unpack it with `bzip2 -d`"},
    {"\xba\x16\x4f\x2f", "a fastText model; read the .vec file of its vectors instead"},
    {"SQLite format 3", "an SQLite database, which cannot be read; export the vectors as CSV"},
}};

/// A short signature can also be the first value of a binary format, so it counts only if the name claims none.
void refuse_impostor(const Probe& probe, Match match) {
  constexpr size_t kUnmistakable = 6;
  const std::string& path = probe.file->path();
  for (const auto& [signature, explanation] : kImpostors) {
    const bool decisive = signature.size() >= kUnmistakable || match < Match::name;
    if (decisive && probe.head.starts_with(signature)) refuse(path, "this is ", explanation);
  }
  const size_t start = std::min(probe.head.find_first_not_of(" \t\r\n\xef\xbb\xbf"), probe.head.size());
  const std::string text = lower_case(std::string_view(probe.head).substr(start, 16));
  if (text.starts_with("<!doctype html") || text.starts_with("<html")) refuse(path, "this is ", kWebPage);
}

std::pair<Probe, Format> identify(const std::string& path, const InputOptions& options) {
  Probe probe(std::make_shared<const File>(path));
  const auto [format, match] = recognise(probe, options);
  if (probe.head.empty() && (match < Match::name || !format.may_be_blank)) {
    refuse(path, "the file is empty (0 bytes)");
  }
  if (match < Match::content) refuse_impostor(probe, match);
  if (match > Match::guess) return {std::move(probe), format};
  if (hdf5::has_hdf5_extension(probe.name)) refuse(path, "this is not an HDF5 file: it lacks the signature");
  if (match == Match::none) {
    refuse(path, "neither the content nor the extension shows a known format; ",
           "for a headerless dump, give --dtype and --dims");
  }
  return {std::move(probe), format};
}

std::unique_ptr<Matrix> blank_file() {
  MatrixInfo info;
  info.notes = {"the file has 0 bytes"};
  return empty_matrix(std::move(info));
}

/// Nothing that the user says about a file goes unheard.
void account_for_unused(const InputOptions& options, MatrixInfo& info) {
  const bool is_text = info.format == "text";
  if (options.raw_dims > 0 && !options.raw_type && !is_text) {
    throw Error(ErrorCode::invalid_argument,
                concat(info.path, ": --dims describes a headerless dump, and needs --dtype too"));
  }
  if (options.raw_type && options.raw_type != info.element.scalar && !is_text) {
    info.notes.push_back(concat("--dtype is ignored: the file states its type, and is read as ", info.element.name()));
  }
  if (!options.dataset.empty() && info.dataset.empty()) {
    info.notes.push_back(concat("--dataset is ignored: ", info.format, " files hold one matrix"));
  }
}

}  // namespace

Probe::Probe(FilePtr opened)
    : file(std::move(opened)), name(lower_case(base_name(file->path()))), head(file->read_some(0, kHeadBytes)) {}

std::pair<Format, Match> recognise(const Probe& probe, const InputOptions& options) {
  std::pair<Format, Match> best(hdf5_format(), hdf5_format().recognise(probe, options));
  for (const Format& format : other_formats()) {
    if (best.second == Match::content) break;
    if (const Match match = format.recognise(probe, options); match > best.second) best = {format, match};
  }
  return best;
}

std::unique_ptr<Matrix> open_matrix(const std::string& path, const InputOptions& options) {
  const auto [probe, format] = identify(path, options);
  auto matrix = probe.head.empty() ? blank_file() : format.open(probe, options);
  MatrixInfo& info = matrix->info;
  if (info.path.empty()) info.path = path;
  if (info.format.empty()) info.format = format.name;
  if (info.files.empty()) info.files.push_back(probe.file);
  if (!options.id_column.empty() && !info.ids && info.rows > 0) {
    refuse(path, "--id-column needs a table, text or HDF5, and ", info.format, " files have no ids");
  }
  if (info.rows == 0 || info.dims == 0) return matrix;
  MatrixInfo checked = info;
  set_shape(checked, std::array{info.rows, info.dims}, options.role);
  if (checked.dims != info.dims) refuse(path, "the weights are all in one row; put one in each row");
  account_for_unused(options, info);
  return with_chosen_columns(std::move(matrix), options.columns);
}

std::vector<Contents> list_contents(std::span<const std::string> paths, const InputOptions& options) {
  std::vector<std::string> notes;
  std::vector<Contents> contents;
  for (const std::string& path : expand_folders(paths, options, notes)) {
    const auto [probe, format] = identify(path, options);
    Contents& listed = contents.emplace_back(Contents{path, format.name, probe.file->size(), {}});
    if (format.list != nullptr) {
      listed.arrays = format.list(probe, options);
    } else {
      const MatrixInfo info = open_matrix(path, options)->info;
      listed.format = info.format;
      listed.arrays.push_back({info.dataset, {info.rows, info.dims}, info.element.name(), info.layout});
    }
  }
  return contents;
}

}  // namespace flashkmeans::io
