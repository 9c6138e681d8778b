#pragma once

#include <memory>

#include "cuda/device.hpp"
#include "engine/backend/ops.hpp"

namespace flashkmeans::gpu {

std::unique_ptr<engine::Ops> make_ops(CudaDevice& device, ThreadPool& threads);

}  // namespace flashkmeans::gpu
