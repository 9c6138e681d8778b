#pragma once

#include <cstddef>

#include "base/minibatch/steps.hpp"
#include "flashkmeans/resources.hpp"

namespace flashkmeans::engine {

/// The arithmetic of mini-batch training, as base/minibatch defines it. The rules of `Ops` hold.
class MiniBatchOps {
 public:
  virtual ~MiniBatchOps() = default;

  /// `quads` is about what one item has to walk.
  virtual void for_each(int64_t items, int32_t quads, const minibatch::Step& step) = 0;

  [[nodiscard]] virtual size_t search_scratch(int32_t quads, int64_t pairs) const = 0;
  virtual void search(const minibatch::GroupSearch& search, Kernel kernel, void* scratch) = 0;
  virtual void search(const minibatch::CentroidSearch& search, Kernel kernel, void* scratch) = 0;
};

}  // namespace flashkmeans::engine
