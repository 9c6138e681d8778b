// The CUDA back end. A build without CUDA has the same functions, and no GPU.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/card_report.hpp"
#include "engine/backend/ops.hpp"
#include "engine/backend/quantizer_ops.hpp"
#include "engine/backend/validity_ops.hpp"
#include "flashkmeans/resources.hpp"

namespace flashkmeans::gpu {

std::vector<GpuInfo> usable_gpus(std::string* why_none);

/// The GPU that holds this memory, if one does.
std::optional<int> gpu_holding(const void* memory);

enum class TensorCores { if_sound, always, never };

/// Throws if the GPU cannot be used. `allocator` may be null.
engine::Backend make_backend(int index, Allocator* allocator, ThreadPool& threads,
                             TensorCores use = TensorCores::if_sound);

/// Probes the GPU afresh.
CardReport examine(int index);
/// What users should be told of the GPUs that have been used. Each note is given out once.
std::vector<std::string> take_notes();

/// `device` comes from `make_backend`, and must outlive them.
std::unique_ptr<engine::QuantizerOps> make_quantizer_ops(engine::Device& device);
std::unique_ptr<engine::ValidityOps> make_validity_ops(engine::Device& device);

/// Calls `work`, and puts all that it enqueues on such a device straight on a `cudaStream_t`.
void on_stream(engine::Device& device, void* stream, const std::function<void()>& work);

}  // namespace flashkmeans::gpu
