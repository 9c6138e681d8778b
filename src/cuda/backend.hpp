// The CUDA back end. A build without CUDA has the same functions, and no GPU.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/backend/ops.hpp"
#include "engine/backend/quantizer_ops.hpp"
#include "flashkmeans/resources.hpp"

namespace flashkmeans::gpu {

std::vector<GpuInfo> usable_gpus(std::string* why_none);

/// The GPU that holds this memory, if one does.
std::optional<int> gpu_holding(const void* memory);

/// Throws if the GPU cannot be used. `allocator` may be null.
engine::Backend make_backend(int index, Allocator* allocator, ThreadPool& threads);

/// `device` comes from `make_backend`, and must outlive them.
std::unique_ptr<engine::QuantizerOps> make_quantizer_ops(engine::Device& device);

}  // namespace flashkmeans::gpu
