#include "api/queue.hpp"

#include "cpu/backend.hpp"
#include "cpu/validity_ops.hpp"
#include "cuda/backend.hpp"

namespace flashkmeans::api {

Queue::Queue(int gpu, int threads)
    : threads_(threads),
      backend_(gpu < 0 ? cpu::make_backend(threads_) : gpu::make_backend(gpu, nullptr, threads_)),
      validity_(gpu < 0 ? cpu::make_validity_ops(threads_) : gpu::make_validity_ops(*backend_.device)) {}

void Queue::enqueue(const engine::QueuedCall& call, void* stream, void* workspace, int32_t* labels, double* centroids) {
  const std::scoped_lock lock(turn_);
  const auto work = [&] { call.enqueue(workspace, labels, centroids); };
  backend_.device->queues_work() ? gpu::on_stream(*backend_.device, stream, work) : work();
}

}  // namespace flashkmeans::api
