#include "engine/rows/top_rows.hpp"

#include <array>
#include <atomic>
#include <cmath>
#include <functional>
#include <utility>

namespace flashkmeans::engine {
namespace {

// A radix selection of the last row to stay, so that only the rows that stay have to cross between members.
void prune_over(Collectives& comm, std::vector<RankedRow>& rows, int64_t count) {
  if (comm.sum(std::ssize(rows)) <= count) return;
  const auto digit = [](const RankedRow& row, int place) {
    const uint64_t word = place < 8 ? ~bits_as<uint64_t>(row.key) : static_cast<uint64_t>(row.row);
    return static_cast<int>((word >> (56 - place % 8 * 8)) & 0xff);
  };
  std::vector<RankedRow> undecided = std::move(rows);
  rows.clear();
  int64_t missing = count;
  for (int place = 0; missing > 0; ++place) {
    std::array<int64_t, 256> histogram{};
    for (const RankedRow& row : undecided) ++histogram[digit(row, place)];
    comm.sum(histogram);
    int cut = 0;
    for (; missing > 0 && histogram[cut] <= missing; ++cut) missing -= histogram[cut];
    for (const RankedRow& row : undecided) {
      if (digit(row, place) < cut) rows.push_back(row);
    }
    std::erase_if(undecided, [&](const RankedRow& row) { return digit(row, place) != cut; });
  }
}

}  // namespace

void TopRows::add(Chunk chunk) {
  constexpr size_t kWorthItsOwn = 256;
  size_ += std::ssize(chunk);
  if (!chunks_.empty() && chunks_.back().size() < kWorthItsOwn) {
    chunks_.back().insert(chunks_.back().end(), chunk.begin(), chunk.end());
  } else {
    chunks_.push_back(std::move(chunk));
  }
}

/// Nothing if its key is not from `low` to `high`.
std::optional<RankedRow> TopRows::last_to_stay(ThreadPool& threads, double low, double high) const {
  using Rank = std::pair<double, int64_t>;
  std::atomic<int64_t> above = 0;
  std::vector<std::vector<Rank>> between(chunks_.size());
  threads.run(std::ssize(chunks_), [&](int64_t task, int /*worker*/) {
    std::vector<Rank> own;
    int64_t own_above = 0;
    for (const RankedRow& row : chunks_[task]) {
      own_above += row.key > high ? 1 : 0;
      if (row.key >= low && row.key <= high) own.emplace_back(-row.key, row.row);
    }
    above += own_above;
    between[task] = std::move(own);
  });
  std::vector<Rank> ranks;
  for (std::vector<Rank>& part : between) {
    ranks.insert(ranks.end(), part.begin(), part.end());
    part = std::vector<Rank>();
  }
  const int64_t last = count_ - above - 1;
  if (last < 0 || last >= std::ssize(ranks)) return std::nullopt;
  std::nth_element(ranks.begin(), ranks.begin() + last, ranks.end());
  return RankedRow{-ranks[last].first, ranks[last].second};
}

// A sample of the keys brackets the last one to stay, so that one thread has only those near it to go through.
void TopRows::prune(ThreadPool& threads, bool more_to_come) {
  if (size_ <= count_) return;
  constexpr int64_t kSample = 2048;
  constexpr int64_t kMargin = 96;  // Over four standard deviations.
  const int64_t stride = ceil_div(size_, kSample);
  std::vector<double> sample;
  int64_t next = 0;
  for (const Chunk& chunk : chunks_) {
    for (; next < std::ssize(chunk); next += stride) sample.push_back(chunk[next].key);
    next -= std::ssize(chunk);
  }
  std::sort(sample.begin(), sample.end(), std::greater());
  const auto sampled = [&](int64_t rank) { return rank < 0 ? HUGE_VAL : rank < std::ssize(sample) ? sample[rank] : 0; };
  std::optional<RankedRow> last =
      last_to_stay(threads, sampled(count_ / stride + kMargin), sampled(count_ / stride - kMargin));
  if (!last) last = last_to_stay(threads, 0, HUGE_VAL);
  const RankedRow cut = last.value_or(RankedRow{});
  threads.run(std::ssize(chunks_), [&](int64_t task, int /*worker*/) {
    std::erase_if(chunks_[task], [&](const RankedRow& row) { return outranks(cut, row); });
    if (more_to_come) chunks_[task].shrink_to_fit();
  });
  std::erase_if(chunks_, [](const Chunk& chunk) { return chunk.empty(); });
  size_ = count_;
  floor_ = cut.key;
}

std::vector<RankedRow> TopRows::finish(ThreadPool& threads, Collectives& comm) {
  prune(threads, false);
  std::vector<RankedRow> rows;
  rows.reserve(size_);
  for (const Chunk& chunk : std::exchange(chunks_, {})) rows.insert(rows.end(), chunk.begin(), chunk.end());
  if (!comm.alone()) prune_over(comm, rows, count_);
  rows = comm.gather(std::move(rows));
  const auto earlier = [](const RankedRow& a, const RankedRow& b) { return a.row < b.row; };
  if (!std::is_sorted(rows.begin(), rows.end(), earlier)) std::sort(rows.begin(), rows.end(), earlier);
  return rows;
}

}  // namespace flashkmeans::engine
