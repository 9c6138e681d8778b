#include "io/formats/text/preamble.hpp"

#include <algorithm>
#include <span>

#include "io/formats/text/diagnosis.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::text {
namespace {

constexpr size_t kLongestPreamble = 100;
constexpr std::string_view kAskHeader = "; say which with --header yes or --header no";

size_t filled_cells(const SampledRecord& record) {
  return record.kinds.size() - static_cast<size_t>(std::ranges::count(record.kinds, CellKind::empty));
}

class PreambleFinder {
 public:
  PreambleFinder(const Sample& sample, MatrixInfo& info) : sample_(sample), records_(sample.records), info_(info) {
    for (size_t column = 0; column < sample.columns.size(); ++column) {
      if (sample.holds_values(column)) value_columns_.push_back(column);
    }
  }

  Preamble find(std::optional<bool> has_header) {
    skip_comments();
    found_.names = sample_.declared_names;
    if (has_header == false || !found_.names.empty()) return found_;
    skip_words();
    skip_comments();
    const SampledRecord* names = names_above();
    if (names == nullptr && found_.records < records_.size()) {
      if (has_header || is_numbered_header(records_[found_.records])) names = &records_[found_.records++];
    }
    if (names == nullptr) require_no_misfit_header();
    note_skipped(names);
    if (names == nullptr) names = comment_with_names();
    if (names != nullptr) {
      found_.names.assign(names->cells.begin(), names->cells.end());
      if (lacks_row_name(*names)) found_.names.emplace(found_.names.begin());
      found_.names.resize(sample_.columns.size());
    }
    return found_;
  }

 private:
  /// Of the record's cells in the columns that hold values.
  [[nodiscard]] size_t count(const SampledRecord& record, CellKind kind) const {
    return static_cast<size_t>(std::ranges::count_if(value_columns_, [&](size_t column) {
      return (column < record.kinds.size() ? record.kinds[column] : CellKind::empty) == kind;
    }));
  }

  void skip_comments() {
    while (found_.records < records_.size() && records_[found_.records].is_comment) ++found_.records;
  }

  /// Whether a record without numbers is a row all the same, such as "nan,nan" or "12kg,3kg" below the names.
  [[nodiscard]] bool is_row_of_bad_values(const SampledRecord& record, bool below_names) const {
    if (!sample_.fits(record)) return false;
    const size_t filled = value_columns_.size() - count(record, CellKind::empty);
    if (filled == 0) return below_names;
    const auto is_dashes = [](std::string_view cell) { return cell.find_first_not_of('-') == std::string_view::npos; };
    if (below_names && filled > 1 && std::ranges::all_of(record.cells, is_dashes))
      return false;  // No units, or a rule.
    if (count(record, CellKind::missing) == filled) return true;
    const auto measured = static_cast<size_t>(std::ranges::count_if(value_columns_, [&](size_t column) {
      return record.kinds[column] == CellKind::other &&
             record.cells[column].find_first_of(kDigits) != std::string::npos;
    }));
    return measured == filled && (below_names || filled == 1);
  }

  void skip_words() {
    bool below_names = false;
    for (size_t i = found_.records; i < std::min(records_.size(), kLongestPreamble); ++i) {
      const SampledRecord& record = records_[i];
      if (record.is_comment) continue;
      if (record.numbers == 0) {
        if (is_row_of_bad_values(record, below_names)) return;
        below_names = below_names || could_be_names(record);
        found_.records = i + 1;
        continue;
      }
      // "Rows,600" or "Results of 2024". It is preamble if it is mostly words, or if names follow it.
      const auto first = std::ranges::find_if(record.kinds, [](CellKind kind) { return kind != CellKind::empty; });
      if (*first != CellKind::word || (sample_.fits(record) && !sample_.holds_values(0))) return;
      const bool mostly_words = 2 * record.numbers < value_columns_.size() || 2 * record.numbers < filled_cells(record);
      if (found_.records == i && !below_names && mostly_words && sample_.holds_values(0)) found_.records = i + 1;
    }
  }

  /// R, and pandas when it prints, write no name above the names of the rows.
  [[nodiscard]] bool lacks_row_name(const SampledRecord& record) const {
    const auto below = static_cast<size_t>(&record - records_.data()) + 1;
    if (record.cells.size() < 2 || record.cells.size() + 1 != sample_.filled_columns) return false;
    if (record.is_comment || below == records_.size() || records_[below].line != record.line + 1) return false;
    return sample_.columns[0] == ColumnKind::text || (sample_.separator != ',' && sample_.counts_up(0, below, 3));
  }

  [[nodiscard]] bool could_be_names(const SampledRecord& record) const {
    if (record.is_comment || record.cells[0].starts_with("sep=")) return false;
    return (sample_.fits(record) && 2 * count(record, CellKind::empty) <= value_columns_.size() &&
            (filled_cells(record) > 1 || sample_.filled_columns <= 2)) ||
           lacks_row_name(record);
  }

  /// Of the lines directly above the rows, the fullest: names have fewer gaps than units or the names of groups.
  [[nodiscard]] const SampledRecord* names_above() const {
    const SampledRecord* best = nullptr;
    for (size_t i = found_.records; i-- > 0;) {
      const SampledRecord& record = records_[i];
      if (best != nullptr && records_[i + 1].line != record.line + 1) break;
      if (could_be_names(record) && (best == nullptr || filled_cells(record) >= filled_cells(*best))) best = &record;
    }
    return best;
  }

  /// numpy.savetxt writes the names as a comment.
  [[nodiscard]] const SampledRecord* comment_with_names() const {
    if (found_.records == 0) return nullptr;
    const SampledRecord& above = records_[found_.records - 1];
    return above.is_comment && sample_.fits(above) ? &above : nullptr;
  }

  [[nodiscard]] bool rows_below_have_fractions() const {
    size_t numbers = 0;
    size_t fractions = 0;
    for (const SampledRecord& record : std::span(records_).subspan(found_.records + 1)) {
      numbers += record.numbers;
      for (size_t i = 0; i < record.cells.size(); ++i) {
        if (record.kinds[i] == CellKind::number && record.cells[i].find_first_of(".,") != std::string::npos)
          ++fractions;
      }
    }
    return 2 * fractions > numbers;
  }

  /// pandas names columns 0, 1, 2 unless told otherwise, and people name them by year.
  bool is_numbered_header(const SampledRecord& record) {
    if (!sample_.fits(record) || count(record, CellKind::missing) > 0) return false;
    std::vector<double> numbers;
    for (size_t i = 0; i < record.cells.size(); ++i) {
      if (record.kinds[i] != CellKind::number) continue;
      if (!is_whole_number(record.cells[i])) return false;
      numbers.push_back(plain_number(record.cells[i]).value_or(0));
      if (numbers.size() > 1 && numbers.back() != numbers[numbers.size() - 2] + 1) return false;
    }
    if (numbers.empty()) return false;
    const bool years = numbers.size() >= 3 && numbers[0] >= 1800 && numbers[0] <= 2100;
    if (numbers[0] != 0 && !years) return false;
    const bool indexed =
        record.kinds[0] == CellKind::empty && (sample_.columns[0] != ColumnKind::empty || records_.size() == 1);
    if (indexed || (numbers.size() >= 2 && numbers.size() < value_columns_.size())) return true;

    const bool fractions = rows_below_have_fractions();
    if (fractions && numbers.size() >= 3 && !years) return true;
    const std::string line = concat("line ", record.line, " counts from ", numbers[0], " to ", numbers.back());
    if (years || numbers.size() >= (fractions ? 2U : 4U)) {
      refuse(info_.path, line, ", so it could be a header or a row", kAskHeader);
    }
    if (numbers.size() > 1 || fractions) {
      info_.notes.push_back(
          concat("line ", record.line, " is read as a row; if it numbers the columns, give --header yes"));
    }
    return false;
  }

  /// More cells than names is how a comma inside the numbers shows.
  void require_no_misfit_header() const {
    if (found_.records == 0 || found_.records == records_.size() || sample_.separator == kBlanks) return;
    const SampledRecord& above = records_[found_.records - 1];
    const SampledRecord& row = records_[found_.records];
    if (above.is_comment || above.numbers > 0 || above.line + 1 != row.line || sample_.fits(above)) return;
    if (above.cells[0].starts_with("sep=")) return;
    if (filled_cells(above) > 1) {
      refuse(info_.path, "line ", above.line, " names ", above.filled_width(), " columns, but the rows have ",
             sample_.filled_columns, "; if it is a title, put an empty line below it",
             LayoutAdvice(sample_, std::span(records_).subspan(found_.records)).about(above));
    }
    const bool splits_numbers = sample_.separator == ',' && sample_.columns.size() == 2 && value_columns_.size() == 2;
    if (splits_numbers && !rows_below_have_fractions()) {
      refuse(info_.path, "line ", above.line, " names one column, but the rows have two. If the comma is a decimal ",
             "mark, give --decimal comma; if the line is a title, put an empty line below it");
    }
  }

  void note_skipped(const SampledRecord* names) {
    if (names != nullptr) info_.layout += concat(", header in line ", names->line);
    std::vector<const SampledRecord*> skipped;
    for (const SampledRecord& record : std::span(records_).first(found_.records)) {
      const bool expected =
          record.is_comment || (&record == names && record.numbers == 0 && count(record, CellKind::other) == 0);
      if (!expected && !record.cells[0].starts_with("sep=")) skipped.push_back(&record);
    }
    if (skipped.empty()) return;
    const std::string lines = skipped.size() == 1
                                  ? concat("line ", skipped[0]->line, " is")
                                  : concat("lines ", skipped[0]->line, " to ", skipped.back()->line, " are");
    info_.notes.push_back(concat(lines, " taken for a title or header; the rows start below"));
  }

  const Sample& sample_;
  const std::vector<SampledRecord>& records_;
  MatrixInfo& info_;
  std::vector<size_t> value_columns_;
  Preamble found_;
};

}  // namespace

Preamble find_preamble(const Sample& sample, std::optional<bool> has_header, MatrixInfo& info) {
  return PreambleFinder(sample, info).find(has_header);
}

}  // namespace flashkmeans::io::text
