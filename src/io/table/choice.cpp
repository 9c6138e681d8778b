#include "io/table/choice.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/columns.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

using ColumnNumbers = std::vector<size_t>;

/// Removes the columns for which `belongs` holds, and returns them.
template <class Predicate>
ColumnNumbers take_out(ColumnNumbers& columns, Predicate belongs) {
  const auto tail = std::ranges::stable_partition(columns, std::not_fn(belongs));
  ColumnNumbers taken(tail.begin(), tail.end());
  columns.erase(tail.begin(), tail.end());
  return taken;
}

class TableChooser {
 public:
  TableChooser(const tables::Table& table, const InputOptions& options, MatrixInfo& info)
      : table_(table), options_(options), info_(info) {
    for (const tables::Column& column : table.columns) names_.push_back(column.name);
  }

  TableChoice choose() {
    if (!options_.id_column.empty()) id_ = find_id_column(options_.id_column, names_.size(), names_, info_.path);
    if (id_ && !table_.columns[*id_].can_be_id) {
      refuse(info_.path, label(*id_), " cannot be the ids: it is nested, of type ", table_.columns[*id_].type);
    }
    // After --dataset, --columns picks among the places of the vectors.
    const bool by_dataset =
        !options_.dataset.empty() || (options_.role == Role::weights && options_.columns.keep.empty());
    info_.columns_are_chosen = !by_dataset;
    const ColumnNumbers values =
        by_dataset ? ColumnNumbers{choose_array(list_columns(table_), options_, info_)} : by_columns();
    for (const size_t column : values) require_numbers(column, values.size());
    if (is_vector(values.front())) {
      info_.dataset = names_[values.front()];
    } else {
      for (const size_t column : values) info_.column_names.push_back(names_[column]);
    }
    return {values, id_};
  }

 private:
  [[nodiscard]] std::string label(size_t column) const { return column_label(column, names_); }
  [[nodiscard]] bool is_vector(size_t column) const {
    return table_.columns[column].is_list && table_.columns[column].scalar;
  }

  void require_numbers(size_t column, size_t chosen) const {
    if (column == id_) refuse(info_.path, label(column), " holds the ids, which are never clustered");
    if (!table_.columns[column].scalar) {
      refuse(info_.path, label(column), " has the type ", printable(table_.columns[column].type),
             ", but rows must be numbers");
    }
    if (chosen > 1 && is_vector(column)) {
      refuse(info_.path, label(column), " holds vectors, and cannot be read together with other columns");
    }
  }

  ColumnNumbers by_columns() {
    ColumnOptions wanted = options_.columns;
    // Names that come from centroids do not apply to the places of a vector.
    const bool has_vectors = std::ranges::any_of(table_.columns, [](const auto& c) { return c.is_list && c.scalar; });
    if (has_vectors && std::ranges::find_first_of(names_, wanted.names) == names_.end()) wanted.names.clear();
    ColumnChoice choice = choose_columns(wanted, names_.size(), names_, info_.path);
    ColumnNumbers& columns = choice.columns;
    if (choice.is_explicit && columns.size() == 1) return columns;
    take_out(columns, [&](size_t column) { return column == id_; });
    if (!choice.is_explicit) {
      const ColumnNumbers vectors = take_out(columns, [&](size_t column) { return is_vector(column); });
      if (!vectors.empty()) return {only_vector(vectors)};
      leave_out_other_than_features(columns);
    }
    if (columns.empty()) {
      refuse(info_.path, "no column of numbers or vectors is left to read; it holds:", list_text(list_columns(table_)));
    }
    return columns;
  }

  size_t only_vector(const ColumnNumbers& vectors) {
    if (vectors.size() > 1) {
      refuse(info_.path, "several columns hold vectors; choose one with --dataset: ", column_labels(vectors, names_));
    }
    if (names_.size() > (id_ ? 2 : 1)) {
      info_.notes.push_back(concat("using the vectors in \"", excerpt(names_[vectors.front()]), "\""));
    }
    return vectors.front();
  }

  void leave_out_other_than_features(ColumnNumbers& columns) {
    const nlohmann::json pandas = nlohmann::json::parse(table_.pandas_metadata, nullptr, false);
    const nlohmann::json indexes = pandas.contains("index_columns") ? pandas["index_columns"] : nlohmann::json();
    const auto is_index = [&](size_t column) {
      return std::find(indexes.begin(), indexes.end(), names_[column]) != indexes.end();
    };
    const auto holds_no_numbers = [&](size_t column) { return !table_.columns[column].scalar; };
    note_left_out(take_out(columns, is_index), names_, "as an index", info_);
    note_left_out(take_out(columns, holds_no_numbers), names_, "as not numeric", info_);
    if (columns.size() > 1) note_doubtful_names(columns, names_, info_);
  }

  const tables::Table& table_;
  const InputOptions& options_;
  MatrixInfo& info_;
  std::vector<std::string> names_;
  std::optional<size_t> id_;
};

}  // namespace

TableChoice choose_from_table(const tables::Table& table, const InputOptions& options, MatrixInfo& info) {
  return TableChooser(table, options, info).choose();
}

std::vector<ArrayInfo> list_columns(const tables::Table& table) {
  std::vector<ArrayInfo> arrays;
  for (const tables::Column& column : table.columns) {
    arrays.push_back({column.name, {table.rows}, printable(column.type), "", column.scalar.has_value()});
    if (column.is_list && column.fixed_length > 0) arrays.back().shape.push_back(column.fixed_length);
  }
  return arrays;
}

}  // namespace flashkmeans::io
