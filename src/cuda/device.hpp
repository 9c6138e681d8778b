#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <type_traits>
#include <vector>

#include "common/launch.hpp"
#include "cuda/current_gpu.hpp"
#include "cuda/tiling.hpp"
#include "engine/backend/device.hpp"
#include "flashkmeans/resources.hpp"

namespace flashkmeans::gpu {

/// Throws an `Error` that says what was being done.
void check(cudaError_t status, const char* doing);

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::integral_constant<decltype(kDestroy), kDestroy>>;

class CudaDevice final : public engine::Device {
 public:
  CudaDevice(int index, Allocator* allocator);
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override;

  [[nodiscard]] int compute_capability() const { return compute_capability_; }
  [[nodiscard]] const Card& card() const { return card_; }
  [[nodiscard]] kernels::Launch launch() const {
    return {stream(engine::Lane::compute), card_.multiprocessors, card_.hopper && !captures_, card_.shared_bytes,
            &widened_kernel_};
  }
  void forgo_tensor_cores() { card_.tensor_cores = false; }
  /// In place of `enter` and `leave`: all lanes are the caller's stream, and nothing waits.
  void on_stream(cudaStream_t caller_stream, const std::function<void()>& work);

  [[nodiscard]] std::string name() const override;
  [[nodiscard]] std::string identity() const override { return identity_; }
  [[nodiscard]] Location location() const override { return Location::device; }
  [[nodiscard]] bool shares_host_ram() const override { return integrated_; }
  [[nodiscard]] int64_t free_memory() override;
  void enter(void* caller_stream) override;
  void leave() noexcept override;
  void* allocate(size_t bytes, engine::Space space) override;
  void release(void* memory, size_t bytes, engine::Space space) noexcept override;
  [[nodiscard]] bool is_pinned(const void* host) override;
  void copy(void* to, const void* from, size_t bytes, engine::Lane lane) override;
  void copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes, size_t rows,
                 engine::Lane lane) override;
  void zero(void* memory, size_t bytes, engine::Lane lane) override;
  void transfer(std::initializer_list<Transfer> transfers) override;
  void record(engine::EventId event, engine::Lane lane) override;
  void wait(engine::Lane lane, engine::EventId event) override;
  void synchronize(engine::EventId event) override;
  void synchronize(engine::Lane lane) override;

 private:
  using Event = Owned<cudaEvent_t, &cudaEventDestroy>;

  [[nodiscard]] cudaStream_t stream(engine::Lane lane) const {
    return borrowed_.value_or(streams_.at(static_cast<size_t>(lane)).get());
  }
  cudaStream_t use(engine::Lane lane);
  [[nodiscard]] Event new_event() const;
  cudaEvent_t event_for(engine::EventId event);

  int index_;
  std::string identity_;  ///< Its UUID.
  bool integrated_ = false;
  std::unique_ptr<CurrentGpu> entered_;
  std::thread::id entered_by_;
  Allocator* allocator_;
  int compute_capability_;
  Card card_;
  std::array<Owned<cudaStream_t, &cudaStreamDestroy>, 3> streams_;
  std::array<bool, 3> used_ = {};  ///< The lanes that this call has given work.
  std::optional<cudaStream_t> borrowed_;
  mutable const void* widened_kernel_ = nullptr;
  bool captures_ = false;  ///< The borrowed stream goes into a graph, whose kernels start one after the other.
  Event entry_;
  std::mutex events_mutex_;
  std::vector<Event> events_;
};

}  // namespace flashkmeans::gpu
