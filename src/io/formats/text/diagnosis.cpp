#include "io/formats/text/diagnosis.hpp"

#include <algorithm>

#include "io/text.hpp"

namespace flashkmeans::io::text {
namespace {

/// The cells that `kBlanks` would find, unless it would split some.
std::optional<size_t> cells_if_blanks_separated(const Record& record) {
  const auto has_blank = [](std::string_view cell) { return cell.find(' ') != std::string_view::npos; };
  if (std::ranges::any_of(record.cells, has_blank)) return std::nullopt;
  return record.cells.size() - std::ranges::count(record.cells, std::string_view());
}

bool is_indexed_value(std::string_view cell) {
  const size_t colon = cell.find_first_not_of(kDigits);
  return colon > 0 && colon < cell.size() && cell[colon] == ':' && plain_number(cell.substr(colon + 1));
}

}  // namespace

LayoutAdvice::LayoutAdvice(const Sample& sample, std::span<const SampledRecord> rows) {
  const auto is_row = [](const SampledRecord& record) { return record.numbers > 0; };
  if (const auto first = std::ranges::find_if(rows, is_row); sample.separator == '\t' && first != rows.end()) {
    const std::optional<size_t> cells = cells_if_blanks_separated(*first);
    const auto agrees = [&](const auto& row) { return !is_row(row) || cells_if_blanks_separated(row) == cells; };
    if (std::ranges::all_of(rows, agrees)) cells_between_tabs_ = cells;
  }
  if (sample.separator == kBlanks && sample.columns.front() == ColumnKind::text) {
    const auto last_word = std::find(sample.columns.rbegin(), sample.columns.rend(), ColumnKind::text);
    if (last_word != sample.columns.rbegin()) values_after_word_ = last_word - sample.columns.rbegin();
  }
}

std::string LayoutAdvice::about(const Record& record) const {
  if (cells_between_tabs_ && cells_if_blanks_separated(record) == cells_between_tabs_) {
    return ". If a run of tabs is one separator, give --separator blank";
  }
  const auto is_number = [](std::string_view cell) { return kind_of(cell) == CellKind::number; };
  if (values_after_word_ && record.cells.size() > *values_after_word_ &&
      std::ranges::all_of(std::span(record.cells).last(*values_after_word_), is_number)) {
    return concat(". If a word may have spaces, and the numbers after it are the row, give --dims ",
                  *values_after_word_);
  }
  return {};
}

std::optional<std::string> foreign_format(Cursor text) {
  Record record;
  while (text.next(kBlanks, record) && (record.is_comment || record.cells.empty())) {
  }
  if (record.cells.empty()) return std::nullopt;
  const std::string_view first = record.cells[0];
  if (first.starts_with('{') || first.starts_with("[{") || first.starts_with("[[") ||
      (first == "[" && record.cells.size() == 1)) {
    return "JSON, or a printed array, which cannot be read; load it in Python and save it with numpy.save";
  }
  if (record.cells.size() > 1 && is_indexed_value(record.cells.back())) {
    return "in LIBSVM's sparse format, which cannot be read; load it with scikit-learn's load_svmlight_file, and save "
           "its dense form with numpy.save";
  }
  return std::nullopt;
}

}  // namespace flashkmeans::io::text
