// Checks that all of a dataset is there, and picks its reader.
#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>

#include "base/portable.hpp"
#include "io/hdf5/chunked.hpp"
#include "io/hdf5/dataset.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

int64_t total_bytes(const MatrixInfo& info) { return info.rows * info.dims * info.element.size(); }

[[noreturn]] void refuse_unwritten(const Dataset& dataset) {
  refuse(dataset.subject(), "it was created, but its values were never written");
}

/// The library looks in one place: below HDF5_EXTFILE_PREFIX, or else in the working directory. If nothing is there,
/// the raw file has probably moved together with the one that names it.
FilePtr find_raw_file(const std::string& name, const std::string& referrer, std::vector<std::string>& notes) {
  constexpr const char* kVariable = "HDF5_EXTFILE_PREFIX";
  const std::vector<std::filesystem::path> prefixes = prefixes_in(kVariable, referrer);
  const std::string expected = prefixes.empty() ? name : (prefixes.front() / name).string();
  const std::string other = resolve_reference(name, referrer, kVariable);
  auto file = std::make_shared<const File>(is_present(expected) || !is_present(other) ? expected : other);
  if (!file->is_at(expected)) {
    notes.push_back(concat("its values are read from ", other, "; HDF5 itself looks for them at ", expected));
  } else if (!file->is_at(other)) {
    notes.push_back(concat("its values are read from ", expected, ", as HDF5 reads them, and not from ", other));
  }
  return file;
}

/// Values in raw files. The library would read a file that is too short as zeros.
class ExternalMatrix final : public Matrix {
 public:
  ExternalMatrix(MatrixInfo description, const Dataset& dataset) : Matrix(std::move(description)) {
    const std::string what = dataset.subject();
    const int count = H5Pget_external_count(dataset.properties);
    int64_t start = 0;
    for (int i = 0; i < count && start < total_bytes(info); ++i) {
      std::array<char, PATH_MAX> name{};
      off_t offset = 0;
      hsize_t size = 0;
      check(H5Pget_external(dataset.properties, i, name.size() - 1, name.data(), &offset, &size), what);
      const auto bytes = static_cast<int64_t>(std::min<hsize_t>(size, total_bytes(info) - start));
      try {
        FilePtr file = find_raw_file(name.data(), dataset.home_path(), info.notes);
        file->require(offset, bytes);
        info.files.push_back(file);
        segments_.push_back({std::move(file), offset, start, start + bytes});
      } catch (const Error& error) {
        refuse(what, "its values are in an external file: ", error.what());
      }
      start += bytes;
    }
    if (start < total_bytes(info)) refuse(what, "its external files are too short for its shape");
  }

  void read(int64_t first, int64_t count, void* out) const override {
    const int64_t row_bytes = info.dims * info.element.size();
    const int64_t begin = first * row_bytes;
    for (const Segment& segment : segments_) {
      const int64_t from = std::max(begin, segment.begin);
      const int64_t to = std::min(begin + count * row_bytes, segment.end);
      if (from < to)
        segment.file->read(segment.offset + from - segment.begin, to - from, static_cast<char*>(out) + (from - begin));
    }
  }

 private:
  /// Bytes [begin, end) of the dataset are in `file` from `offset` on.
  struct Segment {
    FilePtr file;
    int64_t offset;
    int64_t begin;
    int64_t end;
  };
  std::vector<Segment> segments_;
};

std::unique_ptr<Matrix> open_contiguous(const Dataset& dataset, Request request, const FilePtr& home) {
  if (H5Pget_external_count(dataset.properties) > 0) {
    if (request.converted || (request.transposed && request.info.dims > 1)) {
      refuse(dataset.subject(), "external files can only be read if they hold plain rows");
    }
    return std::make_unique<ExternalMatrix>(std::move(request.info), dataset);
  }
  const hsize_t stored = H5Dget_storage_size(dataset.id);
  if (stored == 0) refuse_unwritten(dataset);
  const auto offset = static_cast<int64_t>(H5Dget_offset(dataset.id));
  home->require(offset, static_cast<int64_t>(stored));
  const size_t value_bytes = request.converted ? H5Tget_size(dataset.type) : request.info.element.size();
  if (stored != value_bytes * request.info.rows * request.info.dims) {
    refuse(dataset.subject(), "its header is damaged: ", stored, " stored bytes do not fit the shape ",
           shape_text(dataset.extent));
  }
  if (request.converted) return open_through_library(dataset, std::move(request));
  return dense_matrix(std::move(request.info), home, offset,
                      request.transposed ? Order::column_major : Order::row_major);
}

void require_filters(const Dataset& dataset) {
  for (const Filter& filter : dataset.filters) {
    if (H5Zfilter_avail(filter.id) > 0) continue;
    refuse(dataset.subject(), "it needs filter ", filter.id, " (", filter.name, "), which is not installed; ",
           "set HDF5_PLUGIN_PATH to a folder with that plugin, or save the data with gzip, LZF, LZ4 or zstd alone");
  }
}

std::vector<int64_t> grid_of(const Dataset& dataset) {
  std::vector<int64_t> grid = dataset.chunk_shape();
  for (size_t axis = 0; axis < grid.size(); ++axis) grid[axis] = ceil_div(dataset.extent[axis], grid[axis]);
  return grid;
}

int64_t chunk_count(const Dataset& dataset) {
  int64_t count = 1;
  for (const int64_t side : grid_of(dataset)) count *= side;
  return count;
}

/// The value that the writer chose for what it left out. The library's default, zero, is nobody's choice.
std::vector<std::byte> chosen_fill(const Dataset& dataset) {
  H5D_fill_value_t status = H5D_FILL_VALUE_UNDEFINED;
  H5D_fill_time_t time = H5D_FILL_TIME_NEVER;
  H5Pfill_value_defined(dataset.properties, &status);
  H5Pget_fill_time(dataset.properties, &time);
  std::vector<std::byte> fill(H5Tget_size(dataset.type));
  const bool chosen = status == H5D_FILL_VALUE_USER_DEFINED && time != H5D_FILL_TIME_NEVER &&
                      H5Pget_fill_value(dataset.properties, dataset.type, fill.data()) >= 0;
  return chosen ? fill : std::vector<std::byte>();
}

void account_for_unwritten(const Dataset& dataset, int64_t written, const std::string& where, MatrixInfo& info) {
  const int64_t total = chunk_count(dataset);
  if (written >= total) return;
  if (written == 0) refuse_unwritten(dataset);
  const std::string finding = concat(total - written, " of its ", total, " chunks were never written", where);
  if (chosen_fill(dataset).empty()) {
    refuse(dataset.subject(), finding, ", and it has no fill value; did its writer stop early?");
  }
  constexpr int64_t kSparsest = 1000;
  if (total / written > kSparsest) refuse(dataset.subject(), finding, ": its size is far beyond what the file holds");
  info.notes.push_back(concat("dataset ", dataset.name, ": ", finding, ", and are read as its fill value"));
}

std::string first_gap(const Dataset& dataset, const std::vector<Chunk>& chunks, bool transposed) {
  int64_t number = 0;
  while (number < std::ssize(chunks) && chunks[number].number == number) ++number;
  const std::vector<int64_t> grid = grid_of(dataset);
  const int64_t band = transposed ? number % grid[1] : number / (chunk_count(dataset) / grid[0]);
  return concat(", the first at row ", band * dataset.chunk_shape()[transposed ? 1 : 0]);
}

/// Our reading of the index, if the library's agrees with it.
std::optional<ChunkIndex> verified_index(const Dataset& dataset, const File& home) {
  const std::string what = dataset.subject();
  const Handle file(check(H5Iget_file_id(dataset.id), what));
  const Handle creation(check(H5Fget_create_plist(file), what));
  hsize_t user_block = 0;
  size_t address_bytes = 0;
  size_t length_bytes = 0;
  check(H5Pget_userblock(creation, &user_block), what);
  check(H5Pget_sizes(creation, &address_bytes, &length_bytes), what);
  auto index = read_chunk_index(home, {.user_block = static_cast<int64_t>(user_block),
                                       .address_bytes = static_cast<int>(address_bytes),
                                       .length_bytes = static_cast<int>(length_bytes),
                                       .header_address = header_address(dataset.id),
                                       .extent = dataset.extent,
                                       .max_extent = dataset.max_extent,
                                       .chunk_shape = dataset.chunk_shape(),
                                       .cell_bytes = static_cast<int64_t>(H5Tget_size(dataset.type)),
                                       .filtered = !dataset.filters.empty()});
  if (index && index->stored_bytes != H5Dget_storage_size(dataset.id)) index.reset();
  return index;
}

std::unique_ptr<Matrix> open_chunked(const Dataset& dataset, Request request, const FilePtr& home) {
  const std::string what = dataset.subject();
  std::optional<ChunkIndex> index = verified_index(dataset, *home);
  const bool by_library = !index || request.converted || !can_decode(dataset.filters);
  if (index) {
    account_for_unwritten(dataset, std::ssize(index->chunks), first_gap(dataset, index->chunks, request.transposed),
                          request.info);
  } else {
    const Handle space(check(H5Dget_space(dataset.id), what));
    hsize_t written = 0;
    check(H5Dget_num_chunks(dataset.id, space, &written), what + ": its index of chunks is damaged");
    account_for_unwritten(dataset, static_cast<int64_t>(written), "", request.info);
  }
  if (by_library) {
    require_filters(dataset);
    return open_through_library(dataset, std::move(request));
  }

  const auto cell_bytes = static_cast<int64_t>(H5Tget_size(dataset.type));
  int64_t chunk_bytes = cell_bytes;
  for (const int64_t side : dataset.chunk_shape()) chunk_bytes *= side;
  for (const Chunk& chunk : index->chunks) {
    home->require(chunk.offset, chunk.bytes);
    if (dataset.filters.empty() && chunk.bytes != chunk_bytes) refuse(what, "its index of chunks is damaged");
  }
  return chunked_matrix(std::move(request.info),
                        {home, what, dataset.extent, dataset.chunk_shape(), cell_bytes, request.transposed,
                         dataset.filters, std::move(index->chunks), chosen_fill(dataset)});
}

/// The readers rely on the dataset's cells adding up to the matrix.
void require_consistent(const Dataset& dataset, const Request& request) {
  const MatrixInfo& info = request.info;
  int64_t bytes = request.converted ? info.element.size() : static_cast<int64_t>(H5Tget_size(dataset.type));
  bool overflow = false;
  for (const int64_t extent : dataset.extent) overflow |= __builtin_mul_overflow(bytes, extent, &bytes);
  const size_t row_axis = request.transposed ? 1 : 0;
  if (overflow || bytes / info.rows != info.dims * info.element.size() || dataset.extent.size() <= row_axis ||
      dataset.extent[row_axis] != info.rows) {
    refuse(dataset.subject(), "its shape and its type do not make rows; save it as a plain N x D dataset");
  }
}

}  // namespace

std::unique_ptr<Matrix> open_stored(const Dataset& dataset, Request request) {
  if (request.info.rows == 0) return empty_matrix(std::move(request.info));
  require_consistent(dataset, request);
  std::vector<FilePtr>& files = request.info.files;
  const std::string home_path = dataset.home_path();
  if (files.empty() || !files.back()->is_at(home_path)) files.push_back(std::make_shared<const File>(home_path));
  const FilePtr home = files.back();
  request.info.layout = dataset.layout_text();
  switch (dataset.layout) {
    case H5D_CONTIGUOUS: return open_contiguous(dataset, std::move(request), home);
    case H5D_CHUNKED: return open_chunked(dataset, std::move(request), home);
    case H5D_VIRTUAL: return open_virtual(dataset, std::move(request));
    default:
      if (H5Dget_storage_size(dataset.id) / request.info.rows < static_cast<hsize_t>(request.info.dims)) {
        refuse(dataset.subject(), "its header is damaged: it holds less than its shape says");
      }
      return open_through_library(dataset, std::move(request));
  }
}

std::unique_ptr<Matrix> open_bytes(const Dataset& dataset, const MatrixInfo& whole, int64_t memory_budget) {
  Request request{{}, false, false, memory_budget};
  MatrixInfo& info = request.info;
  info.path = whole.path;
  info.dataset = dataset.name;
  info.files = whole.files;
  info.element = {Scalar::u8};
  info.rows = whole.rows;
  info.dims = static_cast<int64_t>(H5Tget_size(dataset.type)) * (dataset.extent.size() == 2 ? dataset.extent[1] : 1);
  if (dataset.layout == H5D_VIRTUAL) refuse(dataset.subject(), "a virtual dataset of records cannot be read");
  return open_stored(dataset, std::move(request));
}

}  // namespace flashkmeans::io::hdf5
