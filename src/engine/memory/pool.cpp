#include "engine/memory/pool.hpp"

#include <algorithm>

#include "flashkmeans/error.hpp"

namespace flashkmeans::engine {
namespace {
constexpr int64_t kIdleCalls = 8;
// A ragged batch asks for ever new sizes within one call.
constexpr int kMostDropped = 256;
}  // namespace

void ReturnToPool::operator()(void* memory) const noexcept {
  for (auto& allocation : pool->allocations_) {
    if (allocation.memory == memory) allocation.use = MemoryPool::Use::draining;
  }
}

MemoryPool::~MemoryPool() {
  for (const Allocation& allocation : allocations_)
    device_.release(allocation.memory, allocation.bytes, allocation.space);
}

void* MemoryPool::take_bytes(int64_t bytes, Space space) {
  if (bytes == 0) return nullptr;
  if (device_.reaches(Location::host)) space = Space::device;
  for (const Use use : {Use::idle, Use::draining}) {
    for (Allocation& allocation : allocations_) {
      if (allocation.use != use || allocation.bytes != bytes || allocation.space != space) continue;
      if (use == Use::draining) drain();
      allocation.use = Use::taken;
      allocation.last_call = call_;
      return allocation.memory;
    }
  }

  const auto dropped = std::count_if(allocations_.begin(), allocations_.end(), [&](const Allocation& allocation) {
    return allocation.use != Use::taken && allocation.space == space && allocation.last_call == call_;
  });
  release_idle(space, dropped > kMostDropped ? 0 : (space == Space::device ? limit_.device : limit_.host) - bytes);
  allocations_.reserve(allocations_.size() + 1);
  void* memory = nullptr;
  try {
    memory = device_.allocate(bytes, space);
  } catch (const Error& error) {
    const int64_t before = held(space);
    if (error.code() == ErrorCode::out_of_memory) release_idle(space, 0);
    if (held(space) == before) throw;
    memory = device_.allocate(bytes, space);
  }
  allocations_.push_back({memory, bytes, space, Use::taken, call_});
  return memory;
}

void MemoryPool::drain() {
  for (const Lane lane : {Lane::upload, Lane::compute, Lane::download}) device_.synchronize(lane);
  for (Allocation& allocation : allocations_) {
    if (allocation.use == Use::draining) allocation.use = Use::idle;
  }
}

void MemoryPool::release_idle(Space space, int64_t down_to) {
  int64_t total = held(space);
  if (total <= down_to) return;
  drain();
  std::erase_if(allocations_, [&](const Allocation& allocation) {
    if (total <= down_to || allocation.use != Use::idle || allocation.space != space) return false;
    device_.release(allocation.memory, allocation.bytes, space);
    total -= allocation.bytes;
    return true;
  });
}

void MemoryPool::set_limit(const Bytes& limit) {
  limit_ = limit;
  release_idle(Space::device, limit.device);
  release_idle(Space::pinned, limit.host);
}

void MemoryPool::end_call() noexcept {
  ++call_;
  for (Allocation& allocation : allocations_) allocation.use = Use::idle;
  std::erase_if(allocations_, [&](const Allocation& allocation) {
    const bool stale = call_ - allocation.last_call > kIdleCalls;
    if (stale) device_.release(allocation.memory, allocation.bytes, allocation.space);
    return stale;
  });
}

int64_t MemoryPool::held(Space space) const {
  int64_t total = 0;
  for (const Allocation& allocation : allocations_) total += allocation.space == space ? allocation.bytes : 0;
  return total;
}

}  // namespace flashkmeans::engine
