#pragma once

#include <mutex>

#include "engine/call/queued_call.hpp"

namespace flashkmeans::api {

/// A back end for queued calls, which any thread may make. It holds none of their memory.
class Queue {
 public:
  /// A negative `gpu` is the CPU, where a call has ended when it returns.
  Queue(int gpu, int threads);

  [[nodiscard]] engine::QueuedCall prepare(const engine::QueuedRequest& request) const {
    return {backend_, *validity_, request};
  }
  /// Puts a call of this queue on a `cudaStream_t`, which may be capturing a graph.
  void enqueue(const engine::QueuedCall& call, void* stream, void* workspace, int32_t* labels, double* centroids);

 private:
  ThreadPool threads_;
  engine::Backend backend_;
  std::unique_ptr<engine::ValidityOps> validity_;
  std::mutex turn_;
};

}  // namespace flashkmeans::api
