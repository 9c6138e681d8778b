#pragma once

#include "base/balance/steps.hpp"
#include "common/launch.hpp"

namespace flashkmeans::kernels {

void run_balance_step(const Launch& launch, int64_t items, const balance::Step& step);

}  // namespace flashkmeans::kernels
