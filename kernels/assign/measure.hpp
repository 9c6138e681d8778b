#pragma once

#include "assign/assign.hpp"

namespace flashkmeans::kernels {

/// `measure`, which reads fewer bytes where `stored` holds the same centroids in the rows' own type.
void measure(const Launch& launch, const MeasureArgs& args, const RowBlock& stored);

}  // namespace flashkmeans::kernels
