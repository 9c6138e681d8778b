// A stage lists its arrays once, in a constructor that takes a `Carver`. The same code sizes them and places them.
#pragma once

#include "engine/memory/pool.hpp"

namespace flashkmeans::engine {

class Carver {
 public:
  /// Without memory it only measures.
  explicit Carver(void* device = nullptr, void* pinned = nullptr) : device_(device), pinned_(pinned) {}

  /// Null if `count` is 0.
  template <class T = std::byte>
  T* device(int64_t count) {
    return count > 0 ? device_.take<T>(count) : nullptr;
  }
  template <class T = std::byte>
  T* pinned(int64_t count) {
    return count > 0 ? pinned_.take<T>(count) : nullptr;
  }
  /// Counts memory that is taken elsewhere: on the heap, or by a step with a workspace of its own.
  void allow(const Bytes& bytes) { allowed_ += bytes; }

  [[nodiscard]] Bytes carved() const {
    return {static_cast<int64_t>(device_.used()), static_cast<int64_t>(pinned_.used())};
  }
  [[nodiscard]] Bytes total() const { return carved() + allowed_; }

 private:
  Arena device_;
  Arena pinned_;
  Bytes allowed_;
};

/// `Arrays`, with the memory that they lie in.
template <class Arrays>
struct Workspace : Arrays {
  Buffer<std::byte> device_memory;
  Buffer<std::byte> pinned_memory;
};

template <class Arrays, class... Arguments>
Carver measure_workspace(const Arguments&... arguments) {
  Carver carver;
  [[maybe_unused]] const Arrays unplaced(carver, arguments...);
  return carver;
}

template <class Arrays, class... Arguments>
Bytes workspace_bytes(const Arguments&... arguments) {
  return measure_workspace<Arrays>(arguments...).total();
}

template <class Arrays, class... Arguments>
Workspace<Arrays> take_workspace(MemoryPool& pool, const Arguments&... arguments) {
  const Bytes bytes = measure_workspace<Arrays>(arguments...).carved();
  Buffer<std::byte> device = pool.take(bytes.device);
  Buffer<std::byte> pinned = pool.take(bytes.host, Space::pinned);
  Carver carver(device.get(), pinned.get());
  return {Arrays(carver, arguments...), std::move(device), std::move(pinned)};
}

}  // namespace flashkmeans::engine
