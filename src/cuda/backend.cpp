#include "cuda/backend.hpp"

#include "base/stopwatch.hpp"
#include "cuda/ops.hpp"
#include "cuda/probe.hpp"

namespace flashkmeans::gpu {
namespace {

constexpr int kOldestCard = 75;

/// The number of GPUs; if it is 0, `why_none` says why.
int count_gpus(std::string& why_none) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  why_none = status == cudaErrorInsufficientDriver
                 ? "no NVIDIA driver for CUDA " + std::to_string(CUDART_VERSION / 1000) + " is installed"
             : status == cudaErrorNoDevice || status == cudaSuccess ? "no NVIDIA GPU was found"
                                                                    : cudaGetErrorString(status);
  return 0;
}

std::unique_ptr<CudaDevice> open_device(int index, Allocator* allocator) {
  std::string reason;
  const int count = count_gpus(reason);
  if (count == 0) throw Error(ErrorCode::device, "there is no usable GPU: " + reason);
  if (index < 0 || index >= count) {
    throw Error(ErrorCode::device,
                "there is no GPU cuda:" + std::to_string(index) + "; this machine has " + std::to_string(count));
  }
  auto device = std::make_unique<CudaDevice>(index, allocator);
  if (device->compute_capability() < kOldestCard) {
    throw Error(ErrorCode::device, device->name() + " is too old: compute capability 7.5 or later is needed");
  }
  return device;
}

}  // namespace

std::vector<GpuInfo> usable_gpus(std::string* why_none) {
  std::string reason = "no GPU has compute capability 7.5 or later";
  std::vector<GpuInfo> gpus;
  for (int index = 0, count = count_gpus(reason); index < count; ++index) {
    cudaDeviceProp card = {};
    check(cudaGetDeviceProperties(&card, index), "querying the GPU");
    const int capability = 10 * card.major + card.minor;
    if (capability >= kOldestCard)
      gpus.push_back({index, card.name, capability, static_cast<int64_t>(card.totalGlobalMem)});
  }
  if (gpus.empty() && why_none != nullptr) *why_none = reason;
  return gpus;
}

std::optional<int> gpu_holding(const void* memory) {
  cudaPointerAttributes attributes = {};
  if (cudaPointerGetAttributes(&attributes, memory) != cudaSuccess) {
    cudaGetLastError();
    return std::nullopt;
  }
  if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) return std::nullopt;
  return attributes.device;
}

engine::Backend make_backend(int index, Allocator* allocator, ThreadPool& threads, TensorCores use) {
  auto device = open_device(index, allocator);
  const auto findings = [&] {
    const CurrentGpu current(index);
    return probe(device->launch(), device->card());
  };
  if (use == TensorCores::never || (use == TensorCores::if_sound && !trusts_tensor_cores(index, findings)))
    device->forgo_tensor_cores();
  auto ops = make_ops(*device, threads);
  return {std::move(device), std::move(ops)};
}

CardReport examine(int index) {
  const auto device = open_device(index, nullptr);
  const Card& card = device->card();
  const CurrentGpu current(index);
  const Stopwatch probing;
  CardReport report = {
      0, CUDART_VERSION, card.multiprocessors, card.shared_bytes, card.hopper, probe(device->launch(), card)};
  report.probe_seconds = probing.seconds();
  check(cudaDriverGetVersion(&report.driver), "querying the driver");
  return report;
}

void on_stream(engine::Device& device, void* stream, const std::function<void()>& work) {
  dynamic_cast<CudaDevice&>(device).on_stream(static_cast<cudaStream_t>(stream), work);
}

}  // namespace flashkmeans::gpu
