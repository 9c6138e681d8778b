#pragma once

#include <cstddef>

#include "base/direct_assignment.hpp"

namespace flashkmeans::engine {

/// A back end's `Ops` may be these too: a whole assignment under the l2 metric as one step, which only enqueues.
class DirectOps {
 public:
  virtual ~DirectOps() = default;

  /// 0 unless these rows and centroids can be assigned so, and that is quicker. `measures`: there will be totals.
  [[nodiscard]] virtual size_t direct_workspace(const DirectAssignment& work, bool measures) const = 0;
  virtual void assign_directly(const DirectAssignment& work, void* workspace) = 0;
};

}  // namespace flashkmeans::engine
