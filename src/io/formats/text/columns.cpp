#include "io/formats/text/columns.hpp"

#include <algorithm>

#include "io/columns.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::text {
namespace {

bool is_index(const Sample& sample, const Preamble& preamble, size_t column) {
  if (preamble.names.empty() || sample.columns.size() == 1) return false;
  const std::string name = lower_case(preamble.names[column]);
  if (column == 0 && name.empty()) return true;
  if (name.starts_with("unnamed: 0")) return true;  // An index that pandas read back and wrote again.
  return (name == "id" || name == "index" || name == "#") && sample.counts_up(column, preamble.records, 3);
}

void note_doubts(const Sample& sample, const Preamble& preamble, std::span<const size_t> columns, MatrixInfo& info) {
  constexpr size_t kConvincingRows = 20;
  constexpr size_t kMostNotes = 3;
  std::vector<size_t> others;
  size_t notes = 0;
  for (const size_t column : columns) {
    if (notes == kMostNotes || !sample.counts_up(column, preamble.records, kConvincingRows)) {
      others.push_back(column);
      continue;
    }
    ++notes;
    info.notes.push_back(concat(column_label(column, preamble.names), " counts up like an id and is clustered with ",
                                "the rest; --drop-columns ", column + 1, " leaves it out"));
  }
  note_doubtful_names(others, preamble.names, info);
}

/// Leaves out what is plainly no feature.
Selection select_values(const Sample& sample, const Preamble& preamble, std::span<const size_t> candidates,
                        MatrixInfo& info) {
  const auto lists =
      std::ranges::count_if(candidates, [&](size_t column) { return sample.columns[column] == ColumnKind::list; });
  Selection selection;
  std::vector<size_t> empty;
  std::vector<size_t> text;
  std::vector<size_t> indexes;
  std::vector<size_t> beside_list;
  for (const size_t column : candidates) {
    const ColumnKind kind = sample.columns[column];
    if (kind == ColumnKind::empty) {
      selection.stay_empty.push_back(column);
      const bool named = !preamble.names.empty() && !preamble.names[column].empty();
      if (named || column < sample.filled_columns) empty.push_back(column);
    } else if (kind == ColumnKind::text) {
      text.push_back(column);
    } else if (kind == ColumnKind::number && lists > 0) {
      beside_list.push_back(column);
    } else {
      (is_index(sample, preamble, column) ? indexes : selection.read).push_back(column);
    }
  }
  if (lists > 1) {
    refuse(info.path,
           "several columns hold vectors; choose with --columns: ", column_labels(selection.read, preamble.names));
  }
  note_left_out(empty, preamble.names, "as empty", info);
  note_left_out(text, preamble.names, "as text", info);
  note_left_out(indexes, preamble.names, "as an index", info);
  note_left_out(beside_list, preamble.names, "since another column holds vectors", info);
  if (selection.read.empty()) refuse(info.path, "no numeric column is left to read");
  if (selection.read.size() > 1) note_doubts(sample, preamble, selection.read, info);
  return selection;
}

/// GloVe's and word2vec's text.
bool holds_word_vectors(const Sample& sample, const Preamble& preamble) {
  return sample.separator == kBlanks && preamble.names.empty() && sample.columns.size() > 1 &&
         sample.columns[0] == ColumnKind::text && std::ranges::count(sample.columns, ColumnKind::text) == 1;
}

}  // namespace

Selection select_columns(const Sample& sample, const Preamble& preamble, const InputOptions& options,
                         MatrixInfo& info) {
  ColumnChoice choice = choose_columns(options.columns, sample.columns.size(), preamble.names, info.path);
  info.columns_are_chosen = true;
  std::optional<size_t> id;
  if (!options.id_column.empty()) {
    id = find_id_column(options.id_column, sample.columns.size(), preamble.names, info.path);
    std::erase(choice.columns, *id);
    if (choice.columns.empty()) refuse(info.path, "no column is left to read: the ids are never clustered");
  }
  Selection selection =
      choice.is_explicit ? Selection{choice.columns, {}, {}} : select_values(sample, preamble, choice.columns, info);
  selection.id = id || !holds_word_vectors(sample, preamble) ? id : 0;
  return selection;
}

}  // namespace flashkmeans::io::text
