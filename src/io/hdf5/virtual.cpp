// Virtual datasets. The library reads a source that is missing, damaged or locked as zeros, so it reads none of them.
#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "io/hdf5/dataset.hpp"
#include "io/hdf5/virtual_matrix.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

constexpr std::string_view kGiveShards =
    "; give the shards themselves as inputs, or copy the values to a plain dataset";

struct Source {
  std::shared_ptr<const Matrix> matrix;
  std::vector<int64_t> extent;
};

/// A selection as a slab on each axis.
using Region = std::vector<Slab>;

Region region_of(hid_t selection, const std::vector<int64_t>& extent, const std::string& what) {
  Region region;
  if (H5Sget_select_type(selection) == H5S_SEL_ALL) {  // The file does not record the extent that "all" once meant.
    for (const int64_t side : extent) region.push_back({0, 1, side, 1});
    return region;
  }
  std::array<std::array<hsize_t, H5S_MAX_RANK>, 4> fields{};
  auto& [start, stride, count, block] = fields;
  if (H5Sis_regular_hyperslab(selection) <= 0)
    refuse(what, "this virtual dataset has an irregular selection", kGiveShards);
  check(H5Sget_regular_hyperslab(selection, start.data(), stride.data(), count.data(), block.data()), what);
  for (int axis = 0; axis < H5Sget_simple_extent_ndims(selection); ++axis) {
    if (std::max({start[axis], stride[axis], count[axis], block[axis]}) > kMaxRows) {
      refuse(what, "a virtual dataset that grows with its sources cannot show that all are there", kGiveShards);
    }
    const hsize_t step = count[axis] == 1 ? block[axis] : stride[axis];
    region.push_back({static_cast<int64_t>(start[axis]), static_cast<int64_t>(step), static_cast<int64_t>(count[axis]),
                      static_cast<int64_t>(block[axis])});
  }
  return region;
}

bool fits(const Region& region, const std::vector<int64_t>& extent) {
  return std::ranges::equal(region, extent, [](const Slab& slab, int64_t side) {
    const int64_t spare = side - slab.start - slab.block;
    return slab.count > 0 && slab.block > 0 && slab.stride >= slab.block && spare >= 0 &&
           slab.count - 1 <= spare / slab.stride;
  });
}

/// The selected columns of rows that are `dims` wide, in ascending order.
std::vector<int64_t> columns_of(const Region& region, const std::vector<int64_t>& extent, int64_t dims) {
  std::vector<int64_t> columns = {0};
  const auto split = [&](const Slab& slab, int64_t side) {
    dims /= side;
    std::vector<int64_t> finer;
    for (const int64_t column : columns) {
      for (int64_t i = 0; i < slab.size(); ++i) finer.push_back(column + slab.at(i) * dims);
    }
    columns = std::move(finer);
  };
  for (size_t axis = 1; axis < extent.size(); ++axis) split(region[axis], extent[axis]);
  split({0, 1, dims, 1}, dims);  // The numbers in one cell.
  return columns;
}

std::vector<ColumnRun> runs_between(const std::vector<int64_t>& from, const std::vector<int64_t>& to) {
  std::vector<ColumnRun> runs;
  for (size_t i = 0; i < from.size(); ++i) {
    if (i == 0 || from[i] != from[i - 1] + 1 || to[i] != to[i - 1] + 1) runs.push_back({from[i], to[i], 0});
    ++runs.back().count;
  }
  return runs;
}

Slab all_rows(int64_t count) { return {0, count, 1, count}; }

std::vector<int64_t> first_columns(size_t count) {
  std::vector<int64_t> columns(count);
  std::iota(columns.begin(), columns.end(), 0);
  return columns;
}

/// The library pairs the selected values in their order, so a vector or an image may be the source of one row.
std::unique_ptr<Matrix> selection_as_rows(std::shared_ptr<const Matrix> source, Slab from_rows,
                                          const std::vector<int64_t>& from_columns, int64_t rows, int64_t dims) {
  if (!from_rows.is_dense() || std::ssize(from_columns) != source->info.dims) {
    MatrixInfo info = source->info;
    info.rows = from_rows.size();
    info.dims = std::ssize(from_columns);
    info.files.clear();
    const DType type = exact_type(info.element.scalar);
    const Tile tile{source, from_rows, all_rows(info.rows), runs_between(from_columns, first_columns(info.dims))};
    from_rows = tile.to_rows;
    source = virtual_matrix(std::move(info), {tile}, type);
  }
  return reshaped_matrix(std::move(source), from_rows.start, rows, dims);
}

/// Whether `wide` has all values of `narrow`.
bool holds(Scalar wide, Scalar narrow) {
  const auto is_one_of = [](Scalar scalar, std::initializer_list<Scalar> kinds) {
    return std::ranges::count(kinds, scalar) > 0;
  };
  if (wide == narrow || wide == Scalar::f64) return true;
  if (wide == Scalar::f32) return exact_type(narrow) != DType::f64;
  if (is_one_of(wide, {Scalar::f16, Scalar::bf16})) return Element{narrow}.size() == 1;
  const bool keeps_sign = is_one_of(narrow, {Scalar::u8, Scalar::u16, Scalar::u32}) ||
                          (is_one_of(narrow, {Scalar::i8, Scalar::i16, Scalar::i32}) &&
                           is_one_of(wide, {Scalar::i16, Scalar::i32, Scalar::i64}));
  return keeps_sign && Element{wide}.size() > Element{narrow}.size();
}

std::string unescape_percent(std::string name) {
  for (size_t at = name.find("%%"); at != std::string::npos; at = name.find("%%", at + 1)) name.erase(at, 1);
  return name;
}

class VirtualDataset {
 public:
  VirtualDataset(const Dataset& dataset, Request request)
      : dataset_(dataset), request_(std::move(request)), what_(dataset.subject()), home_(dataset.home_path()) {}

  std::unique_ptr<Matrix> open() {
    constexpr int kDeepest = 8;
    if (request_.depth >= kDeepest) refuse(what_, "virtual datasets are nested too deeply, or in a circle");
    if (request_.transposed || request_.converted) {
      refuse(what_, "a virtual dataset must have rows along its first axis and a usual number type", kGiveShards);
    }
    size_t mappings = 0;
    check(H5Pget_virtual_count(dataset_.properties, &mappings), what_);
    for (size_t i = 0; i < mappings; ++i) add_tile(i);
    request_.info.layout = concat("virtual, ", tiles_.size(), tiles_.size() == 1 ? " part" : " parts", " from ",
                                  sources_.size(), sources_.size() == 1 ? " source" : " sources");
    if (auto ranges = as_stack())
      return stack_rows(std::move(request_.info), std::move(*ranges), request_.memory_budget);
    if (const auto row = first_uncovered_row(tiles_, request_.info.rows, request_.info.dims)) {
      refuse(what_, "a shard is missing: row ", *row, " of this virtual dataset has values without a source");
    }
    DType type = exact_type(tiles_.front().source->info.element.scalar);
    for (const Tile& tile : tiles_) type = common_type(type, exact_type(tile.source->info.element.scalar));
    return virtual_matrix(std::move(request_.info), std::move(tiles_), rounds_ ? DType::f32 : type);
  }

 private:
  Source open_source(const std::string& path, const std::string& name) {
    auto file = std::make_shared<const File>(path);
    const Dataset dataset = Dataset::open(path, name);
    const CellType cell = describe_type(dataset.type);
    if (!cell.element) refuse(dataset.subject(), "it is not numeric");
    Request request{{}, false, cell.converted, request_.memory_budget, request_.depth + 1};
    MatrixInfo& info = request.info;
    info.path = path;
    info.dataset = name;
    info.element = *cell.element;
    info.files = {std::move(file)};
    std::vector<int64_t> shape = dataset.shape_with(cell);
    if (shape.size() == 1) shape.push_back(1);
    set_shape(info, shape, Role::rows);
    info.notes.clear();

    const Element own = request_.info.element;
    if (!holds(own.scalar, info.element.scalar)) {
      if (own.scalar != Scalar::f32) {
        refuse(dataset.subject(), "its ", cell.name, " values do not all fit the type ", own.name(), kGiveShards);
      }
      rounds_ = true;
    }
    Source source{open_stored(dataset, std::move(request)), dataset.extent};
    for (const std::string& note : source.matrix->info.notes) request_.info.notes.push_back(concat(path, ": ", note));
    return source;
  }

  const Source& source_of(size_t mapping) {
    const hid_t list = dataset_.properties;
    const std::string file = unescape_percent(
        fetch_text([&](char* text, size_t size) { return H5Pget_virtual_filename(list, mapping, text, size); }));
    const std::string name = unescape_percent(
        fetch_text([&](char* text, size_t size) { return H5Pget_virtual_dsetname(list, mapping, text, size); }));
    Source& source = sources_[{file, name}];
    if (source.matrix) return source;
    try {
      source = open_source(file == "." ? home_ : resolve_reference(file, home_, "HDF5_VDS_PREFIX"), name);
    } catch (const Error& error) {
      if (request_.depth > 0) throw;
      refuse(what_, "a shard of this virtual dataset is missing or unusable: ", error.what());
    }
    return source;
  }

  void add_tile(size_t mapping) {
    const Handle target(check(H5Pget_virtual_vspace(dataset_.properties, mapping), what_));
    if (H5Sget_select_npoints(target) == 0) return;
    const Region to = region_of(target, dataset_.extent, what_);
    if (!fits(to, dataset_.extent)) refuse(what_, "a part of this virtual dataset lies outside it", kGiveShards);
    const Source& source = source_of(mapping);
    const MatrixInfo& part = source.matrix->info;
    const Region from =
        region_of(Handle(check(H5Pget_virtual_srcspace(dataset_.properties, mapping), what_)), source.extent, what_);
    const std::vector<int64_t> to_columns = columns_of(to, dataset_.extent, request_.info.dims);
    const bool is_inside = fits(from, source.extent);
    const auto from_columns = is_inside ? columns_of(from, source.extent, part.dims) : std::vector<int64_t>();
    if (!is_inside || from[0].size() * from_columns.size() != to[0].size() * to_columns.size()) {
      refuse(what_, "its shard ", part.path, " has shape ", shape_text(source.extent), ", which does not give the ",
             to[0].size(), " rows of ", to_columns.size(), " that this virtual dataset takes from it");
    }
    if (from_columns.size() == to_columns.size()) {
      tiles_.push_back({source.matrix, from[0], to[0], runs_between(from_columns, to_columns)});
    } else {
      tiles_.push_back({selection_as_rows(source.matrix, from[0], from_columns, to[0].size(), std::ssize(to_columns)),
                        all_rows(to[0].size()), to[0], runs_between(first_columns(to_columns.size()), to_columns)});
    }
  }

  /// The tiles as whole rows, one after the other, if that is what they are.
  [[nodiscard]] std::optional<std::vector<RowRange>> as_stack() const {
    const int64_t dims = request_.info.dims;
    std::multimap<int64_t, RowRange> by_row;
    for (const Tile& tile : tiles_) {
      const bool whole_rows = tile.source->info.dims == dims && tile.columns[0].count == dims;
      if (rounds_ || !whole_rows || !tile.from_rows.is_dense() || !tile.to_rows.is_dense()) return std::nullopt;
      by_row.emplace(tile.to_rows.start, RowRange{tile.source, tile.from_rows.start, tile.from_rows.size()});
    }
    int64_t row = 0;
    const auto require_next = [&](int64_t next) {
      if (next > row)
        refuse(what_, "a shard is missing: rows ", row, " to ", next - 1, " of this virtual dataset have no source");
    };
    std::vector<RowRange> ranges;
    for (const auto& [start, range] : by_row) {
      if (start < row) return std::nullopt;
      require_next(start);
      row += range.rows;
      ranges.push_back(range);
    }
    require_next(request_.info.rows);
    return ranges;
  }

  const Dataset& dataset_;
  Request request_;
  std::string what_;
  std::string home_;
  std::map<std::pair<std::string, std::string>, Source> sources_;
  std::vector<Tile> tiles_;
  bool rounds_ = false;  ///< It is float32, and a source is wider.
};

}  // namespace

std::unique_ptr<Matrix> open_virtual(const Dataset& dataset, Request request) {
  return VirtualDataset(dataset, std::move(request)).open();
}

}  // namespace flashkmeans::io::hdf5
