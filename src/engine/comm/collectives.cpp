#include "engine/comm/collectives.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <numeric>

#include "base/trace.hpp"

namespace flashkmeans::engine {
namespace {
constexpr double kRollCallSeconds = 0.8;
constexpr int64_t kWordsAtOnce = int64_t{1} << 20;
}  // namespace

bool is_cancellation() {
  try {
    throw;
  } catch (const PeerFailure& failure) {
    return failure.cancelled;
  } catch (const Error& error) {
    return error.code() == ErrorCode::cancelled;
  } catch (...) {
    return false;
  }
}

void ThreadGroup::wait_for_all() {
  std::unique_lock lock(mutex_);
  const int64_t meeting = meetings_;
  if (++arrived_ == size()) {
    arrived_ = 0;
    ++meetings_;
    all_arrived_.notify_all();
  }
  all_arrived_.wait(lock, [&] { return meetings_ != meeting; });
}

void ThreadGroup::sum(int member, std::span<int64_t> values, Communicator* ranks) {
  buffers_[member] = values.data();
  wait_for_all();
  int64_t* total = buffers_[0];
  const size_t end = values.size() * (member + 1) / size();
  for (int other = 1; other < size(); ++other) {
    const int64_t* terms = buffers_[other];
    for (size_t i = values.size() * member / size(); i < end; ++i)
      total[i] = static_cast<int64_t>(static_cast<uint64_t>(total[i]) + static_cast<uint64_t>(terms[i]));
  }
  wait_for_all();
  std::exception_ptr failure;
  if (ranks != nullptr) {
    try {
      if (member == 0) ranks->sum(values, Location::host);
    } catch (...) {
      failure = std::current_exception();
      broken_ = true;
    }
    wait_for_all();
  }
  if (member != 0) std::copy_n(total, values.size(), values.begin());
  wait_for_all();
  if (failure) std::rethrow_exception(failure);
  if (broken_) throw PeerFailure("the communicator failed", false);
}

Collectives::Collectives(Communicator* ranks, ThreadGroup* group, int member)
    : ranks_(ranks != nullptr && ranks->size() > 1 ? ranks : nullptr), group_(group), member_(member) {}

void Collectives::exchange(std::span<int64_t> values, Location location) {
  ended_ = true;  // If the communicator throws, it cannot carry the news either.
  if (group_ != nullptr) {
    group_->sum(member_, values, ranks_);
  } else {
    ranks_->sum(values, location);
  }
  ended_ = false;
}

std::vector<int64_t> Collectives::by_seat(int64_t own) {
  std::vector<int64_t> values(static_cast<size_t>(ranks()) * kMaxLocalDevices);
  values[seat()] = own;
  exchange(values, Location::host);
  return values;
}

bool Collectives::roll_call(Answer answer) {
  const bool failed = answer == Answer::failed || answer == Answer::cancelled;
  std::array<int64_t, 2> busy_and_failed{answer == Answer::busy ? 1 : 0, failed ? 1 : 0};
  exchange(busy_and_failed, Location::host);
  since_roll_call_.lap();
  if (busy_and_failed[1] == 0) return busy_and_failed[0] == 0;

  const std::vector<int64_t> answers = by_seat(failed ? static_cast<int64_t>(answer) : 0);
  ended_ = true;
  const size_t first = std::find_if(answers.begin(), answers.end(), [](int64_t a) { return a != 0; }) - answers.begin();
  if (first == seat()) return false;
  const bool cancelled = answers[first] == static_cast<int64_t>(Answer::cancelled);
  throw PeerFailure("rank " + std::to_string(first / kMaxLocalDevices) + (cancelled ? " was cancelled" : " failed"),
                    cancelled);
}

void Collectives::meet() {
  while (!alone() && !roll_call(Answer::ready)) {
    if (while_waiting) while_waiting();
  }
}

void Collectives::sum(std::span<int64_t> values, Location location) {
  if (alone()) return;
  const TraceRange range("all-reduce");
  meet();
  if (!values.empty()) exchange(values, location);
}

int64_t Collectives::sum(int64_t value) {
  sum(std::span(&value, 1));
  return value;
}

bool Collectives::needs_staging(const Device& device) const {
  return !alone() && !device.reaches(Location::host) && (group_ != nullptr || !ranks_->reaches_device());
}

Bytes Collectives::staging_for(const Executor& exec, int64_t bytes) const {
  return {0, needs_staging(exec.device) ? bytes_for(std::min(bytes, kWordsAtOnce * 8)) : 0};
}

void Collectives::all_reduce(const Executor& exec, int64_t* words, int64_t count) {
  if (alone()) return;
  const auto stage = exec.memory.take<int64_t>(staging_for(exec, count * 8).host / 8, Space::pinned);
  exec.device.synchronize(Lane::compute);
  for (int64_t first = 0; first < count; first += kWordsAtOnce) {
    const int64_t size = std::min(kWordsAtOnce, count - first);
    if (stage) {
      exec.copy_now(stage.get(), words + first, size);
      sum(std::span(stage.get(), size));
      exec.copy_now(words + first, stage.get(), size);
    } else {
      sum(std::span(words + first, size), exec.device.location());
    }
  }
}

std::pair<int64_t, int64_t> Collectives::place_of(int64_t count) {
  meet();
  const std::vector<int64_t> counts = by_seat(count);
  return {std::accumulate(counts.begin(), counts.begin() + static_cast<ptrdiff_t>(seat()), int64_t{0}),
          std::accumulate(counts.begin(), counts.end(), int64_t{0})};
}

void Collectives::keep_in_touch() {
  if (!alone() && since_roll_call_.seconds() >= kRollCallSeconds) roll_call(Answer::busy);
}

void Collectives::fail() {
  if (!alone() && !ended_) roll_call(is_cancellation() ? Answer::cancelled : Answer::failed);
  throw;
}

}  // namespace flashkmeans::engine
