#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace flashkmeans::io::hdf5 {

/// The strings and numbers in a Python pickle of nested lists and tuples, in order, as text. PyTables keeps such
/// attributes in protocol 0. Empty if the pickle holds anything else; nothing in it is run.
std::vector<std::string> pickled_scalars(std::string_view pickle);

}  // namespace flashkmeans::io::hdf5
