#pragma once

#include <vector>

#include "cuda/device.hpp"

namespace flashkmeans::test {

/// A copy on the GPU. An empty one is null.
template <class T>
class OnGpu {
 public:
  explicit OnGpu(const std::vector<T>& values) : count_(values.size()) {
    if (count_ == 0) return;
    void* memory = nullptr;
    gpu::check(cudaMalloc(&memory, count_ * sizeof(T)), "testing");
    memory_.reset(memory);
    gpu::check(cudaMemcpy(memory, values.data(), count_ * sizeof(T), cudaMemcpyDefault), "testing");
    gpu::check(cudaDeviceSynchronize(), "testing");
  }

  [[nodiscard]] T* data() const { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] std::vector<T> values() const {
    std::vector<T> found(count_);
    if (count_ > 0) gpu::check(cudaMemcpy(found.data(), data(), count_ * sizeof(T), cudaMemcpyDefault), "testing");
    return found;
  }

 private:
  size_t count_;
  gpu::Owned<void*, &cudaFree> memory_;
};

}  // namespace flashkmeans::test
