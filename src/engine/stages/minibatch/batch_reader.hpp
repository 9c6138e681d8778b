#pragma once

#include "base/minibatch/draws.hpp"
#include "engine/backend/minibatch_ops.hpp"
#include "engine/rows/row_store.hpp"
#include "engine/stages/minibatch/draw_window.hpp"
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

  BatchReader(const Executor& exec, const Task& task, const RowStore& store, int64_t capacity, int64_t all_draws);
  /// For `PlanRequest::window_bytes`.
  static int64_t useful_window_bytes(const Task& task, int64_t all_draws);

  /// What it returns holds for work that is enqueued before the next call.
  minibatch::DrawnRows read(const minibatch::Draws& draws, int64_t first, int64_t count, double* invalid);

 private:
  void read_runs(const RowInput& input, const minibatch::Draws& draws, int64_t first, int64_t count,
                 std::byte* out) const;
  void stage(const minibatch::Draws& draws, int64_t first, int64_t count);

  const Executor& exec_;
  const Task& task_;
  const RowStore& store_;
  Workspace<Arrays> arrays_;
  DrawWindow values_window_;
  DrawWindow weights_window_;
  int turn_ = 0;
};

}  // namespace flashkmeans::engine
