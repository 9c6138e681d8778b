#pragma once

#include "assign/assign.hpp"

namespace flashkmeans::kernels {

/// Without tensor cores. Any depth that is a multiple of 32, tiles of 64 centroids as `mma.sync` has them.
void filter_plain(const Launch& launch, const FilterArgs& args);

}  // namespace flashkmeans::kernels
