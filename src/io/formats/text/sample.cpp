#include "io/formats/text/sample.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "io/text.hpp"

namespace flashkmeans::io::text {
namespace {

constexpr size_t kTrialRecords = 150;
constexpr size_t kSampleRecords = 1000;
constexpr size_t kMostSampledCells = size_t{1} << 19;

bool is_value(CellKind kind) { return kind == CellKind::number || kind == CellKind::list; }

/// `table` is what is known so far.
std::vector<SampledRecord> read_records(Cursor text, char separator, size_t most, const Sample& table = {}) {
  std::vector<SampledRecord> records;
  SampledRecord record;
  for (size_t cells = 0; records.size() < most && cells < kMostSampledCells && text.next(separator, record);) {
    if (record.is_comment && table.is_row_named_by_mark(record)) record.is_comment = false;
    if (record.is_comment) drop_comment_mark(record, separator, text.syntax.comment_mark);
    if (record.filled_width() == 0) continue;
    if (record.is_comment && !records.empty() && records.back().is_comment) records.pop_back();
    record.kinds.resize(record.cells.size());
    std::ranges::transform(record.cells, record.kinds.begin(), kind_of);
    record.numbers = record.is_comment ? 0 : static_cast<size_t>(std::ranges::count_if(record.kinds, is_value));
    records.push_back(record);
    cells += record.is_comment ? 0 : record.cells.size();
  }
  return records;
}

/// The bytes of the record that this separator explains as numbers, each with its separator.
size_t explained_bytes(const SampledRecord& record, char separator) {
  size_t bytes = 0;
  for (size_t i = 0; i < record.cells.size() && record.numbers > 0; ++i) {
    if (is_value(record.kinds[i])) {
      bytes += record.cells[i].size() + 1;
    } else if (separator == kBlanks && record.cells[i].find_first_of(",;|") != std::string_view::npos) {
      return 1;  // The blanks were probably inside a cell of text.
    }
  }
  return bytes;
}

struct Fit {
  size_t width = 0;
  size_t bytes = 0;
  bool has_lists = false;
};

Fit best_width(const std::vector<SampledRecord>& records, char separator) {
  std::map<size_t, size_t> bytes_by_width;
  for (const SampledRecord& record : records) bytes_by_width[record.cells.size()] += explained_bytes(record, separator);
  Fit best;
  for (const auto& [width, bytes] : bytes_by_width) {
    if (bytes > best.bytes) best = {width, bytes};
  }
  best.has_lists = std::ranges::any_of(records, [](const auto& record) { return record.kinds[0] == CellKind::list; });
  return best;
}

char choose_separator(const Cursor& text, bool decimal_comma) {
  const std::string_view start = text.rest.substr(text.rest.starts_with('"') ? 1 : 0);
  if (start.starts_with("sep=") && start.find_first_of("\"\r\n") == 5) return start[4];
  char chosen = ',';
  Fit best;
  for (const char separator : {',', '\t', ';', '|', kBlanks}) {
    // Blanks include tabs, so they would also split the text between tabs.
    if (separator == kBlanks && chosen == '\t' && best.width > 1) break;
    const Fit fit = best_width(read_records(text, separator, kTrialRecords), separator);
    // "1,5" is two cells unless the user says otherwise, or one short row would turn two columns into one.
    const bool joins_cells = chosen == ',' && fit.width == 1 && !fit.has_lists;
    if (joins_cells ? decimal_comma && fit.bytes >= best.bytes : fit.bytes > best.bytes) {
      best = fit;
      chosen = separator;
    }
  }
  return chosen;
}

/// What is not clearly text counts as numbers, so that "12kg" is refused and not left out.
ColumnKind kind_of_column(const std::vector<const SampledRecord*>& rows, size_t column) {
  std::array<size_t, static_cast<size_t>(CellKind::other) + 1> counts = {};
  for (const SampledRecord* row : rows) ++counts[static_cast<size_t>(row->kinds[column])];
  const auto count = [&](CellKind kind) { return counts[static_cast<size_t>(kind)]; };
  if (count(CellKind::empty) == rows.size()) return ColumnKind::empty;
  if (count(CellKind::list) > count(CellKind::number) + count(CellKind::word)) return ColumnKind::list;
  const size_t words = count(CellKind::word);
  const bool is_text = words > 3 * count(CellKind::number) && 4 * words > count(CellKind::other);
  return is_text ? ColumnKind::text : ColumnKind::number;
}

/// The rows that word2vec's first line announces, if the rows are a word and as many values as it says. The word may be
/// a number, as in embeddings of items or nodes.
std::optional<int64_t> announced_rows(const Sample& sample) {
  const auto first = std::ranges::find(sample.records, false, &Record::is_comment);
  if (sample.separator != kBlanks || sample.columns.size() <= 2 || first == sample.records.end()) return std::nullopt;
  const std::vector<std::string_view>& cells = first->cells;
  if (cells.size() != 2 || !std::ranges::all_of(cells, is_whole_number)) return std::nullopt;
  const auto values = std::ranges::count_if(sample.columns, [](ColumnKind kind) { return kind >= ColumnKind::number; });
  if (cells[1] != std::to_string(values) && cells[1] != std::to_string(sample.columns.size() - 1)) return std::nullopt;
  return static_cast<int64_t>(plain_number(cells[0]).value_or(0));
}

}  // namespace

bool Sample::resembles_row(const Record& comment) const {
  if (columns.empty() || columns[0] != ColumnKind::text || !declared_names.empty() || !fits(comment)) return false;
  for (size_t column = 0; column < filled_columns; ++column) {
    const CellKind kind = kind_of(comment.cells[column]);
    if (holds_values(column) && !is_value(kind) && kind != CellKind::missing) return false;
  }
  return true;
}

bool Sample::is_row_named_by_mark(const Record& comment) const {
  return (separator == kBlanks || comment.cells[0].find(' ') == std::string_view::npos) && resembles_row(comment);
}

bool Sample::counts_up(size_t column, size_t first, size_t least_rows) const {
  double previous = 0;
  size_t rows = 0;
  for (const SampledRecord& record : std::span(records).subspan(first)) {
    if (record.numbers == 0 || column >= record.cells.size()) continue;
    const std::optional<double> value = plain_number(record.cells[column]);
    if (!value || (rows++ > 0 && *value != previous + 1)) return false;
    previous = *value;
  }
  return rows >= least_rows;
}

Sample take_sample(const Cursor& text, const TextOptions& options) {
  Sample sample;
  sample.separator = options.separator ? *options.separator : choose_separator(text, options.decimal_comma == true);
  sample.records = read_records(text, sample.separator, kSampleRecords);
  const size_t width = best_width(sample.records, sample.separator).width;
  std::vector<const SampledRecord*> rows;
  for (const SampledRecord& record : sample.records) {
    if (record.numbers > 0 && record.cells.size() == width) rows.push_back(&record);
  }
  // The first may be a header with numbers for names.
  if (rows.size() > 2) rows.erase(rows.begin());
  for (size_t column = 0; column < width; ++column) {
    sample.columns.push_back(kind_of_column(rows, column));
    if (sample.columns.back() != ColumnKind::empty) sample.filled_columns = column + 1;
  }
  sample.stated_rows = announced_rows(sample);
  const auto first = [&] { return std::ranges::find(sample.records, false, &Record::is_comment); };
  const bool starts_with_word = sample.stated_rows ? first()->cells[1] == std::to_string(width - 1)
                                                   : width > 1 && width == text.syntax.values_after_word + 1;
  if (starts_with_word) sample.columns[0] = ColumnKind::text;
  if (width > 0 && sample.columns[0] == ColumnKind::text && std::ranges::any_of(sample.records, &Record::is_comment)) {
    sample.records = read_records(text, sample.separator, kSampleRecords, sample);
  }
  sample.is_whole = text.is_whole && sample.records.size() < kSampleRecords;
  if (sample.stated_rows) {
    sample.shape_line = first()->line;
    sample.records.erase(first());
  }
  return sample;
}

}  // namespace flashkmeans::io::text
