// The sparse matrices of AnnData and 10x Genomics, made dense as they are read. All of it needs the `Lock`.
#pragma once

#include <optional>

#include "io/hdf5/handle.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io::hdf5 {

struct SparseShape {
  int64_t rows = 0;  ///< The cells, although 10x calls them columns.
  int64_t dims = 0;
  bool by_rows = true;  ///< CSR, or else CSC.
};

/// Nothing unless the group says both its shape and which axis is compressed.
std::optional<SparseShape> sparse_shape(hid_t group);

/// `info` has the file, and the group's name as its dataset.
std::unique_ptr<Matrix> open_sparse(hid_t group, const SparseShape& shape, MatrixInfo info,
                                    const InputOptions& options);

}  // namespace flashkmeans::io::hdf5
