// The CUDA back end. A build without CUDA has the same functions, and no GPU.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/backend/ops.hpp"
#include "flashkmeans/resources.hpp"

namespace flashkmeans::gpu {

std::vector<GpuInfo> usable_gpus(std::string* why_none);

/// The GPU that holds this memory, if one does.
std::optional<int> gpu_holding(const void* memory);

/// Throws if the GPU cannot be used. `allocator` may be null.
engine::Backend make_backend(int index, Allocator* allocator);

/// Enqueues `step(row, column)` for every element on the compute lane, for the steps of base/quantizer_steps.hpp.
/// `device` comes from `make_backend`. Only a build with CUDA has it.
template <class Step>
void for_each_element(engine::Device& device, int64_t rows, int32_t columns, const Step& step);

}  // namespace flashkmeans::gpu
