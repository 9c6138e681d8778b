#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace flashkmeans::gpu {

/// Makes a GPU current on this thread for as long as it lives, then gives the thread its own context back. Going back
/// by `cudaSetDevice` would open a context on GPU 0 for every thread that had none.
class CurrentGpu {
 public:
  explicit CurrentGpu(int index) noexcept;
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu();

  [[nodiscard]] cudaError_t status() const { return status_; }
  [[nodiscard]] CUcontext previous() const { return previous_; }

 private:
  CUcontext previous_ = nullptr;
  cudaError_t status_;
};

}  // namespace flashkmeans::gpu
