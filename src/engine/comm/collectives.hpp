// The devices that share a run: the ranks of a communicator, each with one device or a thread for each of
// several. Each device is a member.
#pragma once

#include <condition_variable>
#include <cstring>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "base/stopwatch.hpp"
#include "engine/memory/executor.hpp"
#include "flashkmeans/error.hpp"
#include "flashkmeans/resources.hpp"

namespace flashkmeans::engine {

constexpr int kMaxLocalDevices = 32;

class PeerFailure : public Error {
 public:
  PeerFailure(const std::string& message, bool by_cancelling)
      : Error(ErrorCode::peer_failed, message), cancelled(by_cancelling) {}
  bool cancelled;
};

/// Whether the exception being handled is a cancellation, here or on another rank.
bool is_cancellation();

/// The threads of one process, one for each device. Only member 0 talks to the communicator.
class ThreadGroup {
 public:
  explicit ThreadGroup(int size) : buffers_(size) {}
  [[nodiscard]] int size() const { return static_cast<int>(buffers_.size()); }
  void sum(int member, std::span<int64_t> values, Communicator* ranks);

 private:
  void wait_for_all();

  std::vector<int64_t*> buffers_;
  std::mutex mutex_;
  std::condition_variable all_arrived_;
  int arrived_ = 0;
  int64_t meetings_ = 0;
  bool broken_ = false;
};

/// Every collective opens with a roll call of fixed size, which a member that has failed can answer too.
class Collectives {
 public:
  explicit Collectives(Communicator* ranks = nullptr, ThreadGroup* group = nullptr, int member = 0);

  [[nodiscard]] bool alone() const { return ranks_ == nullptr && group_ == nullptr; }
  [[nodiscard]] int rank() const { return ranks_ != nullptr ? ranks_->rank() : 0; }
  [[nodiscard]] int ranks() const { return ranks_ != nullptr ? ranks_->size() : 1; }
  [[nodiscard]] int member() const { return member_; }
  [[nodiscard]] int members() const { return group_ != nullptr ? group_->size() : 1; }

  /// Waits for all members.
  void meet();
  void sum(std::span<int64_t> values, Location location = Location::host);
  int64_t sum(int64_t value);
  /// Sums words in device memory.
  void all_reduce(const Executor& exec, int64_t* words, int64_t count);
  /// What `all_reduce` takes for this many bytes.
  [[nodiscard]] Bytes staging_for(const Executor& exec, int64_t bytes) const;

  /// The counts of the members before this one, and of all.
  std::pair<int64_t, int64_t> place_of(int64_t count);
  /// Everyone's items, in the order of ranks and members.
  template <class T>
  std::vector<T> gather(std::vector<T> own) {
    static_assert(sizeof(T) % sizeof(int64_t) == 0 && std::is_trivially_copyable_v<T>);
    if (alone()) return own;
    const auto [before, total] = place_of(static_cast<int64_t>(own.size()));
    constexpr int64_t kWords = sizeof(T) / sizeof(int64_t);
    std::vector<int64_t> words(total * kWords);
    if (!own.empty()) std::memcpy(words.data() + before * kWords, own.data(), own.size() * sizeof(T));
    sum(words);
    own.resize(total);
    if (total > 0) std::memcpy(static_cast<void*>(own.data()), words.data(), total * sizeof(T));
    return own;
  }

  /// For long stretches between collectives: now and then, learns whether another member has failed.
  void keep_in_touch();
  /// To be called while handling an exception. Ends the run for all; rethrows on the first member that failed.
  [[noreturn]] void fail();

  std::function<void()> while_waiting;

 private:
  enum class Answer { ready, busy, failed, cancelled };
  [[nodiscard]] bool needs_staging(const Device& device) const;
  /// Returns whether all are ready.
  bool roll_call(Answer answer);
  void exchange(std::span<int64_t> values, Location location);
  [[nodiscard]] size_t seat() const { return static_cast<size_t>(rank()) * kMaxLocalDevices + member_; }
  std::vector<int64_t> by_seat(int64_t own);

  Communicator* ranks_;
  ThreadGroup* group_;
  int member_;
  bool ended_ = false;
  Stopwatch since_roll_call_;
};

}  // namespace flashkmeans::engine
