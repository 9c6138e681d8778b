#include "io/formats/text/row_parser.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <span>
#include <utility>

#include "io/columns.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::text {
namespace {

using Records = std::span<const SampledRecord>;

constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();

Decimal decimal_mark_of(Records rows, std::span<const size_t> columns) {
  int64_t points = 0;
  int64_t commas = 0;
  for (const SampledRecord& row : rows) {
    for (const size_t column : columns) {
      if (row.is_comment || column >= row.cells.size()) continue;
      const Decimal proven = Readings(row.cells[column]).proves();
      points += proven == Decimal::point ? 1 : 0;
      commas += proven == Decimal::comma ? 1 : 0;
    }
  }
  return commas > points ? Decimal::comma : points > 0 ? Decimal::point : Decimal::unknown;
}

/// The commonest, and of equals the first.
size_t list_length(Records rows, size_t column) {
  std::vector<std::string_view> items;
  std::map<size_t, size_t> votes;
  size_t best = 0;
  for (const SampledRecord& row : rows) {
    if (row.numbers == 0 || column >= row.cells.size() || !split_list(row.cells[column], items)) continue;
    if (++votes[items.size()] > votes[best]) best = items.size();
  }
  return best;
}

bool is_infinite(std::string_view cell) { return lower_case(cell).find("inf") != std::string::npos; }

bool means_missing(std::string_view cell) {
  return cell.empty() || (kind_of(cell) == CellKind::missing && !is_infinite(cell));
}

bool labels_totals(std::string_view cell) {
  if (cell.size() < 5 || cell.size() > 11 || cell[0] < 'A') return false;
  const std::string label = lower_case(cell);
  return label == "total" || label == "totals" || label == "total:" || label == "grand total";
}

}  // namespace

RowParser::RowParser(const Sample& sample, const InputOptions& options, MatrixInfo& info)
    : path_(info.path),
      sample_(sample),
      width_(sample.columns.size()),
      filled_width_(sample.filled_columns),
      preamble_(find_preamble(sample, options.text.header, info)),
      advice_(sample, Records(sample.records).subspan(preamble_.records)),
      skips_missing_(options.skip_missing) {
  const Records rows = Records(sample.records).subspan(preamble_.records);
  if (rows.empty() && sample.is_whole) return;
  if (rows.empty()) refuse(path_, "has a header but no rows");
  first_line_ = rows.front().line;
  // Bare separators below the header are then rows too.
  if (skips_missing_) {
    first_line_ =
        1 + std::max(sample.shape_line, preamble_.records > 0 ? sample.records[preamble_.records - 1].line : 0);
  }
  const bool has_word = std::ranges::any_of(preamble_.names, [](const auto& name) { return !plain_number(name); });
  header_is_unlike_rows_ = !preamble_.names.empty() && (has_word || !options.text.header);

  Selection selection = select_columns(sample, preamble_, options, info);
  if (selection.id) {
    id_column_ = *selection.id;
    filled_width_ = std::max(filled_width_, id_column_ + 1);
    std::string name = preamble_.names.empty() ? "" : preamble_.names[id_column_];
    if (name.empty()) name = options.id_column.empty() ? "word" : "id";
    info.ids = ids_ = std::make_shared<SpilledIds>(name, path_, options.memory_budget);
  }
  stay_empty_ = std::move(selection.stay_empty);
  for (const size_t column : selection.read) {
    fields_.push_back({column, sample.columns[column] == ColumnKind::list ? list_length(rows, column) : 0});
    dims_ += std::max<int64_t>(1, static_cast<int64_t>(fields_.back().list_length));
    filled_width_ = std::max(filled_width_, column + 1);
    if (!preamble_.names.empty()) info.column_names.push_back(preamble_.names[column]);
  }
  if (std::ssize(info.column_names) != dims_) info.column_names.clear();  // The values in a list have no names.
  if (options.text.decimal_comma) {
    decimal_ = *options.text.decimal_comma ? Decimal::comma : Decimal::point;
  } else {
    decimal_ = decimal_mark_of(rows, selection.read);
  }
}

bool RowParser::parse(const Record& record, std::vector<double>& values) {
  if (skips_comment(record) || record.line < first_line_ || repeats_header(record)) return false;
  const bool counts_if_bare = skips_missing_ && record.cells.size() >= std::max<size_t>(filled_width_, 2);
  if (record.filled_width() == 0 && !counts_if_bare) {
    // Bare separators between rows may be a row of missing values.
    waiting_empty_rows_ += record.cells.size() > 1 || width_ == 1 ? 1 : 0;
    return false;
  }
  inner_empty_rows_ += std::exchange(waiting_empty_rows_, 0);
  require_width(record);
  for (const Field& field : fields_) {
    if (field.list_length == 0) {
      values.push_back(number(record, field.column));
    } else {
      append_list(record, field, values);
    }
  }
  if (ids_) ids_->add(record.cells[id_column_]);
  totals_line_ = labels_totals(record.cells[0]) ? record.line : 0;
  return true;
}

void RowParser::finish(int64_t rows, MatrixInfo& info) const {
  if (ids_) ids_->flush();
  if (totals_line_ != 0 && !sample_.stated_rows)
    refuse(path_, "line ", totals_line_, ", the last, holds totals; remove it");
  if (sample_.stated_rows && *sample_.stated_rows != rows) {
    refuse(path_, "is truncated or damaged: its first line announces ", *sample_.stated_rows, " rows, and there are ",
           rows);
  }
  if (inner_empty_rows_ > 0)
    info.notes.push_back(concat("empty rows are skipped and not counted: ", inner_empty_rows_));
  if (comments_like_rows_ > 0) {
    info.notes.push_back(concat("lines that start with # but look like rows are skipped as comments: ",
                                comments_like_rows_, "; quotes around the first cell make one a row"));
  }
  if (decimal_ == Decimal::comma) info.layout += ", decimal comma";
}

bool RowParser::skips_comment(const Record& record) {
  if (!record.is_comment || sample_.is_row_named_by_mark(record)) return false;
  const bool may_have_spaced_word = sample_.separator == kBlanks && !advice_.about(record).empty();
  comments_like_rows_ += may_have_spaced_word || sample_.resembles_row(record) ? 1 : 0;
  return true;
}

bool RowParser::repeats_header(const Record& record) const {
  const size_t cells = std::min(record.cells.size(), width_);
  return header_is_unlike_rows_ && cells >= filled_width_ &&
         std::equal(record.cells.begin(), record.cells.begin() + static_cast<ptrdiff_t>(cells),
                    preamble_.names.begin());
}

void RowParser::require_width(const Record& record) const {
  if (record.cells.size() < filled_width_ || record.filled_width() > width_) {
    const size_t cells = record.cells.size();
    const char* hint =
        sample_.separator == ',' && cells + width_ == 3 ? ". For decimal commas, give --decimal comma" : "";
    refuse(path_, "line ", record.line, " has ", cells, cells == 1 ? " cell" : " cells", ", but the table has ", width_,
           " columns; it starts with \"", excerpt(record.cells[0]), "\"", hint, advice_.about(record));
  }
  for (const size_t column : stay_empty_) {
    if (column >= record.cells.size() || record.cells[column].empty()) continue;
    require_no_better_layout(record);
    refuse_cell(record, column, "is filled, but that column is empty in the rows above; see --drop-columns");
  }
}

bool RowParser::is_skipped(std::string_view cell) const { return skips_missing_ && means_missing(cell); }

double RowParser::number(const Record& record, size_t column) {
  const std::string_view cell = record.cells[column];
  if (decimal_ == Decimal::point || cell.find('.') == std::string_view::npos) {
    if (const std::optional<double> value = plain_number(cell)) return *value;
  }
  if (is_skipped(cell)) return kMissing;
  const Readings readings(cell);
  if (decimal_ == Decimal::unknown && readings.point != readings.comma) {
    decimal_ = readings.proves();
    // Semicolons go with decimal commas, and so with points between thousands.
    const bool doubtful = sample_.separator == ';' || cell.find(',') != std::string_view::npos;
    if (decimal_ == Decimal::unknown && doubtful) {
      refuse_cell(record, column,
                  concat("could mean ", readings.point.value_or(0), " or ", readings.comma.value_or(0),
                         "; say which with --decimal point or --decimal comma"));
    }
    if (decimal_ == Decimal::unknown) decimal_ = Decimal::point;
  }
  const std::optional<double> value = decimal_ == Decimal::comma ? readings.comma : readings.point;
  if (value) return *value;
  if (!readings.any()) refuse_value(record, column, cell);
  refuse_cell(record, column,
              concat("is not a number where the decimal mark is a ", decimal_ == Decimal::comma ? "comma" : "point"));
}

void RowParser::append_list(const Record& record, const Field& field, std::vector<double>& values) {
  const std::string_view cell = record.cells[field.column];
  const bool is_list = split_list(cell, items_);
  if (is_list ? skips_missing_ && items_.size() != field.list_length : is_skipped(cell == "[]" ? "" : cell)) {
    values.insert(values.end(), field.list_length, kMissing);
    return;
  }
  if (!is_list) refuse_cell(record, field.column, "is not a list of numbers");
  for (const std::string_view item : items_) {
    std::optional<double> value = plain_number(item);
    if (!value && is_skipped(item)) value = kMissing;
    if (!value) refuse_cell(record, field.column, concat("has \"", excerpt(item), "\", which is not a finite number"));
    values.push_back(*value);
  }
  if (items_.size() != field.list_length) {
    refuse_cell(record, field.column, concat("has ", items_.size(), " values, but most rows have ", field.list_length));
  }
}

void RowParser::require_no_better_layout(const Record& record) const {
  const auto is_named = [](const std::string& name) { return !name.empty(); };
  const auto filled = std::ssize(record.cells) - std::ranges::count(record.cells, std::string_view());
  if (std::ranges::count_if(preamble_.names, is_named) > filled) return;  // Every row lacks a value.
  const std::string advice = advice_.about(record);
  if (!advice.empty()) refuse(path_, "the cells of line ", record.line, " are not below those of the others", advice);
}

void RowParser::refuse_value(const Record& record, size_t column, std::string_view cell) const {
  const std::string word = lower_case(cell);
  std::string fault = "is not a number";
  if (cell.empty()) {
    require_no_better_layout(record);
    fault = "is empty";
  } else if (kind_of(cell) == CellKind::missing) {
    fault = word.find("nan") != std::string::npos ? "is NaN" : is_infinite(cell) ? "is infinite" : "is a missing value";
  } else if (word.find_first_not_of("0123456789+-.e") == std::string::npos && word.find('e') != std::string::npos) {
    fault = "is too large, or not a number";
  }
  fault += concat(". Mend it, or leave the column out with --drop-columns ", column + 1);
  if (means_missing(cell)) fault += ", or such rows with --missing skip";
  if (record.line == first_line_ && preamble_.names.empty()) fault += "; if the line is a header, give --header yes";
  refuse_cell(record, column, fault);
}

void RowParser::refuse_cell(const Record& record, size_t column, std::string_view fault) const {
  const std::string_view cell = record.cells[column];
  refuse(path_, "line ", record.line, ", ", column_label(column, preamble_.names), ": ",
         cell.empty() ? "the cell" : concat("\"", excerpt(cell), "\""), " ", fault);
}

}  // namespace flashkmeans::io::text
