#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "engine/comm/collectives.hpp"

namespace flashkmeans::engine {

struct RankedRow {
  double key = 0;
  int64_t row = 0;
  double weight = 0;
  double distance = 0;
  int64_t label = 0;
};

/// Higher keys come first; of equals, the lowest row.
inline bool outranks(const RankedRow& a, const RankedRow& b) { return a.key != b.key ? a.key > b.key : a.row < b.row; }

/// The key under which the top rows are a sample without replacement, each about in proportion to its mass.
inline double priority(double mass, RandomStream random, int64_t row) {
  return std::min(mass / random.uniform(row), std::numeric_limits<double>::max());
}

/// The rows with the highest keys above 0 and from `floor` up, whatever the order in which they are offered.
class TopRows {
 public:
  explicit TopRows(int64_t count = 0, double floor = 0) : count_(count), floor_(floor) {}
  static Bytes workspace(int64_t count, int64_t offered_at_once) {
    return {0, bytes_for<RankedRow>(3 * count + 2 * offered_at_once)};
  }

  /// Considers `rank(i)` for each i in [0, count), on several threads.
  template <class Rank>
  void offer(ThreadPool& threads, int64_t count, const Rank& rank) {
    if (count_ == 0) return;
    std::vector<Chunk> found(ceil_div(count, kGrain));
    threads.run(std::ssize(found), [&](int64_t task, int /*worker*/) {
      const int64_t end = std::min(count, (task + 1) * kGrain);
      Chunk own;
      if (floor_ == 0) own.reserve(end - task * kGrain);
      for (int64_t i = task * kGrain; i < end; ++i) {
        const RankedRow row = rank(i);
        if (row.key >= floor_ && row.key > 0) own.push_back(row);
      }
      own.shrink_to_fit();
      found[task] = std::move(own);
    });
    for (Chunk& chunk : found) add(std::move(chunk));
    if (size_ >= 2 * count_) prune(threads, true);
  }

  /// All members' top rows, in row order.
  std::vector<RankedRow> finish(ThreadPool& threads, Collectives& comm);

 private:
  using Chunk = std::vector<RankedRow>;
  static constexpr int64_t kGrain = 4096;

  void add(Chunk chunk);
  [[nodiscard]] std::optional<RankedRow> last_to_stay(ThreadPool& threads, double low, double high) const;
  void prune(ThreadPool& threads, bool more_to_come);

  int64_t count_;
  int64_t size_ = 0;
  double floor_;
  std::vector<Chunk> chunks_;  ///< In the order of offering, which is nearly always row order.
};

}  // namespace flashkmeans::engine
