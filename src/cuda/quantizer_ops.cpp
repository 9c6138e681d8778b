#include "cuda/backend.hpp"
#include "cuda/device.hpp"
#include "quantize/quantize.hpp"

namespace flashkmeans::gpu {
namespace {

class CudaQuantizerOps final : public engine::QuantizerOps {
 public:
  explicit CudaQuantizerOps(const CudaDevice& device) : device_(device) {}

  void for_each(int64_t rows, int32_t parts, const quantize::Step& step) override {
    if (rows > 0) kernels::run_quantizer_step(device_.launch(), rows, parts, step);
    check(cudaGetLastError(), "quantizing");
  }

  void multiply(const quantize::MatrixProduct<float>& product) override { multiply_any(product); }
  void multiply(const quantize::MatrixProduct<double>& product) override { multiply_any(product); }

  void extend(const quantize::BeamLevel& level) override {
    kernels::extend_beams(device_.launch(), level);
    check(cudaGetLastError(), "extending beams");
  }

  [[nodiscard]] size_t greedy_scratch(const quantize::Codebooks& books) const override {
    return device_.card().tensor_cores ? kernels::greedy_search_scratch(books) : 0;
  }

  void prepare(const quantize::GreedySearch& search) override {
    kernels::prepare_greedy_search(device_.launch(), search);
    check(cudaGetLastError(), "preparing codebooks");
  }

  void search(const quantize::GreedySearch& search, const RowBlock& rows, const quantize::Labels& labels) override {
    kernels::search_greedily(device_.launch(), search, rows, labels);
    check(cudaGetLastError(), "encoding");
  }

  [[nodiscard]] size_t product_scratch(const quantize::Codebooks& books) const override {
    return device_.card().tensor_cores ? kernels::product_search_scratch(books) : 0;
  }

  void prepare(const quantize::ProductSearch& search) override {
    kernels::prepare_product_search(device_.launch(), search);
    check(cudaGetLastError(), "preparing codebooks");
  }

  void search(const quantize::ProductSearch& search, const RowBlock& rows,
              const quantize::ProductOutputs& outputs) override {
    kernels::search_slices(device_.launch(), search, rows, outputs);
    check(cudaGetLastError(), "encoding");
  }

 private:
  template <class T>
  void multiply_any(const quantize::MatrixProduct<T>& product) {
    if (product.rows > 0) kernels::multiply(device_.launch(), product);
    check(cudaGetLastError(), "multiplying matrices");
  }

  const CudaDevice& device_;
};

}  // namespace

std::unique_ptr<engine::QuantizerOps> make_quantizer_ops(engine::Device& device) {
  return std::make_unique<CudaQuantizerOps>(dynamic_cast<CudaDevice&>(device));
}

}  // namespace flashkmeans::gpu
