// The first rows of a text file, and the table that they show.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/text/cells.hpp"
#include "io/formats/text/records.hpp"
#include "io/options.hpp"

namespace flashkmeans::io::text {

struct SampledRecord : Record {
  std::vector<CellKind> kinds;
  size_t numbers = 0;  ///< Cells that are numbers or lists of them.
};

enum class ColumnKind { empty, text, number, list };

struct Sample {
  char separator = ',';
  std::vector<SampledRecord> records;       ///< Empty ones are left out.
  std::vector<ColumnKind> columns;          ///< None if no record has a number.
  size_t filled_columns = 0;                ///< Up to the last that is not empty.
  std::vector<std::string> declared_names;  ///< If a header of the format's own gives them, there is no preamble.
  std::optional<int64_t> stated_rows;       ///< word2vec's first line gives the shape.
  int64_t shape_line = 0;                   ///< That line, which is not among the records.
  bool is_whole = false;                    ///< No record follows these.

  [[nodiscard]] bool holds_values(size_t column) const { return columns[column] >= ColumnKind::number; }
  /// Whether the record has the table's cells, give or take empty ones at its end.
  [[nodiscard]] bool fits(const Record& record) const {
    return record.cells.size() >= filled_columns && record.filled_width() <= columns.size();
  }
  /// Whether a record that starts like a comment has text where the rows do, and then values, as a row has.
  [[nodiscard]] bool resembles_row(const Record& comment) const;
  /// Whether it is a row, since its mark is a whole word. "#" is a common one in word vectors.
  [[nodiscard]] bool is_row_named_by_mark(const Record& comment) const;
  /// Whether the column goes up by one in every row from record `first` on, and there are enough rows to tell.
  [[nodiscard]] bool counts_up(size_t column, size_t first, size_t least_rows) const;
};

/// The separator is that of the options, or of Excel's "sep=" line, or else the one that yields most numbers.
Sample take_sample(const Cursor& text, const TextOptions& options);

}  // namespace flashkmeans::io::text
