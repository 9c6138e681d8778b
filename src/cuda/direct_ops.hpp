#pragma once

#include "cuda/device.hpp"
#include "engine/backend/direct_ops.hpp"

namespace flashkmeans::gpu {

/// Whether kernels/direct can do the work, and sooner than a filter.
bool suits_direct_kernels(const DirectAssignment& work, const Card& card, bool measures);

class CudaDirectOps : public engine::DirectOps {
 public:
  explicit CudaDirectOps(const CudaDevice& device) : gpu_(device) {}

  [[nodiscard]] size_t direct_workspace(const DirectAssignment& work, bool measures) const final;
  void assign_directly(const DirectAssignment& work, void* workspace) final;

 private:
  const CudaDevice& gpu_;
};

}  // namespace flashkmeans::gpu
