#include "io/hdf5/dataset.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>

#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {

Dataset::Dataset(Handle object, std::string file_path, std::string dataset_name)
    : path(std::move(file_path)), name(std::move(dataset_name)), id(std::move(object)) {
  const std::string what = subject();
  type = Handle(check(H5Dget_type(id), what));
  properties = Handle(check(H5Dget_create_plist(id), what));
  layout = check(H5Pget_layout(properties), what);
  filters = filters_of(properties);
  const Handle space(check(H5Dget_space(id), what));
  std::array<hsize_t, H5S_MAX_RANK> now{};
  std::array<hsize_t, H5S_MAX_RANK> most{};
  const int rank = check(H5Sget_simple_extent_dims(space, now.data(), most.data()), what);
  extent.assign(now.begin(), now.begin() + rank);
  max_extent.assign(most.begin(), most.begin() + rank);
}

Dataset Dataset::open(const std::string& file_path, const std::string& dataset_name) {
  const Handle file = open_file(file_path);
  const std::string what = concat(file_path, ": cannot open dataset ", dataset_name);
  return {Handle(check(H5Dopen2(file, dataset_name.c_str(), link_access()), what)), file_path, dataset_name};
}

std::string Dataset::subject() const { return concat(path, ": dataset ", name); }

std::string Dataset::home_path() const { return file_name_of(id); }

std::vector<int64_t> Dataset::chunk_shape() const {
  std::array<hsize_t, H5S_MAX_RANK> shape{};
  const std::string what = subject();
  const int rank = check(H5Pget_chunk(properties, H5S_MAX_RANK, shape.data()), what);
  if (rank != std::ssize(extent) || std::count(shape.begin(), shape.begin() + rank, 0) > 0) {
    refuse(what, "the shape of its chunks is damaged");
  }
  return {shape.begin(), shape.begin() + rank};
}

std::string Dataset::layout_text() const {
  if (layout == H5D_COMPACT) return "compact";
  if (layout == H5D_VIRTUAL) return "virtual";
  if (layout != H5D_CHUNKED) return H5Pget_external_count(properties) > 0 ? "in external files" : "contiguous";
  std::string text = "chunks of " + shape_text(chunk_shape());
  for (const Filter& filter : filters) text += ", " + filter.name;
  return text;
}

std::vector<int64_t> Dataset::shape_with(const CellType& cell) const {
  std::vector<int64_t> shape = extent;
  shape.insert(shape.end(), cell.shape.begin(), cell.shape.end());
  return shape;
}

hid_t link_access() {
  static const hid_t properties = [] {
    const hid_t made = check(H5Pcreate(H5P_DATASET_ACCESS), "HDF5");
    check(H5Pset_elink_fapl(made, file_access()), "HDF5");
    return made;
  }();
  return properties;
}

uint64_t header_address(hid_t object) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_info2_t info{};
  haddr_t address = HADDR_UNDEF;
  check(H5Oget_info3(object, &info, H5O_INFO_BASIC), "HDF5");
  check(H5VLnative_token_to_addr(object, info.token, &address), "HDF5");
  return address;
#else
  H5O_info_t info{};
  check(H5Oget_info2(object, &info, H5O_INFO_BASIC), "HDF5");
  return info.addr;
#endif
}

std::string file_name_of(hid_t object) {
  return fetch_text([&](char* text, size_t size) { return H5Fget_name(object, text, size); });
}

std::vector<std::filesystem::path> prefixes_in(const char* variable, const std::string& referrer) {
  constexpr std::string_view kOrigin = "${ORIGIN}";
  const std::string origin = std::filesystem::absolute(referrer).remove_filename();
  const char* setting = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing sets any
  std::istringstream list(setting != nullptr ? setting : "");
  std::vector<std::filesystem::path> prefixes;
  for (std::string prefix; std::getline(list, prefix, ':');) {
    prefixes.emplace_back(prefix.starts_with(kOrigin) ? origin + prefix.substr(kOrigin.size()) : prefix);
  }
  return prefixes;
}

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::string resolve_reference(const std::string& name, const std::string& referrer, const char* prefix_variable) {
  using Path = std::filesystem::path;
  const Path given = name;
  const Path relative = given.is_absolute() ? given.filename() : given;  // The files may have moved together.
  std::vector<Path> places;
  if (given.is_absolute()) places.push_back(given);
  for (const Path& prefix : prefixes_in(prefix_variable, referrer)) places.push_back(prefix / relative);
  std::error_code ignored;
  places.insert(places.end(), {Path(referrer).replace_filename(relative), relative,
                               std::filesystem::canonical(referrer, ignored).replace_filename(relative)});
  const auto found = std::ranges::find_if(places, is_present);
  return found != places.end() ? *found : places.front();
}

}  // namespace flashkmeans::io::hdf5
