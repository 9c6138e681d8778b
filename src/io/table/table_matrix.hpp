#pragma once

#include <span>

#include "io/matrix.hpp"
#include "tables/library.hpp"

namespace flashkmeans::io {

/// One column of vectors, or columns of numbers side by side. `info` has the file and the names of the choice.
std::unique_ptr<Matrix> table_matrix(MatrixInfo info, const tables::Table& table, std::span<const size_t> columns,
                                     const InputOptions& options);

}  // namespace flashkmeans::io
