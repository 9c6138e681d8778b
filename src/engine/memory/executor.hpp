#pragma once

#include <functional>
#include <vector>

#include "engine/backend/ops.hpp"
#include "engine/memory/workspace.hpp"

namespace flashkmeans::engine {

/// One device, with the memory and the host threads that serve it.
struct Executor {
  Device& device;
  Ops& ops;
  MemoryPool& memory;
  ThreadPool& threads;
  /// Every long loop calls it now and then. It throws if the call is to end.
  std::function<void()> heartbeat;

  /// Enqueues on the compute lane.
  template <class T>
  void copy(T* to, const T* from, int64_t count) const {
    if (count > 0) device.copy(to, from, count * sizeof(T), Lane::compute);
  }

  template <class T>
  void zero(T* array, int64_t count) const {
    if (count > 0) device.zero(array, count * sizeof(T), Lane::compute);
  }

  /// Copies after all queued computing, and waits, so that either side may be any host memory.
  template <class T>
  void copy_now(T* to, const T* from, int64_t count) const {
    copy(to, from, count);
    if (count > 0) device.synchronize(Lane::compute);
  }

  template <class T>
  [[nodiscard]] std::vector<T> download(const T* from, int64_t count) const {
    std::vector<T> values(count);
    copy_now(values.data(), from, count);
    return values;
  }

  template <class T>
  [[nodiscard]] Buffer<T> upload(const std::vector<T>& values) const {
    Buffer<T> buffer = memory.take<T>(std::ssize(values));
    copy_now(buffer.get(), values.data(), std::ssize(values));
    return buffer;
  }
};

}  // namespace flashkmeans::engine
