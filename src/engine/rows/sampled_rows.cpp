#include "engine/rows/sampled_rows.hpp"

#include <algorithm>
#include <cstring>

namespace flashkmeans::engine {
namespace {
constexpr int64_t kSkippedBytes = 1 << 14;  // Reading this much costs no more than another read.
constexpr int64_t kShortestSpan = 1 << 16;
constexpr int64_t kLongestSpan = 1 << 25;
constexpr int64_t kPicksAtOnce = 1 << 16;
}  // namespace

SampledRows::SampledRows(const Shard& shard, const RowInput& input, const Options& options)
    : shard_(shard), input_(input), size_(options.sample), random_(random_for(options, Purpose::training_sample)) {
  begin_ = first_at_or_after(shard.first_row);
  end_ = first_at_or_after(shard.first_row + input.rows());
  const int64_t row_bytes = std::max<int64_t>(1, input.row_bytes());
  span_rows_ = std::min(round_up(ceil_div(kShortestSpan, row_bytes), input.preferred_rows()), kLongestSpan / row_bytes);
}

int64_t SampledRows::input_row(int64_t row) const {
  return stratified_row(random_, begin_ + row, size_, shard_.longest) - shard_.first_row;
}

int64_t SampledRows::first_at_or_after(int64_t global_row) const {
  int64_t low = 0;
  for (int64_t high = size_; low < high;) {
    const int64_t middle = (low + high) / 2;
    if (stratified_row(random_, middle, size_, shard_.longest) < global_row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

SampledRows::Arrays::Arrays(Carver& carver, const SampledRows& sample) {
  if (!sample.input_.on_device()) return;
  values = carver.device(sample.rows() * sample.input_.row_bytes());
  picks = carver.device<int32_t>(std::min(sample.rows(), kPicksAtOnce));
  carver.allow({0, bytes_for<int32_t>(std::min(sample.rows(), kPicksAtOnce))});
}

void SampledRows::collect(const Executor& exec) {
  if (!input_.on_device()) return;
  const Arrays& arrays = collected_.emplace(take_workspace<Arrays>(exec.memory, *this));
  for (int64_t done = 0; done < rows();) {
    const int64_t first = input_row(done);
    std::vector<int32_t> picks;
    for (int64_t row = done; row < std::min(rows(), done + kPicksAtOnce); ++row) {
      const int64_t offset = input_row(row) - first;
      if (offset >= kMaxBlockRows) break;
      picks.push_back(static_cast<int32_t>(offset));
    }
    exec.copy_now(arrays.picks, picks.data(), std::ssize(picks));
    exec.ops.gather(input_.in_place(first, picks.back() + 1), arrays.picks, static_cast<int32_t>(picks.size()),
                    arrays.values + done * input_.row_bytes());
    done += std::ssize(picks);
  }
}

std::optional<MatrixView> SampledRows::view() const {
  if (!collected_) return std::nullopt;
  return MatrixView{collected_->values, type(), rows(), dims(), Location::device};
}

int64_t SampledRows::read_overhead_bytes() const {
  return input_.in_memory() ? 0 : input_.read_overhead_bytes() + span_rows_ * input_.row_bytes();
}

void SampledRows::read(int64_t first, int64_t count, void* out) const {
  const int64_t row_bytes = input_.row_bytes();
  const int64_t widest_gap = input_.in_memory() ? 0 : std::max(input_.preferred_rows(), kSkippedBytes / row_bytes);
  const auto span_of = [&](int64_t row) { return (input_.first() + row) / span_rows_; };
  auto* next = static_cast<std::byte*>(out);
  std::vector<int64_t> near;
  std::vector<std::byte> span;
  const auto read_near = [&] {
    span.resize((near.back() + 1 - near.front()) * row_bytes);
    input_.read(near.front(), near.back() + 1 - near.front(), span.data());
    for (const int64_t row : near) next = std::copy_n(&span[(row - near.front()) * row_bytes], row_bytes, next);
    near.clear();
  };
  if (!input_.in_memory()) span.reserve(span_rows_ * row_bytes);
  for (int64_t index = first; index < first + count; ++index) {
    const int64_t row = input_row(index);
    if (!near.empty() && (row - near.back() > widest_gap || span_of(row) != span_of(near.front()))) read_near();
    near.push_back(row);
  }
  if (!near.empty()) read_near();
}

}  // namespace flashkmeans::engine
