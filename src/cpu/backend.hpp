#pragma once

#include "base/thread_pool.hpp"
#include "engine/backend/ops.hpp"

namespace flashkmeans::cpu {

/// The pool must outlive the back end.
engine::Backend make_backend(ThreadPool& pool);

}  // namespace flashkmeans::cpu
