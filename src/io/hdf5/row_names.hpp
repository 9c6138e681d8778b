// The ids of the rows of an HDF5 file, and the genes that name its columns. It needs the `Lock`.
#pragma once

#include "io/hdf5/handle.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io::hdf5 {

/// The column of `obs`, or else the dataset, that `wanted` names. If it is empty, the `obs` names of AnnData or the
/// barcodes of 10x where they belong to `info.dataset`, and otherwise null.
std::shared_ptr<const Ids> find_row_names(hid_t file, const MatrixInfo& info, const std::string& wanted);

/// Names the columns after the genes, if `info.dataset` is a matrix of AnnData, 10x or loom that has them.
void name_genes(hid_t file, MatrixInfo& info);

}  // namespace flashkmeans::io::hdf5
