#include "io/hdf5/catalog.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <set>
#include <tuple>

#include "io/hdf5/conventions.hpp"
#include "io/hdf5/pandas.hpp"
#include "io/hdf5/sparse.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

/// The library walks down a whole path for each object, so the time grows with the square of the depth.
constexpr int kDeepestGroup = 128;

std::vector<std::string> link_names(hid_t group, const std::string& what) {
  std::vector<std::string> names;
  const H5L_iterate_t collect = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  check(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &names), what);
  std::ranges::sort(names, natural_less);
  return names;
}

/// The same for all links to an object, from whichever file.
std::tuple<uint64_t, uint64_t, uint64_t> identity_of(hid_t object) {
  struct stat status{};
  stat(file_name_of(object).c_str(), &status);
  return {status.st_dev, status.st_ino, header_address(object)};
}

void add_dataset(const Dataset& dataset, std::vector<ArrayInfo>& arrays) {
  const std::vector<Field> fields = array_fields(dataset.type);
  for (const Field& field : fields) {
    arrays.push_back({concat(dataset.name, "/", field.name), dataset.shape_with(field.type), field.type.name,
                      dataset.layout_text()});
  }
  if (!fields.empty()) return;
  const CellType cell = cell_type(dataset);
  std::vector<int64_t> shape = dataset.shape_with(cell);
  if (why_transposed(dataset) != nullptr) std::ranges::reverse(shape);
  arrays.push_back({dataset.name, std::move(shape), cell.name, dataset.layout_text(), cell.element.has_value()});
}

ArrayInfo frame_entry(hid_t group, const std::string& path, const std::string& name) {
  try {
    return summarise_pandas_frame(group, path, name);
  } catch (const Error& error) {
    return {name, {}, std::string(error.what()).substr(path.size() + 2), std::string(kUnreadable), false};
  }
}

/// Where a soft or external link leads.
std::optional<std::string> link_target(hid_t file, const std::string& name) {
  H5L_info_t link{};
  if (H5Lget_info(file, name.c_str(), &link, link_access()) < 0 || link.type == H5L_TYPE_HARD) return std::nullopt;
  std::string value(link.u.val_size, '\0');
  if (H5Lget_val(file, name.c_str(), value.data(), value.size(), link_access()) < 0) return std::nullopt;
  const char* target_file = nullptr;
  const char* target = nullptr;
  if (link.type == H5L_TYPE_EXTERNAL &&
      H5Lunpack_elink_val(value.data(), value.size(), nullptr, &target_file, &target) >= 0) {
    return concat(target, " in ", target_file);
  }
  return value.substr(0, value.find('\0'));
}

}  // namespace

std::optional<ArrayInfo> as_sparse_matrix(hid_t group, const std::string& name) {
  const auto has = [&](const char* member) { return H5Lexists(group, member, H5P_DEFAULT) > 0; };
  const bool sparse = (has("data") && has("indices") && has("indptr")) || H5Aexists(group, "MATLAB_sparse") > 0;
  if (!sparse) return std::nullopt;
  const std::optional<SparseShape> shape = sparse_shape(group);
  if (!shape) return ArrayInfo{name, {}, "sparse matrix of an unknown kind", "", false};
  return ArrayInfo{name, {shape->rows, shape->dims}, std::string(kSparse), shape->by_rows ? "by rows" : "by columns"};
}

std::optional<std::string> why_unopenable(hid_t file, const std::string& name) {
  std::string cause = error_text();
  for (size_t end = name.find('/', 1);; end = name.find('/', end + 1)) {
    const std::string part = name.substr(0, end);
    if (H5Lexists(file, part.c_str(), link_access()) <= 0) return std::nullopt;
    if (!Handle(H5Oopen(file, part.c_str(), link_access())).valid()) {
      const auto target = link_target(file, part);
      return target ? concat("broken link to ", *target) : cause;
    }
    if (end == std::string::npos) return cause;
  }
}

std::vector<ArrayInfo> list_arrays(hid_t file, const std::string& path) {
  std::vector<ArrayInfo> arrays;
  std::set<std::tuple<uint64_t, uint64_t, uint64_t>> seen;
  for (std::deque<std::string> queue = {"/"}; !queue.empty(); queue.pop_front()) {
    const std::string& name = queue.front();
    Handle object(H5Oopen(file, name.c_str(), link_access()));
    if (!object.valid()) {
      const std::string why = why_unopenable(file, name).value_or("damaged");
      arrays.push_back({name, {}, why, link_target(file, name) ? "" : std::string(kUnreadable), false});
      continue;
    }
    if (!seen.insert(identity_of(object)).second) continue;
    const H5I_type_t kind = H5Iget_type(object);
    if (kind == H5I_DATASET) {
      add_dataset(Dataset(std::move(object), path, name), arrays);
      continue;
    }
    if (kind != H5I_GROUP) continue;
    if (auto sparse = as_sparse_matrix(object, name)) {
      arrays.push_back(std::move(*sparse));
      continue;
    }
    if (is_pandas_frame(object)) {
      arrays.push_back(frame_entry(object, path, name));
      continue;
    }
    if (std::ranges::count(name, '/') > kDeepestGroup) {
      refuse(path, "its groups are nested beyond the limit of ", kDeepestGroup, "; name the dataset with --dataset");
    }
    for (const std::string& child : link_names(object, concat(path, ": group ", name, " is damaged"))) {
      if (child != "#refs#" && child != "#subsystem#") queue.push_back(concat(name, name == "/" ? "" : "/", child));
    }
  }
  return arrays;
}

}  // namespace flashkmeans::io::hdf5
