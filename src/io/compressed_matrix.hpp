// A CSR or CSC matrix, made dense block by block.
#pragma once

#include "io/matrix.hpp"

namespace flashkmeans::io {

/// Each is a matrix of one column.
struct CompressedArrays {
  std::shared_ptr<const Matrix> starts;  ///< Of each row's entries, or each column's, and then their end.
  std::shared_ptr<const Matrix> indices;
  std::shared_ptr<const Matrix> values;
};

/// `info` has the shape. A matrix that is compressed by columns is read once now, and its entries are spilled by row.
std::unique_ptr<Matrix> compressed_matrix(MatrixInfo info, CompressedArrays arrays, Order order,
                                          const InputOptions& options);

}  // namespace flashkmeans::io
