// pandas keeps the columns of each type together in a block: a dataset of its own in the format "fixed", and a field of
// one dataset of records in the format "table". Separate lists name each block's columns and give the frame's order.
#include "io/hdf5/pandas.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "io/columns.hpp"
#include "io/gather.hpp"
#include "io/hdf5/dataset.hpp"
#include "io/hdf5/pickle.hpp"
#include "io/hdf5/stored_ids.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

using Labels = std::vector<std::string>;

constexpr int64_t kMostFrameColumns = 4 * kMaxDims;

struct FrameColumn {
  std::string name;  ///< Empty if it cannot be read.
  size_t dataset = 0;
  int64_t offset = 0;              ///< In bytes, within a row of that dataset.
  std::optional<Element> element;  ///< None for text, dates and categories.
  IdCell as_id;
};

struct Frame {
  int64_t rows = 0;
  std::vector<Dataset> datasets;
  std::vector<FrameColumn> columns;
};

Dataset member_of(hid_t group, const MatrixInfo& frame, const std::string& member) {
  const std::string name = concat(frame.dataset, frame.dataset.ends_with('/') ? "" : "/", member);
  const std::string what = concat(frame.path, ": cannot open ", name, ", a part of a pandas frame");
  return {Handle(check(H5Dopen2(group, member.c_str(), link_access()), what)), frame.path, name};
}

/// PyTables stores booleans as bit fields.
std::optional<Element> number_in(hid_t type) {
  if (H5Tget_class(type) == H5T_BITFIELD && H5Tget_size(type) == 1) return Element{Scalar::boolean};
  const CellType cell = describe_type(type);
  return cell.shape.empty() && !cell.converted ? cell.element : std::nullopt;
}

/// Dates and durations are stored as integers, and only the name of pandas' type tells.
bool is_time(std::string_view type) { return type.starts_with("datetime") || type.starts_with("timedelta"); }

void add_block(Frame& frame, const Labels& names, int64_t width, FrameColumn column) {
  if (width > kMostFrameColumns - std::ssize(frame.columns)) {
    refuse(frame.datasets.back().subject(), "its rows have more than the limit of ", kMaxDims, " dimensions");
  }
  column.dataset = frame.datasets.size() - 1;
  for (int64_t i = 0; i < width; ++i) {
    column.name = std::ssize(names) == width ? names[i] : "";
    frame.columns.push_back(column);
    column.offset += column.as_id.bytes;
  }
}

/// Leaves the columns in the order of their blocks if a name is not in `order`.
void sort_columns(Frame& frame, const Labels& order) {
  std::unordered_map<std::string_view, size_t> places;
  for (const std::string& name : order) places.emplace(name, places.size());
  if (!std::ranges::all_of(frame.columns, [&](const auto& column) { return places.contains(column.name); })) return;
  std::ranges::stable_sort(frame.columns, {}, [&](const auto& column) { return places.at(column.name); });
}

// The format "fixed".

/// The strings or numbers of a 1-D dataset. None if they are pickled objects.
Labels read_labels(const Dataset& list) {
  constexpr size_t kMostBytes = size_t{64} << 20;
  const size_t size = H5Tget_size(list.type);
  if (list.extent.size() != 1 || list.extent[0] < 1 || list.extent[0] > kMostFrameColumns) return {};
  Labels labels(list.extent[0]);
  const auto read = [&](hid_t type, void* out) {
    check(H5Dread(list.id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, out), list.subject());
  };
  if (H5Tget_class(list.type) == H5T_STRING && H5Tis_variable_str(list.type) == 0) {
    if (size > kMostBytes / labels.size()) return {};
    std::string padded(labels.size() * size, '\0');
    read(list.type, padded.data());
    for (size_t i = 0; i < labels.size(); ++i) labels[i].assign(&padded[i * size], strnlen(&padded[i * size], size));
  } else if (H5Tget_class(list.type) == H5T_INTEGER) {
    std::vector<int64_t> numbers(labels.size());
    read(H5T_NATIVE_INT64, numbers.data());
    std::ranges::transform(numbers, labels.begin(), concat<int64_t>);
  } else if (H5Tget_class(list.type) == H5T_FLOAT) {
    std::vector<double> numbers(labels.size());
    read(H5T_NATIVE_DOUBLE, numbers.data());
    std::ranges::transform(numbers, labels.begin(), concat<double>);
  } else {
    return {};
  }
  return labels;
}

/// The labels of the axis `key`. Those of a MultiIndex are joined by points.
Labels axis_labels(hid_t group, const MatrixInfo& info, const std::string& key) {
  const auto has = [&](const std::string& member) { return H5Lexists(group, member.c_str(), H5P_DEFAULT) > 0; };
  if (has(key)) return read_labels(member_of(group, info, key));
  Labels joined;
  for (int level = 0; has(concat(key, "_level", level)); ++level) {
    const Labels values = read_labels(member_of(group, info, concat(key, "_level", level)));
    const Labels codes = read_labels(member_of(group, info, concat(key, "_label", level)));
    joined.resize(codes.size());
    for (size_t i = 0; i < codes.size(); ++i) {
      const size_t code = std::strtoull(codes[i].c_str(), nullptr, 10);
      if (code >= values.size()) return {};
      joined[i] += concat(level == 0 ? "" : ".", excerpt(values[code]));
    }
  }
  return joined;
}

Frame fixed_frame(hid_t group, const MatrixInfo& info) {
  Frame frame;
  std::optional<int64_t> rows;
  const double stated_blocks = number_attribute(group, "nblocks").value_or(0);
  for (int block = 0; block < stated_blocks; ++block) {
    const Labels names = axis_labels(group, info, concat("block", block, "_items"));
    const Dataset& values = frame.datasets.emplace_back(member_of(group, info, concat("block", block, "_values")));
    const bool is_empty = H5Aexists(values.id, "shape") > 0;  // One cell stands in for the values.
    const bool is_matrix = values.extent.size() == 2 && !is_time(text_attribute(values.id, "value_type").value_or(""));
    const std::optional<Element> element = is_matrix ? number_in(values.type) : std::nullopt;
    const int64_t width = element && !is_empty ? values.extent[1] : std::max<int64_t>(std::ssize(names), 1);
    if (element) {
      const int64_t height = is_empty ? 0 : values.extent[0];
      if (height != rows.value_or(height) || (!names.empty() && std::ssize(names) != width)) {
        refuse(values.subject(), "its shape ", shape_text(values.extent), " does not fit the rest of the pandas frame");
      }
      rows = height;
    }
    add_block(frame, names, width, {{}, 0, 0, element, element ? id_cell_of(values.type) : IdCell{}});
  }
  frame.rows = rows.value_or(0);
  sort_columns(frame, axis_labels(group, info, "axis0"));
  return frame;
}

// The format "table".

Labels pickled_attribute(hid_t object, const std::string& name) {
  return pickled_scalars(text_attribute(object, name.c_str()).value_or(""));
}

/// `count` labels from their parts, which are several each in a MultiIndex.
Labels joined_labels(std::span<const std::string> parts, size_t count) {
  if (count == 0 || parts.empty() || parts.size() % count != 0) return {};
  const size_t levels = parts.size() / count;
  Labels labels(count);
  for (size_t i = 0; i < parts.size(); ++i) labels[i / levels] += concat(i % levels == 0 ? "" : ".", parts[i]);
  return labels;
}

Frame table_frame(hid_t group, const MatrixInfo& info) {
  Frame frame;
  const Dataset& table = frame.datasets.emplace_back(member_of(group, info, "table"));
  if (table.extent.size() != 1 || H5Tget_class(table.type) != H5T_COMPOUND || !has_fixed_size(table.type)) {
    refuse(table.subject(), "it does not hold the records of a pandas table");
  }
  frame.rows = table.extent[0];
  for (int member = 0; member < H5Tget_nmembers(table.type); ++member) {
    const std::string field = member_name(table.type, member);
    if (field == "index" && member == 0) continue;
    const Handle type(H5Tget_member_type(table.type, member));
    const bool is_block = H5Tget_class(type) == H5T_ARRAY;
    const Handle cell(is_block ? H5Tget_super(type) : H5Tcopy(type));
    const size_t width = H5Tget_size(type) / std::max<size_t>(H5Tget_size(cell), 1);
    Labels names = joined_labels(pickled_attribute(table.id, field + "_kind"), width);
    if (names.empty() && !is_block) names = {field};
    const auto stated = [&](const char* suffix) { return text_attribute(table.id, (field + suffix).c_str()); };
    const bool is_plain = !is_time(stated("_dtype").value_or("")) && stated("_meta") != "category";
    const size_t offset = H5Tget_member_offset(table.type, member);
    if (offset > H5Tget_size(table.type) || H5Tget_size(type) > H5Tget_size(table.type) - offset) {
      refuse(table.subject(), "its type is damaged");
    }
    add_block(frame, names, static_cast<int64_t>(width),
              {{},
               0,
               static_cast<int64_t>(offset),
               is_plain ? number_in(cell) : std::nullopt,
               is_plain ? id_cell_of(cell) : IdCell{}});
  }
  const Labels axis = pickled_attribute(group, "non_index_axes");  // The number of the axis, then its labels.
  if (!axis.empty()) sort_columns(frame, joined_labels(std::span(axis).subspan(1), frame.columns.size()));
  const Labels levels = pickled_attribute(group, "levels");  // Of an index of several, which is stored as columns.
  const std::unordered_set<std::string> index(levels.begin(), levels.end());
  std::erase_if(frame.columns, [&](const FrameColumn& column) { return index.contains(column.name); });
  return frame;
}

Frame read_frame(hid_t group, const MatrixInfo& info) {
  return text_attribute(group, "pandas_type") == "frame" ? fixed_frame(group, info) : table_frame(group, info);
}

/// Null if --id-column names none of the columns; it may still name a dataset.
const FrameColumn* id_column_of(const Frame& frame, const std::string& wanted, const std::string& path) {
  const auto found = std::ranges::find(frame.columns, wanted, &FrameColumn::name);
  if (wanted.empty() || found == frame.columns.end()) return nullptr;
  if (found->as_id.kind == IdKind::other) {
    refuse(path, "the ids in a pandas frame must be integers, or strings in format=\"table\", and ", wanted, " is not");
  }
  return &*found;
}

/// The chosen columns that hold numbers. Sets the names and the notes.
std::vector<size_t> select_numbers(const Frame& frame, const ColumnOptions& options, const FrameColumn* id,
                                   MatrixInfo& info) {
  Labels names;
  for (const FrameColumn& column : frame.columns) names.push_back(column.name);
  if (std::ranges::count(names, "") > 0) {
    names.clear();
    info.notes.emplace_back("the names of the frame's columns cannot be read, so they are in the order of its blocks");
  }
  ColumnChoice choice = choose_columns(options, frame.columns.size(), names, info.path);
  if (id != nullptr) std::erase(choice.columns, static_cast<size_t>(id - frame.columns.data()));
  std::vector<size_t> numbers;
  std::vector<size_t> others;
  for (const size_t column : choice.columns) (frame.columns[column].element ? numbers : others).push_back(column);
  if (choice.is_explicit && !others.empty()) {
    refuse(info.path, "text, dates and categories cannot be clustered: ", column_labels(others, names));
  }
  if (numbers.empty()) refuse(info.path, "the pandas frame ", info.dataset, " has no numeric column to read");
  note_left_out(others, names, "as text, dates or categories", info);
  if (!choice.is_explicit && numbers.size() > 1) note_doubtful_names(numbers, names, info);
  for (const size_t column : numbers) {
    if (!names.empty()) info.column_names.push_back(names[column]);
  }
  info.columns_are_chosen = true;
  return numbers;
}

}  // namespace

bool is_pandas_frame(hid_t group) {
  const std::optional<std::string> type = text_attribute(group, "pandas_type");
  return type == "frame" || type == "frame_table" || type == "series_table";
}

ArrayInfo summarise_pandas_frame(hid_t group, const std::string& path, const std::string& name) {
  MatrixInfo info;
  info.path = path;
  info.dataset = name;
  const Frame frame = read_frame(group, info);
  const int64_t numbers = std::ranges::count_if(frame.columns, [](const auto& c) { return c.element.has_value(); });
  const std::string layout = frame.datasets.empty() ? "" : frame.datasets.front().layout_text();
  return {name, {frame.rows, numbers}, "pandas frame", layout, numbers > 0};
}

std::unique_ptr<Matrix> open_pandas_frame(hid_t group, MatrixInfo info, const InputOptions& options) {
  const Frame frame = read_frame(group, info);
  const FrameColumn* id = id_column_of(frame, options.id_column, info.path);
  const std::vector<size_t> chosen = select_numbers(frame, options.columns, id, info);
  set_shape(info, std::array{frame.rows, std::ssize(chosen)}, Role::rows);
  if (info.rows == 0) return empty_matrix(std::move(info));

  std::map<size_t, std::shared_ptr<const Matrix>> sources;
  std::vector<StoredColumn> columns;
  for (const size_t index : chosen) {
    const FrameColumn& column = frame.columns[index];
    auto& source = sources[column.dataset];
    if (!source) source = open_bytes(frame.datasets[column.dataset], info, options.memory_budget);
    columns.push_back({source, column.offset, *column.element});
  }
  if (id != nullptr) {
    info.ids = stored_ids(id->name, open_bytes(frame.datasets[id->dataset], info, 0), id->offset, id->as_id);
  }
  for (const auto& [index, source] : sources) std::ranges::copy(source->info.notes, std::back_inserter(info.notes));
  info.layout = concat("pandas frame, ", sources.begin()->second->info.layout);
  return gather_columns(std::move(info), columns);
}

}  // namespace flashkmeans::io::hdf5
