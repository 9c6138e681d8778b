#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/formats/text/columns.hpp"
#include "io/formats/text/diagnosis.hpp"
#include "io/spilled_ids.hpp"

namespace flashkmeans::io::text {

/// Turns the records of a table into rows of numbers, by what its sample shows. Refusals name the line and the cell.
class RowParser {
 public:
  /// Adds the layout, the notes and the ids to `info`. `sample` must outlive it.
  RowParser(const Sample& sample, const InputOptions& options, MatrixInfo& info);

  /// Appends the record's values. Returns false if it is no row: preamble, a comment, empty, or the header again.
  bool parse(const Record& record, std::vector<double>& values);
  /// Checks what only the whole file shows.
  void finish(int64_t rows, MatrixInfo& info) const;

  [[nodiscard]] int64_t dims() const { return dims_; }

 private:
  struct Field {
    size_t column = 0;
    size_t list_length = 0;  ///< 0: a single number.
  };

  bool skips_comment(const Record& record);
  [[nodiscard]] bool repeats_header(const Record& record) const;
  void require_width(const Record& record) const;
  [[nodiscard]] bool is_skipped(std::string_view cell) const;
  double number(const Record& record, size_t column);
  void append_list(const Record& record, const Field& field, std::vector<double>& values);
  /// Refuses the record if other flags would read it.
  void require_no_better_layout(const Record& record) const;
  [[noreturn]] void refuse_value(const Record& record, size_t column, std::string_view cell) const;
  [[noreturn]] void refuse_cell(const Record& record, size_t column, std::string_view fault) const;

  std::string path_;
  const Sample& sample_;  ///< Its records are gone once the reader moves on.
  size_t width_;
  size_t filled_width_;
  Preamble preamble_;
  LayoutAdvice advice_;
  bool header_is_unlike_rows_ = false;
  int64_t first_line_ = INT64_MAX;
  std::vector<Field> fields_;
  std::vector<size_t> stay_empty_;
  int64_t dims_ = 0;
  Decimal decimal_ = Decimal::unknown;
  std::vector<std::string_view> items_;
  bool skips_missing_;
  size_t id_column_ = 0;
  std::shared_ptr<SpilledIds> ids_;

  int64_t waiting_empty_rows_ = 0;
  int64_t inner_empty_rows_ = 0;
  int64_t totals_line_ = 0;
  int64_t comments_like_rows_ = 0;
};

}  // namespace flashkmeans::io::text
