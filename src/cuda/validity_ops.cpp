#include "cuda/backend.hpp"
#include "cuda/device.hpp"
#include "prepare/validity.hpp"

namespace flashkmeans::gpu {
namespace {

class CudaValidityOps final : public engine::ValidityOps {
 public:
  explicit CudaValidityOps(const CudaDevice& device) : device_(device) {}

  void find_spoiled(const RowBlock& rows, int32_t* spoiled) override {
    kernels::find_spoiled(device_.launch(), rows, spoiled);
    check(cudaGetLastError(), "checking values");
  }

  void widen_centroids(engine::Ops& /*ops*/, const RowBlock& centroids, bool unit, double* out,
                       int32_t* spoiled) override {
    kernels::widen_centroids(device_.launch(), centroids, unit, out, spoiled);
    check(cudaGetLastError(), "converting centroids");
  }

  void strike_labels(const engine::Block& block, size_t state_per_row, const int32_t* spoiled) override {
    const kernels::RowStates states = {static_cast<std::byte*>(block.state), static_cast<int32_t>(state_per_row)};
    kernels::strike_labels(device_.launch(), block.rows, states, spoiled, block.labels);
    check(cudaGetLastError(), "marking invalid rows");
  }

  void strike_centroids(const engine::Model& model, const int32_t* spoiled) override {
    const engine::Shape& shape = model.shape;
    kernels::strike_centroids(device_.launch(), shape.problems, int64_t{shape.clusters} * shape.dims, spoiled,
                              model.centroids);
    check(cudaGetLastError(), "marking invalid centroids");
  }

 private:
  const CudaDevice& device_;
};

}  // namespace

std::unique_ptr<engine::ValidityOps> make_validity_ops(engine::Device& device) {
  return std::make_unique<CudaValidityOps>(dynamic_cast<CudaDevice&>(device));
}

}  // namespace flashkmeans::gpu
