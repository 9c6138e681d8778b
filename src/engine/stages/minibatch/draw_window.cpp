#include "engine/stages/minibatch/draw_window.hpp"

#include <algorithm>
#include <atomic>

namespace flashkmeans::engine {
namespace {
constexpr int64_t kShareOfSpans = 3;  // The readers' spans take up to a third of the bytes.
}  // namespace

int64_t DrawWindow::useful_bytes(const RowInput& input, int64_t all_draws) {
  if (input.in_memory() || (input.preferred_rows() == 1 && input.read_overhead_bytes() == 0)) return 0;
  const int64_t rows = std::max(std::min(all_draws, input.rows()), std::min(input.preferred_rows(), input.rows()) * 2);
  return rows * (input.row_bytes() + int64_t{sizeof(Run)}) * kShareOfSpans / (kShareOfSpans - 1);
}

DrawWindow::DrawWindow(const Executor& exec, const Task& task, const RowInput& input, const Layout& layout,
                       int64_t bytes, int64_t all_draws)
    : exec_(exec), input_(input), first_row_(task.first_row), all_draws_(all_draws) {
  const int64_t row_bytes = input.row_bytes();
  const int64_t rows_of_spans = bytes > 0 ? bytes / kShareOfSpans / row_bytes : 0;
  if (rows_of_spans == 0) return;
  const int64_t piece = input.preferred_rows();
  span_rows_ = std::min(round_up(layout.read_rows, piece), rows_of_spans);
  if (span_rows_ > piece) span_rows_ -= span_rows_ % piece;
  readers_ = std::clamp<int64_t>(rows_of_spans / span_rows_, 1, std::max(layout.readers, 1));
  capacity_ = (bytes - readers_ * span_rows_ * row_bytes) / (row_bytes + int64_t{sizeof(Run)});
  rows_ = std::make_unique_for_overwrite<std::byte[]>((capacity_ + readers_ * span_rows_) * row_bytes);
  runs_.reserve(capacity_);
}

void DrawWindow::copy(const minibatch::Draws& draws, int64_t first, int64_t count, std::byte* out) {
  for (const int64_t end = first + count; first < end;) {
    if (draws.random.key != sequence_.key || first < first_ || first >= end_) fill(draws, first);
    const int64_t rows = std::min(end, end_) - first;
    out = std::copy_n(&rows_[(first - first_) * input_.row_bytes()], rows * input_.row_bytes(), out);
    first += rows;
  }
}

void DrawWindow::fill(const minibatch::Draws& draws, int64_t first) {
  constexpr int64_t kReadsPerHeartbeat = 32;
  const int64_t end = std::min(first + capacity_, draws.strata > 0 ? draws.strata : all_draws_);
  first_ = end_ = 0;
  list_runs(draws, first, end);
  std::vector<std::span<const Run>> reads;
  for (std::span<const Run> rest = runs_; !rest.empty(); exec_.heartbeat()) {
    for (reads.clear(); !rest.empty() && std::ssize(reads) < kReadsPerHeartbeat * readers_;) {
      reads.push_back(rest.first(count_read_together(rest)));
      rest = rest.subspan(reads.back().size());
    }
    std::atomic<size_t> next = 0;
    exec_.threads.run(readers_, [&](int64_t reader, int /*worker*/) {
      std::byte* span = &rows_[(capacity_ + reader * span_rows_) * input_.row_bytes()];
      for (size_t index = next++; index < reads.size(); index = next++) read(reads[index], span);
    });
  }
  sequence_ = draws.random;
  first_ = first;
  end_ = end;
}

void DrawWindow::list_runs(const minibatch::Draws& draws, int64_t first, int64_t end) {
  runs_.clear();
  for (int64_t draw = first; draw < end;) {
    const int64_t drawn = draws.row(draw);
    const int64_t length = std::min(draws.consecutive(draw, drawn), end - draw);
    const int64_t own_first = drawn - first_row_;
    const int64_t own_end = std::min(own_first + length, input_.rows());
    for (int64_t row = std::max<int64_t>(own_first, 0); row < own_end; row += runs_.back().length) {
      const int64_t span_end = (span_of(row) + 1) * span_rows_ - input_.first();
      runs_.push_back({row, std::min(own_end, span_end) - row, draw - first + row - own_first});
    }
    draw += length;
  }
  std::ranges::sort(runs_, {}, &Run::row);
}

size_t DrawWindow::count_read_together(std::span<const Run> runs) const {
  constexpr int64_t kSkippedBytes = 1 << 16;  // Reading this much costs no more than another read.
  const int64_t widest_gap = std::max(input_.preferred_rows(), kSkippedBytes / input_.row_bytes());
  const auto part = [&](const Run& run, const Run& next) {
    return span_of(next.row) != span_of(run.row) || next.row - run.row - run.length > widest_gap;
  };
  return std::min<size_t>(std::ranges::adjacent_find(runs, part) - runs.begin() + 1, runs.size());
}

void DrawWindow::read(std::span<const Run> runs, std::byte* span) {
  const int64_t row_bytes = input_.row_bytes();
  const int64_t first = runs.front().row;
  int64_t end = first;
  for (const Run& run : runs) end = std::max(end, run.row + run.length);
  input_.read(first, end - first, span);
  for (const Run& run : runs)
    std::copy_n(span + (run.row - first) * row_bytes, run.length * row_bytes, &rows_[run.place * row_bytes]);
}

}  // namespace flashkmeans::engine
