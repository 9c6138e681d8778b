#pragma once

#include "common/launch.hpp"
#include "ptx/dependent_launch.cuh"

namespace flashkmeans::kernels {

struct Geometry {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
};

/// Launches a kernel so that its start-up hides behind the one before it.
/// Every thread must call `ptx::take_turn` before it touches global memory or returns.
template <class... Parameters>
void launch_dependent(const Launch& launch, void (*kernel)(Parameters...), Geometry geometry,
                      const std::type_identity_t<Parameters>&... arguments) {
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {
      geometry.blocks, dim3(geometry.threads),       static_cast<size_t>(geometry.shared_bytes), launch.stream,
      &early,          launch.starts_early ? 1U : 0U};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace flashkmeans::kernels
