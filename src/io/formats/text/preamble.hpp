// What stands above the first row: titles, export details, column names, units.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/formats/text/sample.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io::text {

struct Preamble {
  size_t records = 0;              ///< Of the sample; the rows follow them.
  std::vector<std::string> names;  ///< One for each column, or none.
};

/// A damaged first row is never taken for a title. Refuses what could be either, and notes what it skips.
Preamble find_preamble(const Sample& sample, std::optional<bool> has_header, MatrixInfo& info);

}  // namespace flashkmeans::io::text
