#include "io/hdf5/row_names.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <unordered_set>

#include "io/hdf5/conventions.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

bool has_object(hid_t file, const std::string& name) {
  return Handle(H5Oopen(file, name.c_str(), link_access())).valid();
}

/// A 1-D dataset of strings or integers, or one such field of its records.
class NameList {
 public:
  NameList(const std::string& path, const std::string& name, std::string field = {})
      : dataset_(Dataset::open(path, name)), field_(std::move(field)) {
    const int member = field_.empty() ? -1 : H5Tget_member_index(dataset_.type, field_.c_str());
    type_ = Handle(field_.empty() ? H5Tcopy(dataset_.type)
                   : member >= 0  ? H5Tget_member_type(dataset_.type, member)
                                  : H5I_INVALID_HID);
  }

  [[nodiscard]] bool is_text() const { return H5Tget_class(type_) == H5T_STRING; }
  /// -1 if it is no such list.
  [[nodiscard]] int64_t size() const {
    const bool fits = type_.valid() && (is_text() || H5Tget_class(type_) == H5T_INTEGER);
    return fits && dataset_.extent.size() == 1 ? dataset_.extent[0] : -1;
  }

  /// A negative integer stays so, and one beyond int64 becomes the largest.
  [[nodiscard]] std::vector<int64_t> integers(int64_t first, int64_t count) const {
    return read<int64_t>(first, count, H5T_NATIVE_INT64);
  }

  void texts(int64_t first, std::span<std::string> out) const {
    const int64_t count = std::ssize(out);
    const auto print = [](auto number) { return std::to_string(number); };
    if (!is_text() && H5Tget_sign(type_) == H5T_SGN_NONE) {
      std::ranges::transform(read<uint64_t>(first, count, H5T_NATIVE_UINT64), out.begin(), print);
    } else if (!is_text()) {
      std::ranges::transform(integers(first, count), out.begin(), print);
    } else if (H5Tis_variable_str(type_) > 0) {
      std::ranges::transform(read<char*>(first, count, type_), out.begin(), [](char* stored) {
        const std::unique_ptr<char, herr_t (*)(void*)> owner(stored, H5free_memory);
        return std::string(stored != nullptr ? stored : "");
      });
    } else {
      const Handle padded(H5Tcopy(type_));
      H5Tset_strpad(padded, H5T_STR_NULLPAD);
      const size_t width = H5Tget_size(padded);
      const std::vector<char> cells = read<char>(first, count, padded);
      for (size_t id = 0; id < out.size(); ++id) out[id].assign(&cells[id * width], strnlen(&cells[id * width], width));
    }
  }

 private:
  template <class T>
  std::vector<T> read(int64_t first, int64_t count, hid_t cell) const {
    const std::string what = dataset_.subject() + ": its ids cannot be read";
    const Handle record(check(H5Tcreate(H5T_COMPOUND, H5Tget_size(cell)), what));
    if (!field_.empty()) check(H5Tinsert(record, field_.c_str(), 0, cell), what);
    const auto start = static_cast<hsize_t>(first);
    const auto length = static_cast<hsize_t>(count);
    const Handle selection(check(H5Dget_space(dataset_.id), what));
    const Handle memory(check(H5Screate_simple(1, &length, nullptr), what));
    check(H5Sselect_hyperslab(selection, H5S_SELECT_SET, &start, nullptr, &length, nullptr), what);
    std::vector<T> values(length * H5Tget_size(cell) / sizeof(T));
    check(H5Dread(dataset_.id, field_.empty() ? cell : hid_t{record}, memory, selection, H5P_DEFAULT,
                  static_cast<void*>(values.data())),
          what);
    return values;
  }

  Dataset dataset_;
  std::string field_;
  Handle type_;
};

/// Where the ids lie. AnnData keeps a categorical column as codes, and a nullable one beside a mask.
struct NamePlace {
  std::string title;
  std::string list;
  std::string field = {};
  std::string categories = {};
  std::string mask = {};
};

class RowNames final : public Ids {
 public:
  RowNames(const std::string& path, NamePlace place)
      : Ids(place.title, {}), path_(std::filesystem::absolute(path)), place_(std::move(place)) {
    const NameList values = place_.categories.empty() ? list() : NameList(path_, place_.categories);
    type.kind = values.is_text() ? IdKind::text : IdKind::integer;
    rows_ = values.size() < 0 ? -1 : list().size();
  }

  [[nodiscard]] int64_t rows() const { return rows_; }

  void read(int64_t first, std::span<std::string> out) const override {
    const Lock lock;
    if (place_.categories.empty()) {
      list().texts(first, out);
    } else {
      const NameList stored(path_, place_.categories);
      std::vector<std::string> categories(stored.size());
      stored.texts(0, categories);
      std::ranges::transform(list().integers(first, std::ssize(out)), out.begin(), [&](int64_t code) {
        return code >= 0 && code < std::ssize(categories) ? categories[code] : std::string();
      });
    }
    if (place_.mask.empty()) return;
    const std::vector<int64_t> nulls = NameList(path_, place_.mask).integers(first, std::ssize(out));
    for (size_t id = 0; id < out.size(); ++id) {
      if (nulls[id] != 0) out[id].clear();
    }
  }

 private:
  [[nodiscard]] NameList list() const { return {path_, place_.list, place_.field}; }

  std::string path_;
  NamePlace place_;
  int64_t rows_ = -1;
};

std::optional<NamePlace> place_of(hid_t file, const std::string& title, const std::string& name) {
  const Handle object(H5Oopen(file, name.c_str(), link_access()));
  if (!object.valid()) return std::nullopt;
  if (H5Iget_type(object) == H5I_DATASET) return NamePlace{title, name};
  if (has_object(object, "codes") && has_object(object, "categories"))
    return NamePlace{title, name + "/codes", "", name + "/categories"};
  if (has_object(object, "values") && has_object(object, "mask"))
    return NamePlace{title, name + "/values", "", "", name + "/mask"};
  return std::nullopt;
}

/// With an empty `column`, the index.
std::optional<NamePlace> place_in_obs(hid_t file, const std::string& column) {
  constexpr const char* kIndexTitle = "obs_names";
  const Handle obs(H5Oopen(file, "obs", link_access()));
  if (!obs.valid()) return std::nullopt;
  const bool wants_index = column.empty() || column == kIndexTitle;
  if (H5Iget_type(obs) == H5I_DATASET) {  // Before AnnData 0.7 it is an array of records.
    return NamePlace{wants_index ? kIndexTitle : column, "obs", wants_index ? "index" : column};
  }
  if (!wants_index) return place_of(file, column, "obs/" + column);
  const std::string index = text_attribute(obs, "_index").value_or("_index");
  return place_of(file, column.empty() && index != "_index" ? index : kIndexTitle, "obs/" + index);
}

bool has_a_row_for_each_obs(std::string_view dataset) {
  const auto starts = [&](std::string_view prefix) { return dataset.starts_with(prefix); };
  return dataset == "/X" || dataset == "/raw/X" || dataset == "/raw.X" || starts("/layers/") || starts("/obsm/") ||
         starts("/obsp/");
}

/// The index of one of AnnData's tables of genes.
std::optional<NamePlace> index_of(hid_t file, const std::string& table) {
  const Handle var(H5Oopen(file, table.c_str(), link_access()));
  if (!var.valid()) return std::nullopt;
  if (H5Iget_type(var) == H5I_DATASET) return NamePlace{"", table, "index"};
  return place_of(file, "", concat(table, "/", text_attribute(var, "_index").value_or("_index")));
}

/// Symbols come before accessions, which serve where two genes share a symbol.
std::vector<std::optional<NamePlace>> places_of_genes(hid_t file, const std::string& dataset) {
  const auto at = [&](const std::string& name) { return place_of(file, "", name); };
  if (is_loom_file(file)) {
    if (dataset != "/matrix" && !dataset.starts_with("/layers/")) return {};
    return {at("row_attrs/Gene"), at("row_attrs/Accession")};
  }
  if (dataset == "/X" || dataset.starts_with("/layers/")) return {index_of(file, "var")};
  if (dataset == "/raw/X") return {index_of(file, "raw/var")};
  if (!has_object(file, dataset + "/barcodes")) return {};
  return {at(dataset + "/features/name"), at(dataset + "/features/id"), at(dataset + "/gene_names"),
          at(dataset + "/genes")};
}

}  // namespace

void name_genes(hid_t file, MatrixInfo& info) {
  for (const std::optional<NamePlace>& place : places_of_genes(file, info.dataset)) {
    if (!place) continue;
    const RowNames stored(info.path, *place);
    if (stored.rows() != info.dims) continue;
    std::vector<std::string> names(info.dims);
    stored.read(0, names);
    // AnnData numbers the genes that were given no names.
    if (names.front() == "0" || std::unordered_set(names.begin(), names.end()).size() < names.size()) continue;
    info.column_names = std::move(names);
    info.columns_are_features = true;
    return;
  }
}

std::shared_ptr<const Ids> find_row_names(hid_t file, const MatrixInfo& info, const std::string& wanted) {
  std::optional<NamePlace> place;
  if (has_a_row_for_each_obs(info.dataset)) place = place_in_obs(file, wanted);
  if (const std::string attribute = wanted.empty() ? "CellID" : wanted; !place && is_loom_file(file)) {
    place = place_of(file, attribute, "col_attrs/" + attribute);
  }
  const std::string member = wanted.empty() ? "barcodes" : wanted;
  if (!place) place = place_of(file, member, concat(info.dataset, "/", member));
  if (!place && !wanted.empty()) place = place_of(file, base_name(wanted), wanted);
  auto names = place ? std::make_shared<RowNames>(info.path, *place) : nullptr;
  if (names && names->rows() == info.rows) return names;
  if (wanted.empty()) return nullptr;
  refuse(info.path, "--id-column ", wanted,
         " is no column of obs, nor a dataset, with a string or an integer for each of the ", info.rows, " rows");
}

}  // namespace flashkmeans::io::hdf5
