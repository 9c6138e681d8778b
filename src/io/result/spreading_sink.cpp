#include "io/result/spreading_sink.hpp"

#include <algorithm>
#include <limits>

#include "io/skipped_rows.hpp"

namespace flashkmeans::io {
namespace {

/// Takes values from the front of `kept` for the rows [first, end) that are not among the gaps.
template <class T>
std::vector<T> spread(std::span<const T>& kept, int64_t first, int64_t end, std::span<const int64_t> gaps, T filler) {
  std::vector<T> stored(end - first, filler);
  for (int64_t row = first; row < end; ++row) {
    if (!gaps.empty() && gaps.front() == row) {
      gaps = gaps.subspan(1);
    } else {
      stored[row - first] = kept.front();
      kept = kept.subspan(1);
    }
  }
  return stored;
}

}  // namespace

int64_t SpreadingSink::border(int64_t kept_row) const {
  if (kept_row == input_.rows()) return input_.stored_rows();
  return kept_row == 0 ? 0 : input_.stored_row(kept_row - 1) + 1;
}

void SpreadingSink::write(int64_t first, std::span<const int32_t> labels, std::span<const double> distances) {
  constexpr int64_t kPieceRows = 1 << 15;
  constexpr double kNoDistance = std::numeric_limits<double>::quiet_NaN();
  const int64_t last_end = border(first + std::ssize(labels));
  for (int64_t begin = border(first); begin < last_end; begin += kPieceRows) {
    const int64_t end = std::min(begin + kPieceRows, last_end);
    const std::vector<int64_t> gaps = input_.skipped()->list(begin, end);
    next_.write(begin, spread(labels, begin, end, gaps, -1),
                wants_distances() ? spread(distances, begin, end, gaps, kNoDistance) : std::vector<double>());
  }
}

}  // namespace flashkmeans::io
