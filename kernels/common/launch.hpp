#pragma once

#include <cuda_runtime_api.h>

#include "base/lloyd_state.hpp"
#include "base/row_block.hpp"

namespace flashkmeans::kernels {

/// Where kernels go. Launchers report nothing: the caller asks CUDA for the last error.
struct Launch {
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  bool starts_early = false;       ///< Whether kernels can wait for the one before them on the GPU.
  int shared_bytes = 0;            ///< The most that a thread block can have.
  const void** widened = nullptr;  ///< The kernel that was last allowed its shared memory, if that is remembered.
};

/// One problem's consecutive rows, as a thread block's share of the work.
struct RowSpan {
  int32_t problem;
  int32_t begin;
  int32_t end;
};

/// Cuts every problem of a block into spans of equal length. Spans past a short problem's end are empty.
struct SpanGrid {
  int32_t span_rows;
  int32_t spans_per_problem;

  /// Spans of a multiple of `step` rows, up to `most`, short enough to give `wanted` of them.
  static SpanGrid over(const RowBlock& rows, int32_t step, int32_t most, int32_t wanted) {
    const int32_t length = lesser(most, round_up(ceil_div(rows.rows, wanted), step));
    return {length, ceil_div(rows.longest, length)};
  }

  /// Likewise, as long as can be while they fill whole waves of `at_once` thread blocks.
  static SpanGrid in_waves(const RowBlock& rows, int32_t step, int32_t most, int32_t at_once) {
    const int32_t wanted = round_up(ceil_div(rows.rows, most), at_once);
    return over(rows, step, most, greater(wanted - rows.problems + 1, wanted / 2));
  }

  [[nodiscard]] unsigned blocks(const RowBlock& rows) const { return spans_per_problem * rows.problems; }

  [[nodiscard]] FK_PORTABLE RowSpan span(const RowBlock& rows, int32_t index) const {
    const int32_t problem = index / spans_per_problem;
    const int32_t begin = rows.begin(problem) + index % spans_per_problem * span_rows;
    return {problem, begin, lesser(begin + span_rows, rows.end(problem))};
  }
};

FK_PORTABLE bool is_passed_over(const RunStatus* status, int32_t problem) {
  return status != nullptr && status[problem].state != RunState::running;
}

}  // namespace flashkmeans::kernels
