#include "io/hdf5/sparse.hpp"

#include <algorithm>
#include <array>

#include "io/compressed_matrix.hpp"
#include "io/hdf5/dataset.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

std::vector<double> shape_of_10x(hid_t group) {
  if (H5Lexists(group, "barcodes", H5P_DEFAULT) <= 0) return {};
  const Handle dataset(H5Dopen2(group, "shape", H5P_DEFAULT));
  const Handle space(dataset.valid() ? H5Dget_space(dataset) : H5I_INVALID_HID);
  std::vector<double> shape(2);
  const bool read = space.valid() && H5Sget_simple_extent_npoints(space) == 2 &&
                    H5Dread(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, shape.data()) >= 0;
  return read ? std::vector{shape[1], shape[0]} : std::vector<double>();
}

/// As a matrix of one column.
std::shared_ptr<const Matrix> open_member(hid_t group, const char* member, const MatrixInfo& owner,
                                          const InputOptions& options) {
  const std::string name = concat(owner.dataset, "/", member);
  const Dataset dataset(Handle(check(H5Dopen2(group, member, link_access()), concat(owner.path, ": ", name))),
                        owner.path, name);
  const CellType cell = describe_type(dataset.type);
  if (!cell.element || !cell.shape.empty() || dataset.extent.size() != 1 || dataset.extent[0] > kMaxRows) {
    refuse(dataset.subject(), "it must be a list of numbers");
  }
  MatrixInfo info;
  info.path = owner.path;
  info.files = owner.files;
  info.element = *cell.element;
  info.rows = dataset.extent[0];
  info.dims = 1;
  if (info.rows == 0) return empty_matrix(std::move(info));
  return open_stored(dataset, {std::move(info), false, cell.converted, options.memory_budget});
}

}  // namespace

std::optional<SparseShape> sparse_shape(hid_t group) {
  std::string encoding = "csr";
  std::vector<double> shape = shape_of_10x(group);
  for (const auto& [encoding_name, shape_name] :
       {std::pair("encoding-type", "shape"), std::pair("h5sparse_format", "h5sparse_shape")}) {
    if (const auto stated = text_attribute(group, encoding_name)) {
      encoding = stated->substr(0, 3);
      shape = numbers_attribute(group, shape_name);
    }
  }
  const auto is_extent = [](double extent) { return extent >= 0 && extent <= 0x1p62; };
  if ((encoding != "csr" && encoding != "csc") || shape.size() != 2 || !std::ranges::all_of(shape, is_extent)) {
    return std::nullopt;
  }
  return SparseShape{static_cast<int64_t>(shape[0]), static_cast<int64_t>(shape[1]), encoding == "csr"};
}

std::unique_ptr<Matrix> open_sparse(hid_t group, const SparseShape& shape, MatrixInfo info,
                                    const InputOptions& options) {
  if (options.role == Role::weights) refuse(info.path, info.dataset, " is a sparse matrix, but weights must be dense");
  set_shape(info, std::array{shape.rows, shape.dims}, options.role);
  if (info.rows == 0) return empty_matrix(std::move(info));
  CompressedArrays arrays = {open_member(group, "indptr", info, options), open_member(group, "indices", info, options),
                             open_member(group, "data", info, options)};
  return compressed_matrix(std::move(info), std::move(arrays), shape.by_rows ? Order::row_major : Order::column_major,
                           options);
}

}  // namespace flashkmeans::io::hdf5
