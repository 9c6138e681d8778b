#pragma once

#include "engine/backend/validity_ops.hpp"

namespace flashkmeans::cpu {

/// The pool must outlive them.
std::unique_ptr<engine::ValidityOps> make_validity_ops(ThreadPool& pool);

}  // namespace flashkmeans::cpu
