#pragma once

#include <memory>
#include <string>

#include "io/hdf5/handle.hpp"
#include "io/ids.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io::hdf5 {

/// How an id is stored within a row of bytes.
struct IdCell {
  IdKind kind = IdKind::other;  ///< `other` cannot be read.
  int64_t bytes = 0;
  bool is_signed = false;
};

/// Little-endian integers and strings of a fixed length can be ids. It needs the `Lock`.
IdCell id_cell_of(hid_t type);
/// The ids that lie at `offset` in each of the `rows`, which are bytes.
std::shared_ptr<const Ids> stored_ids(std::string name, std::shared_ptr<const Matrix> rows, int64_t offset,
                                      IdCell cell);

}  // namespace flashkmeans::io::hdf5
