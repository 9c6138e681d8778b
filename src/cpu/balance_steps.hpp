#pragma once

#include "engine/backend/ops.hpp"

namespace flashkmeans::cpu {

void run_balance_step(ThreadPool& pool, int64_t items, const balance::Step& step);

}  // namespace flashkmeans::cpu
