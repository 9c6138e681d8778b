// Which columns of a table are the matrix.
#pragma once

#include <optional>
#include <vector>

#include "io/formats/text/preamble.hpp"

namespace flashkmeans::io::text {

struct Selection {
  std::vector<size_t> read;        ///< In the order of the matrix.
  std::vector<size_t> stay_empty;  ///< Left out because the sample has nothing in them.
  std::optional<size_t> id;
};

/// Takes the columns that the options name, or else those that hold values, with a note on the others.
Selection select_columns(const Sample& sample, const Preamble& preamble, const InputOptions& options, MatrixInfo& info);

}  // namespace flashkmeans::io::text
