#pragma once

#include <memory>

#include "io/formats/stream.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io {

/// Values that can only be read in order, kept in the spill file. The stream must hold exactly those of `info`'s shape.
std::unique_ptr<Matrix> unpacked_matrix(MatrixInfo info, Stream& values, Order order, const InputOptions& options);

}  // namespace flashkmeans::io
