#pragma once

#include <algorithm>

#include "base/portable.hpp"
#include "base/thread_pool.hpp"

namespace flashkmeans {

/// Calls `body(index)` for every index below `count`. A thread takes `grain` of them at a time.
template <class Body>
void parallel_for(ThreadPool& threads, int64_t count, int64_t grain, const Body& body) {
  threads.run(ceil_div(count, grain), [&](int64_t task, int /*worker*/) {
    for (int64_t index = task * grain, end = std::min(count, index + grain); index < end; ++index) body(index);
  });
}

}  // namespace flashkmeans
