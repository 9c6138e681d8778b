// Which columns of a Parquet or Arrow table are the matrix, and which the ids.
#pragma once

#include <optional>
#include <vector>

#include "io/matrix.hpp"
#include "tables/library.hpp"

namespace flashkmeans::io {

struct TableChoice {
  std::vector<size_t> values;  ///< One column of vectors, or columns of numbers.
  std::optional<size_t> id;
};

/// Sets the dataset or the column names in `info`, and adds notes.
TableChoice choose_from_table(const tables::Table& table, const InputOptions& options, MatrixInfo& info);

/// A column's shape has its length only if its type fixes that.
std::vector<ArrayInfo> list_columns(const tables::Table& table);

}  // namespace flashkmeans::io
