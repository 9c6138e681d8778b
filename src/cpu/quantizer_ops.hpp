#pragma once

#include <memory>

#include "base/thread_pool.hpp"
#include "engine/backend/quantizer_ops.hpp"

namespace flashkmeans::cpu {

/// The pool must outlive them.
std::unique_ptr<engine::QuantizerOps> make_quantizer_ops(ThreadPool& pool);

}  // namespace flashkmeans::cpu
