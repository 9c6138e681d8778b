#pragma once

#include "base/minibatch/draws.hpp"
#include "engine/backend/minibatch_ops.hpp"
#include "engine/rows/row_store.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// Brings this member's drawn rows within the device's reach. Rows that are there already stay where they are.
class BatchReader {
 public:
  struct Arrays {
    Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& layout, int64_t capacity);

    /// For values or weights that have to be read. The host fills one buffer while the other is uploaded.
    struct Staging {
      std::byte* device;
      std::byte* host[2];
    };
    int64_t* numbers;
    Staging values = {};
    Staging weights = {};
  };

  BatchReader(const Executor& exec, const Task& task, const RowStore& store, int64_t capacity);

  /// What it returns holds for work that is enqueued before the next call.
  minibatch::DrawnRows read(const minibatch::Draws& draws, int64_t first, int64_t count, double* invalid);

 private:
  void stage(const minibatch::Draws& draws, int64_t first, int64_t count);

  const Executor& exec_;
  const Task& task_;
  const RowStore& store_;
  Workspace<Arrays> arrays_;
  int turn_ = 0;
};

}  // namespace flashkmeans::engine
