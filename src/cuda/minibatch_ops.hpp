#pragma once

#include "cuda/device.hpp"
#include "engine/backend/minibatch_ops.hpp"
#include "minibatch/minibatch.hpp"

namespace flashkmeans::gpu {

class CudaMiniBatchOps final : public engine::MiniBatchOps {
 public:
  explicit CudaMiniBatchOps(const CudaDevice& device) : device_(device) {}

  void for_each(int64_t items, int32_t /*quads*/, const minibatch::Step& step) override {
    if (items > 0) kernels::run_step(device_.launch(), items, step);
    check(cudaGetLastError(), "training");
  }

  [[nodiscard]] size_t search_scratch(int32_t /*quads*/, int64_t pairs) const override {
    return kernels::SortedPairs(nullptr, pairs).bytes;
  }

  void search(const minibatch::GroupSearch& search, Kernel kernel, void* /*scratch*/) override {
    kernels::search_groups(device_.launch(), search, product_for(kernel));
    check(cudaGetLastError(), "finding the nearest groups");
  }

  void search(const minibatch::CentroidSearch& search, Kernel kernel, void* scratch) override {
    const kernels::SortedPairs sorted(scratch, int64_t{search.rows} * search.probes);
    if (search.probed != nullptr) kernels::sort_pairs(device_.launch(), search, sorted);
    kernels::search_centroids(device_.launch(), search, sorted, product_for(kernel));
    check(cudaGetLastError(), "searching groups");
  }

 private:
  [[nodiscard]] kernels::CodeProduct product_for(Kernel kernel) const {
    if (!device_.card().tensor_cores) return kernels::CodeProduct::plain;
    if (kernel == Kernel::mma_k8 || device_.compute_capability() < 80) return kernels::CodeProduct::mma_unstaged;
    return kernel != Kernel::mma && device_.card().hopper ? kernels::CodeProduct::wgmma : kernels::CodeProduct::mma;
  }

  const CudaDevice& device_;
};

}  // namespace flashkmeans::gpu
