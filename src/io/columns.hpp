// Choosing among the columns of a file, whatever its format.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "flashkmeans/error.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io {

using ColumnNames = std::span<const std::string>;

/// `column 3`, or `column 3 ("mass")`. Columns count from 0 in the code, and from 1 in messages and lists.
std::string column_label(size_t column, ColumnNames names);
/// The labels of the first few.
std::string column_labels(std::span<const size_t> columns, ColumnNames names);

/// A file lacks one of `ColumnOptions::names`.
class MissingColumn : public Error {
 public:
  explicit MissingColumn(const std::string& message) : Error(ErrorCode::invalid_data, message) {}
};

struct ColumnChoice {
  std::vector<size_t> columns;  ///< In the order of the matrix.
  bool is_explicit = false;     ///< They were asked for, so the reader may leave none out.
};

/// What the options leave of `width` columns. `names` has one for each, or is empty. Messages name `path`.
ColumnChoice choose_columns(const ColumnOptions& options, size_t width, ColumnNames names, const std::string& path);

/// The one column that --id-column gives, by its name or its position.
size_t find_id_column(const std::string& wanted, size_t width, ColumnNames names, const std::string& path);

/// Adds "left out REASON: ..." to the notes, unless there are no such columns.
void note_left_out(std::span<const size_t> columns, ColumnNames names, std::string_view reason, MatrixInfo& info);
/// Adds a note for those of the clustered columns whose names suggest an id, a label or a date.
void note_doubtful_names(std::span<const size_t> columns, ColumnNames names, MatrixInfo& info);

/// The columns that the options choose. Returns `matrix` itself if that is all of them, or if its reader has chosen.
std::unique_ptr<Matrix> with_chosen_columns(std::unique_ptr<Matrix> matrix, const ColumnOptions& options);

}  // namespace flashkmeans::io
