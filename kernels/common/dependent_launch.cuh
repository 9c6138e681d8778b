#pragma once

#include "common/launch.hpp"
#include "ptx/dependent_launch.cuh"

namespace flashkmeans::kernels {

struct Geometry {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  unsigned cluster_blocks = 1;  ///< More than one needs Hopper.
};

/// Always the same `bytes` for a kernel. Asking again in every iteration would slow small problems by some percent.
template <class Kernel>
void allow_shared_memory(const Launch& launch, Kernel* kernel, int bytes) {
  const auto* address = reinterpret_cast<const void*>(kernel);
  if (launch.widened != nullptr && *launch.widened == address) return;
  const cudaError_t status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  if (launch.widened != nullptr && status == cudaSuccess) *launch.widened = address;
}

/// Launches a kernel so that its start-up hides behind the one before it.
/// Every thread must call `ptx::take_turn` before it touches global memory or returns.
template <class... Parameters>
void launch_dependent(const Launch& launch, void (*kernel)(Parameters...), Geometry geometry,
                      const std::type_identity_t<Parameters>&... arguments) {
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {geometry.blocks,
                               dim3(geometry.threads),
                               static_cast<size_t>(geometry.shared_bytes),
                               launch.stream,
                               attributes,
                               0};
  if (launch.starts_early) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (geometry.cluster_blocks > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {geometry.cluster_blocks, 1, 1};
  }
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace flashkmeans::kernels
