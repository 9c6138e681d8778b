#include "io/result/spreading_sink.hpp"

#include <algorithm>
#include <limits>

#include "io/skipped_rows.hpp"

namespace flashkmeans::io {
namespace {

/// Takes `width` values from the front of `kept` for each of the rows [first, end) that is not among the gaps.
template <class T>
std::vector<T> spread(std::span<const T>& kept, int64_t width, int64_t first, int64_t end,
                      std::span<const int64_t> gaps, T filler) {
  std::vector<T> stored((end - first) * width, filler);
  for (int64_t row = first; row < end; ++row) {
    if (!gaps.empty() && gaps.front() == row) {
      gaps = gaps.subspan(1);
    } else {
      std::copy_n(kept.begin(), width, stored.begin() + (row - first) * width);
      kept = kept.subspan(width);
    }
  }
  return stored;
}

/// Where the stored rows that go with this kept row and later ones begin.
int64_t stored_border(const Input& input, int64_t kept_row) {
  if (kept_row == input.rows()) return input.stored_rows();
  return kept_row == 0 ? 0 : input.stored_row(kept_row - 1) + 1;
}

void pass_on(auto& sink, const Input& input, int64_t width, int64_t first, std::span<const int32_t> labels,
             std::span<const double> distances) {
  constexpr int64_t kPieceValues = 1 << 15;
  constexpr double kNoDistance = std::numeric_limits<double>::quiet_NaN();
  const int64_t piece_rows = kPieceValues / width;
  const bool has_distances = !distances.empty();
  const int64_t last_end = stored_border(input, first + std::ssize(labels) / width);
  for (int64_t begin = stored_border(input, first); begin < last_end; begin += piece_rows) {
    const int64_t end = std::min(begin + piece_rows, last_end);
    const std::vector<int64_t> gaps = input.skipped()->list(begin, end);
    sink.write(begin, spread(labels, width, begin, end, gaps, -1),
               has_distances ? spread(distances, width, begin, end, gaps, kNoDistance) : std::vector<double>());
  }
}

}  // namespace

void SpreadingSink::write(int64_t first, std::span<const int32_t> labels, std::span<const double> distances) {
  pass_on(next_, input_, 1, first, labels, distances);
}

void SpreadingNearestSink::write(int64_t first, std::span<const int32_t> centroids, std::span<const double> distances) {
  pass_on(next_, input_, count_, first, centroids, distances);
}

}  // namespace flashkmeans::io
