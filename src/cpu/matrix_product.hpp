#pragma once

#include "base/quantize/matrix_product.hpp"
#include "base/thread_pool.hpp"

namespace flashkmeans::cpu {

/// For float and double. Without a pool, on the calling thread.
template <class T>
void multiply(const quantize::MatrixProduct<T>& product, ThreadPool* pool);

}  // namespace flashkmeans::cpu
