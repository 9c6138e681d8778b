#pragma once

#include "prepare/prepare.hpp"

namespace flashkmeans::kernels {

/// Whether `round_rows` can stand in for `prepare_rows`.
bool can_round_rows(const PrepareRowsArgs& args);
void round_rows(const Launch& launch, const PrepareRowsArgs& args);

}  // namespace flashkmeans::kernels
