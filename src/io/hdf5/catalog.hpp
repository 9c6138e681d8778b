// What an HDF5 file holds. All of it needs the `Lock`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/hdf5/handle.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io::hdf5 {

/// The layout of an entry that is in the file but that the library cannot open.
constexpr std::string_view kUnreadable = "unreadable";
/// The type of a sparse matrix that can be read.
constexpr std::string_view kSparse = "sparse matrix";

/// Every dataset once, under its shortest name. An array field of records is listed as DATASET/FIELD, a sparse
/// matrix or a pandas frame as one entry, and a broken link as one that is not numeric.
std::vector<ArrayInfo> list_arrays(hid_t file, const std::string& path);

/// If the group is a sparse matrix of AnnData, 10x Genomics or MATLAB, its entry.
std::optional<ArrayInfo> as_sparse_matrix(hid_t group, const std::string& name);

/// Why `name` could not be opened, or nothing if there is no such link. Call it right after the failure.
std::optional<std::string> why_unopenable(hid_t file, const std::string& name);

}  // namespace flashkmeans::io::hdf5
