#pragma once

#include <memory>

#include "base/thread_pool.hpp"
#include "cpu/kernels.hpp"
#include "engine/backend/minibatch_ops.hpp"

namespace flashkmeans::cpu {

std::unique_ptr<engine::MiniBatchOps> make_minibatch_ops(ThreadPool& pool, const Kernels& kernels);

}  // namespace flashkmeans::cpu
