#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/element.hpp"
#include "io/hdf5/handle.hpp"

namespace flashkmeans::io::hdf5 {

/// What one cell of a dataset holds: a number, an array of numbers, or a record whose fields are like numbers.
struct CellType {
  std::string name;
  std::optional<Element> element;  ///< None if it is not numeric.
  std::vector<int64_t> shape;      ///< Empty for a single number.
  bool converted = false;          ///< The bits are unusual, so the library has to convert them to `element`.
};

/// An array of numbers within a record.
struct Field {
  std::string name;
  int64_t offset = 0;
  CellType type;
};

CellType describe_type(hid_t type);
std::string member_name(hid_t type, int index);
/// Whether the type is laid out in the file as it is in memory.
bool has_fixed_size(hid_t type);
/// The fields of a compound type that can each be a matrix.
std::vector<Field> array_fields(hid_t type);

}  // namespace flashkmeans::io::hdf5
