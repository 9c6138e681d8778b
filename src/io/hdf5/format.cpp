// HDF5 as an input format: from a file and the options to one matrix.
#include "io/format.hpp"

#include <algorithm>

#include "io/columns.hpp"
#include "io/hdf5/catalog.hpp"
#include "io/hdf5/conventions.hpp"
#include "io/hdf5/pandas.hpp"
#include "io/hdf5/recognise.hpp"
#include "io/hdf5/row_names.hpp"
#include "io/hdf5/sparse.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

/// A dataset, or one field of its records.
struct Target {
  Dataset dataset;
  std::optional<Field> field;
};

std::optional<Target> find_field(hid_t file, const std::string& path, const std::string& name) {
  const std::filesystem::path parts = name;
  const std::string parent = parts.parent_path();
  Handle object(H5Dopen2(file, parent.c_str(), link_access()));
  if (!object.valid()) return std::nullopt;
  Dataset dataset(std::move(object), path, parent);
  for (Field& field : array_fields(dataset.type)) {
    if (field.name == parts.filename()) return Target{std::move(dataset), std::move(field)};
  }
  return std::nullopt;
}

Target find_target(hid_t file, const std::string& path, const std::string& name) {
  const auto held = [&] { return concat("; the file holds:", list_text(list_arrays(file, path))); };
  Handle object(H5Oopen(file, name.c_str(), link_access()));
  if (!object.valid()) {
    if (const auto why = why_unopenable(file, name)) refuse(path, "cannot open dataset ", name, ": ", *why);
    if (auto field = find_field(file, path, name)) return std::move(*field);
    refuse(path, "there is no dataset ", name, held());
  }
  if (H5Iget_type(object) != H5I_DATASET) {
    if (as_sparse_matrix(object, name))
      refuse(path, name, " is a sparse matrix, but not one of AnnData or 10x", held());
    refuse(path, name, " is a group, not a dataset", held());
  }
  Target target{Dataset(std::move(object), path, name), std::nullopt};
  const std::vector<Field> fields = array_fields(target.dataset.type);
  if (fields.size() > 1) refuse(path, name, " has a compound type; choose one of its fields with --dataset", held());
  if (!fields.empty()) target.field = fields.front();
  return target;
}

/// An entry that cannot be opened may be the one that was meant, so then no other is chosen.
void choose_dataset(hid_t file, const InputOptions& options, MatrixInfo& info) {
  if (options.role == Role::rows && is_loom_file(file)) {
    info.dataset = "/matrix";
    info.notes.emplace_back("using dataset /matrix, the conventional one");
    return;
  }
  std::vector<ArrayInfo> arrays = list_arrays(file, info.path);
  const auto unreadable = std::ranges::find(arrays, kUnreadable, &ArrayInfo::layout);
  if (unreadable != arrays.end()) {
    refuse(info.path, "cannot open ", unreadable->name, ": ", unreadable->type,
           arrays.size() > 1 ? "; to read another dataset, name it with --dataset" : "");
  }
  // Beside a dense matrix, a sparse one is more often a graph of its rows.
  const auto is_dense = [](const ArrayInfo& array) {
    return array.numeric && array.shape.size() > 1 && array.type != kSparse;
  };
  if (std::ranges::any_of(arrays, is_dense)) {
    for (ArrayInfo& array : arrays) array.numeric &= array.type != kSparse || array.name == "/X";
  }
  choose_array(arrays, options, info);
}

/// The pandas frame that `name` is, or whose table of records it is. Then `name` becomes the frame's.
Handle find_frame(hid_t file, std::string& name) {
  const std::filesystem::path parts = name;
  for (const std::string& candidate : {name, parts.filename() == "table" ? parts.parent_path().string() : name}) {
    Handle group(H5Oopen(file, candidate.c_str(), link_access()));
    if (!group.valid() || !is_pandas_frame(group)) continue;
    name = candidate;
    return group;
  }
  return {};
}

std::unique_ptr<Matrix> open_dataset(hid_t file, const Dataset& dataset, MatrixInfo info, const InputOptions& options) {
  const CellType cell = cell_type(dataset);
  if (!cell.element)
    refuse(dataset.subject(), "its type is ", cell.name, ", but rows must be numeric, real and equally long");
  if (cell.converted) info.notes.push_back(concat("values of type ", cell.name, " are read as float64"));
  info.element = *cell.element;
  std::vector<int64_t> shape = dataset.shape_with(cell);
  const char* transposition = why_transposed(dataset);
  bool transposed = transposition != nullptr;
  if (options.role == Role::weights) {
    transposed = dataset.extent.size() == 2 && dataset.extent[0] == 1;
  } else if (transposed) {
    std::ranges::reverse(shape);
    if (shape.size() != 2) refuse(dataset.subject(), "it has shape ", shape_text(shape), "; reshape it to N x D");
    info.notes.emplace_back(transposition);
  }
  set_shape(info, shape, options.role);
  if (info.rows == 0) return empty_matrix(std::move(info));
  if (H5Tget_class(dataset.type) == H5T_COMPOUND && H5Tget_nmembers(dataset.type) == info.dims) {
    for (int i = 0; i < info.dims; ++i) info.column_names.push_back(member_name(dataset.type, i));
  }
  if (options.role == Role::rows) name_genes(file, info);
  auto stored = open_stored(dataset, {std::move(info), transposed, cell.converted, options.memory_budget});
  // A column that is left out may have missing values.
  return apply_netcdf_attributes(dataset, with_chosen_columns(std::move(stored), options.columns),
                                 options.skip_missing);
}

std::unique_ptr<Matrix> open_chosen(hid_t file, MatrixInfo info, const InputOptions& options) {
  if (const Handle frame = find_frame(file, info.dataset); frame.valid()) {
    return open_pandas_frame(frame, std::move(info), options);
  }
  if (const Handle group(H5Gopen2(file, info.dataset.c_str(), H5P_DEFAULT)); group.valid()) {
    if (const auto shape = sparse_shape(group)) {
      auto matrix = open_sparse(group, *shape, std::move(info), options);
      if (options.role == Role::rows && matrix->info.rows > 0) name_genes(file, matrix->info);
      return matrix;
    }
  }
  const Target target = find_target(file, info.path, info.dataset);
  if (!target.field) return open_dataset(file, target.dataset, std::move(info), options);
  info.dataset = concat(target.dataset.name, "/", target.field->name);
  info.element = target.field->type.element.value_or(Element{});
  set_shape(info, target.dataset.shape_with(target.field->type), options.role);
  return open_field(target.dataset, *target.field, std::move(info));
}

std::unique_ptr<Matrix> open_hdf5(const Probe& probe, const InputOptions& options) {
  const Lock lock;
  MatrixInfo info;
  info.path = probe.file->path();
  info.format = "HDF5";
  info.files = {probe.file};
  const Handle file = open_file(info.path);
  if (options.dataset.empty()) {
    choose_dataset(file, options, info);
  } else {
    info.dataset = concat(options.dataset.starts_with('/') ? "" : "/", options.dataset);
  }
  if (options.role == Role::rows && text_attribute(file, "distance") == "angular") {
    info.notes.emplace_back("the file asks for angular distance, which is --metric cosine");
  }

  auto matrix = open_chosen(file, std::move(info), options);
  MatrixInfo& opened = matrix->info;
  if (options.role == Role::rows && opened.rows > 0 && !opened.ids)
    opened.ids = find_row_names(file, opened, options.id_column);
  probe.file->verify_unchanged();
  return matrix;
}

std::vector<ArrayInfo> list_hdf5(const Probe& probe, const InputOptions& /*options*/) {
  const Lock lock;
  return list_arrays(open_file(probe.file->path()), probe.file->path());
}

Match recognise_hdf5(const Probe& probe, const InputOptions& /*options*/) {
  return has_signature(*probe.file) ? Match::content : Match::none;
}

}  // namespace

bool has_signature(const File& file) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  for (int64_t offset = 0; offset < file.size(); offset = std::max<int64_t>(2 * offset, 512)) {
    if (file.read_some(offset, std::ssize(kSignature)) == kSignature) return true;
    // An archive's first member also starts at byte 512.
    if (offset == 0 && file.read_some(257, 5) == "ustar") return false;
  }
  return false;
}

bool has_hdf5_extension(std::string_view lower_case_name) {
  const auto ends = [&](std::string_view extension) { return lower_case_name.ends_with(extension); };
  return ends(".h5") || ends(".hdf5") || ends(".h5ad");
}

}  // namespace flashkmeans::io::hdf5

namespace flashkmeans::io {

Format hdf5_format() { return {"HDF5", hdf5::recognise_hdf5, hdf5::open_hdf5, hdf5::list_hdf5}; }

}  // namespace flashkmeans::io
