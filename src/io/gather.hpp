// A matrix whose columns are cut out of the rows of others.
#pragma once

#include <memory>
#include <span>

#include "io/matrix.hpp"

namespace flashkmeans::io {

struct StoredColumn {
  std::shared_ptr<const Matrix> source;
  int64_t offset = 0;  ///< In bytes, within a row of the source.
  Element element;
};

/// The sources have `info.rows` rows each. Bytes of theirs that no column takes are never looked at. Sets `info`'s
/// width, element and costs, and adds the files.
std::unique_ptr<Matrix> gather_columns(MatrixInfo info, std::span<const StoredColumn> columns);

}  // namespace flashkmeans::io
