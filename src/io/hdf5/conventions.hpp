// What attributes and types say about the meaning of the stored values. All of it needs the `Lock`.
#pragma once

#include <memory>

#include "io/hdf5/dataset.hpp"

namespace flashkmeans::io::hdf5 {

/// Whether the file that holds `object` is a loom file.
bool is_loom_file(hid_t object);
/// The note for a dataset that is stored with its axes reversed, as in MATLAB, Octave and loom. Otherwise null.
const char* why_transposed(const Dataset& dataset);
/// The type of the dataset's cells. MATLAB's text and empty arrays are not numeric, and netCDF's _Unsigned is obeyed.
CellType cell_type(const Dataset& dataset);

/// Applies netCDF's packing, and refuses the values that it marks as missing, or turns them into NaN.
/// Returns `stored` if there is neither.
std::unique_ptr<Matrix> apply_netcdf_attributes(const Dataset& dataset, std::unique_ptr<Matrix> stored,
                                                bool skips_missing);

/// The rows in one array field of a dataset of records. `info` has their shape and element.
std::unique_ptr<Matrix> open_field(const Dataset& dataset, const Field& field, MatrixInfo info);

}  // namespace flashkmeans::io::hdf5
