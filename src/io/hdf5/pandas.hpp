// The frames that pandas' to_hdf writes, in the formats "fixed" and "table". All of it needs the `Lock`.
#pragma once

#include <memory>
#include <string>

#include "io/hdf5/handle.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io::hdf5 {

bool is_pandas_frame(hid_t group);
/// The entry for the group `name` of the file at `path`: its rows, and its columns of numbers.
ArrayInfo summarise_pandas_frame(hid_t group, const std::string& path, const std::string& name);
/// The columns that the options choose, or else all that hold numbers, in the frame's order. `info` names the group.
std::unique_ptr<Matrix> open_pandas_frame(hid_t group, MatrixInfo info, const InputOptions& options);

}  // namespace flashkmeans::io::hdf5
