#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/minibatch/draws.hpp"
#include "engine/memory/plan.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// The rows of many batches, read in the order of the file. A Parquet page or compressed chunk is then decoded once for
/// the window, rather than once for each run that lies in it.
class DrawWindow {
 public:
  /// More than this gains little. 0 if short reads of `input` are cheap.
  static int64_t useful_bytes(const RowInput& input, int64_t all_draws);

  /// Takes at most `bytes` from the heap. `all_draws` is the length of the sequence of batches.
  DrawWindow(const Executor& exec, const Task& task, const RowInput& input, const Layout& layout, int64_t bytes,
             int64_t all_draws);

  [[nodiscard]] bool has_room() const { return capacity_ > 0; }
  /// The places of other members' rows get any values.
  void copy(const minibatch::Draws& draws, int64_t first, int64_t count, std::byte* out);

 private:
  /// Consecutive rows of this member within one span, and where they go in the window.
  struct Run {
    int64_t row;
    int64_t length;
    int64_t place;
  };

  void fill(const minibatch::Draws& draws, int64_t first);
  void list_runs(const minibatch::Draws& draws, int64_t first, int64_t end);
  [[nodiscard]] size_t count_read_together(std::span<const Run> runs) const;
  void read(std::span<const Run> runs, std::byte* span);
  [[nodiscard]] int64_t span_of(int64_t row) const { return (input_.first() + row) / span_rows_; }

  const Executor& exec_;
  const RowInput& input_;
  int64_t first_row_;
  int64_t all_draws_;
  int64_t span_rows_ = 0;  ///< The most in one read.
  int64_t readers_ = 0;
  int64_t capacity_ = 0;
  std::unique_ptr<std::byte[]> rows_;  ///< The window, and then a span for each reader.
  std::vector<Run> runs_;
  RandomStream sequence_;  ///< It holds the draws from `first_` to `end_` of this.
  int64_t first_ = 0;
  int64_t end_ = 0;
};

}  // namespace flashkmeans::engine
