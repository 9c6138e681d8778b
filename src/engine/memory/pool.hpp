#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "base/arena.hpp"
#include "engine/backend/device.hpp"

namespace flashkmeans::engine {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 4;

struct Bytes {
  int64_t device = 0;
  int64_t host = 0;

  Bytes& operator+=(const Bytes& other) {
    device += other.device;
    host += other.host;
    return *this;
  }
  friend Bytes operator+(Bytes a, const Bytes& b) { return a += b; }
};

inline Bytes larger_of(const Bytes& a, const Bytes& b) {
  return {greater(a.device, b.device), greater(a.host, b.host)};
}

/// What the pool takes for an array.
template <class T = std::byte>
int64_t bytes_for(int64_t count) {
  return round_up<int64_t>(count * static_cast<int64_t>(sizeof(T)), Arena::kAlignment);
}

class MemoryPool;

struct ReturnToPool {
  MemoryPool* pool = nullptr;
  void operator()(void* memory) const noexcept;
};

/// It may be dropped while queued work still uses it.
template <class T>
using Buffer = std::unique_ptr<T, ReturnToPool>;

/// Keeps a device's allocations from call to call.
class MemoryPool {
 public:
  explicit MemoryPool(Device& device) : device_(device) {}
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  /// Null if `count` is 0. No queued work uses the memory.
  template <class T = std::byte>
  Buffer<T> take(int64_t count, Space space = Space::device) {
    return Buffer<T>(static_cast<T*>(take_bytes(bytes_for<T>(count), space)), ReturnToPool{this});
  }

  /// Idle memory is released to stay within `limit`. On the CPU, all memory counts as the device's.
  void set_limit(const Bytes& limit);
  /// The lanes must be drained. Releases what recent calls had no use for.
  void end_call() noexcept;
  [[nodiscard]] int64_t held(Space space) const;

 private:
  friend ReturnToPool;
  enum class Use { idle, taken, draining };
  struct Allocation {
    void* memory;
    int64_t bytes;
    Space space;
    Use use;
    int64_t last_call;
  };

  void* take_bytes(int64_t bytes, Space space);
  void drain();
  void release_idle(Space space, int64_t down_to);

  Device& device_;
  std::vector<Allocation> allocations_;
  Bytes limit_{kUnlimited, kUnlimited};
  int64_t call_ = 0;
};

}  // namespace flashkmeans::engine
