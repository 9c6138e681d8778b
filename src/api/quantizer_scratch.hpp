#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/thread_pool.hpp"
#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "engine/backend/ops.hpp"

namespace flashkmeans::api {

/// Memory beside a quantizer's rows, on the host or on one GPU, and the means to run a quantizer step there.
/// Every call has ended when it returns.
class Scratch {
 public:
  enum Array { centroids, labels, residuals, flag, array_count };

  /// Without a GPU, on the host.
  Scratch(std::optional<int> gpu, const Resources& resources)
      : gpu_(gpu),
        resources_(resources),
        pool_(resources.threads > 0 ? resources.threads : usable_cores()),
        backend_(gpu ? gpu::make_backend(*gpu, resources.allocator) : cpu::make_backend(pool_)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    for (int array = 0; array < array_count; ++array) release(static_cast<Array>(array));
  }

  [[nodiscard]] std::optional<int> gpu() const { return gpu_; }
  [[nodiscard]] bool is_beside(const void* memory) const { return !gpu_ || gpu::gpu_holding(memory) == gpu_; }

  /// The contents are kept unless the array has to grow.
  template <class T>
  T* reserve(Array array, int64_t count) {
    Allocation& held = arrays_[array];
    const size_t bytes = static_cast<size_t>(count) * sizeof(T);
    if (bytes > held.bytes) {
      release(array);
      held = {backend_.device->allocate(bytes, engine::Space::device), bytes};
    }
    return static_cast<T*>(held.memory);
  }

  void release(Array array) noexcept {
    Allocation& held = arrays_[array];
    if (held.memory != nullptr) backend_.device->release(held.memory, held.bytes, engine::Space::device);
    held = {};
  }

  template <class T>
  void copy(T* to, const T* from, int64_t count) {
    finish([&] { backend_.device->copy(to, from, static_cast<size_t>(count) * sizeof(T), engine::Lane::compute); });
  }

  template <class Step>
  void for_each_element(int64_t rows, int32_t columns, const Step& step) {
#ifdef FLASHKMEANS_WITH_CUDA
    if (gpu_) return finish([&] { gpu::for_each_element(*backend_.device, rows, columns, step); });
#endif
    const int64_t task_rows = ceil_div<int64_t>(1 << 16, columns);
    pool_.run(ceil_div(rows, task_rows), [&](int64_t task, int /*worker*/) {
      const Step own = step;  // A local copy, which the stores cannot alias.
      for (int64_t row = task * task_rows; row < lesser(rows, (task + 1) * task_rows); ++row) {
        for (int32_t column = 0; column < columns; ++column) own(row, column);
      }
    });
  }

 private:
  struct Allocation {
    void* memory = nullptr;
    size_t bytes = 0;
  };

  template <class Enqueue>
  void finish(const Enqueue& enqueue) {
    engine::Device& device = *backend_.device;
    device.enter(resources_.stream);
    try {
      enqueue();
      device.synchronize(engine::Lane::compute);
    } catch (...) {
      device.leave();
      throw;
    }
    device.leave();
  }

  std::optional<int> gpu_;
  const Resources& resources_;
  ThreadPool pool_;
  engine::Backend backend_;
  Allocation arrays_[array_count];
};

}  // namespace flashkmeans::api
