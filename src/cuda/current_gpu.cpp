#include "cuda/current_gpu.hpp"

namespace flashkmeans::gpu {
namespace {

template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned kCuda12 = 12000;
  cudaGetDriverEntryPointByVersion(name, &address, kCuda12, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint(name, &address, cudaEnableDefault);
#endif
  return reinterpret_cast<Function*>(address);
}

}  // namespace

CurrentGpu::CurrentGpu(int index) noexcept {
  static auto* const kGetCurrent = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  if (kGetCurrent != nullptr) kGetCurrent(&previous_);
  status_ = cudaSetDevice(index);
}

CurrentGpu::~CurrentGpu() {
  static auto* const kSetCurrent = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (kSetCurrent != nullptr) kSetCurrent(previous_);
}

}  // namespace flashkmeans::gpu
