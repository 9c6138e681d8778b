// An open dataset, and the readers for each way of storing one. All of it needs the `Lock`, except `Matrix::read`.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "io/hdf5/filters.hpp"
#include "io/hdf5/handle.hpp"
#include "io/hdf5/types.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io::hdf5 {

struct Dataset {
  /// `object` was found under `dataset_name` in the file at `file_path`.
  Dataset(Handle object, std::string file_path, std::string dataset_name);
  static Dataset open(const std::string& file_path, const std::string& dataset_name);

  /// "PATH: dataset NAME", with which messages start.
  [[nodiscard]] std::string subject() const;
  /// The file that holds it, which behind an external link is not `path`.
  [[nodiscard]] std::string home_path() const;
  [[nodiscard]] std::vector<int64_t> chunk_shape() const;
  [[nodiscard]] std::string layout_text() const;
  /// The extent, then the shape of a cell.
  [[nodiscard]] std::vector<int64_t> shape_with(const CellType& cell) const;

  std::string path;
  std::string name;
  Handle id;
  Handle type;
  Handle properties;
  H5D_layout_t layout = H5D_LAYOUT_ERROR;
  std::vector<int64_t> extent;
  std::vector<int64_t> max_extent;  ///< Negative where it is unlimited.
  std::vector<Filter> filters;
};

/// Access properties for datasets and links, with which external links open their files as `open_file` does.
hid_t link_access();

/// Where an object's header is in its file, which also tells objects apart.
uint64_t header_address(hid_t object);
std::string file_name_of(hid_t object);

/// What a reader is asked for. The first axis runs over rows, or if `transposed` the second of two.
struct Request {
  MatrixInfo info;  ///< With the shape and the element.
  bool transposed = false;
  bool converted = false;  ///< As in `CellType`.
  int64_t memory_budget = 0;
  int depth = 0;  ///< Of virtual datasets that this one is a source of.
};

/// The quickest reader that is right for the dataset. Refuses one with parts missing.
std::unique_ptr<Matrix> open_stored(const Dataset& dataset, Request request);

/// The rows of a 1-D or 2-D dataset as their bytes, for the matrix `whole` to cut its columns out of.
std::unique_ptr<Matrix> open_bytes(const Dataset& dataset, const MatrixInfo& whole, int64_t memory_budget);

std::unique_ptr<Matrix> open_virtual(const Dataset& dataset, Request request);
/// Slow, since one thread reads at a time, but it takes every layout and filter that the library does.
std::unique_ptr<Matrix> open_through_library(const Dataset& dataset, Request request);

/// The folders that an environment variable lists. ${ORIGIN} stands for that of the file `referrer`.
std::vector<std::filesystem::path> prefixes_in(const char* variable, const std::string& referrer);
bool is_present(const std::filesystem::path& path);
/// Where a file that another one names is: below the prefix in the environment variable, beside that file, or in the
/// working directory. If it is nowhere, where it was most likely meant to be.
std::string resolve_reference(const std::string& name, const std::string& referrer, const char* prefix_variable);

/// The string from one of the library's functions that take a buffer and return the length.
template <class Getter>
std::string fetch_text(Getter get) {
  std::string text(check(get(nullptr, 0), "HDF5"), '\0');
  check(get(text.data(), text.size() + 1), "HDF5");
  return text;
}

}  // namespace flashkmeans::io::hdf5
