#include "cuda/backend.hpp"

namespace flashkmeans::gpu {
namespace {
constexpr const char* kReason = "this build has no CUDA support; build it where nvcc is installed";
}

std::vector<GpuInfo> usable_gpus(std::string* why_none) {
  if (why_none != nullptr) *why_none = kReason;
  return {};
}

std::optional<int> gpu_holding(const void* /*memory*/) { return std::nullopt; }

engine::Backend make_backend(int /*index*/, Allocator* /*allocator*/, ThreadPool& /*threads*/, TensorCores /*use*/) {
  throw Error(ErrorCode::device, kReason);
}

CardReport examine(int /*index*/) { throw Error(ErrorCode::device, kReason); }

std::vector<std::string> take_notes() { return {}; }

std::unique_ptr<engine::QuantizerOps> make_quantizer_ops(engine::Device& /*device*/) {
  throw Error(ErrorCode::device, kReason);
}

std::unique_ptr<engine::ValidityOps> make_validity_ops(engine::Device& /*device*/) {
  throw Error(ErrorCode::device, kReason);
}

void on_stream(engine::Device& /*device*/, void* /*stream*/, const std::function<void()>& /*work*/) {
  throw Error(ErrorCode::device, kReason);
}

}  // namespace flashkmeans::gpu
