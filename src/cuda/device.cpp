#include "cuda/device.hpp"

#include <optional>
#include <string>

#include "assign/assign.hpp"
#include "common/transfer.hpp"
#include "flashkmeans/error.hpp"

namespace flashkmeans::gpu {
namespace {

using engine::Lane;
using engine::Space;

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "querying the GPU");
  return value;
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // So that a later call does not report it again.
  throw Error(status == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory : ErrorCode::device,
              std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status));
}

CudaDevice::CudaDevice(int index, Allocator* allocator)
    : index_(index),
      allocator_(allocator),
      compute_capability_(10 * attribute(cudaDevAttrComputeCapabilityMajor, index) +
                          attribute(cudaDevAttrComputeCapabilityMinor, index)) {
  constexpr int kHopper = 90;
  const CurrentGpu current(index_);
  check(current.status(), "starting the GPU");
  cudaDeviceProp properties = {};
  check(cudaGetDeviceProperties(&properties, index), "querying the GPU");
  identity_.assign(std::begin(properties.uuid.bytes), std::end(properties.uuid.bytes));
  integrated_ = properties.integrated != 0;
  card_ = {compute_capability_ == kHopper && kernels::has_hopper_kernels(),
           attribute(cudaDevAttrMultiProcessorCount, index), attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index)};
  for (auto& lane : streams_) {
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "starting the GPU");
    lane.reset(created);
  }
  entry_ = new_event();
}

CudaDevice::~CudaDevice() {
  const CurrentGpu current(index_);
  events_.clear();
  entry_.reset();
  for (auto& lane : streams_) lane.reset();
}

std::string CudaDevice::name() const { return "cuda:" + std::to_string(index_); }

int64_t CudaDevice::free_memory() {
  const CurrentGpu current(index_);
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for free GPU memory");
  return static_cast<int64_t>(free);
}

void CudaDevice::enter(void* caller_stream) {
  auto current = std::make_unique<CurrentGpu>(index_);
  check(current->status(), "selecting the GPU");
  // Passing an event from one stream to another takes the GPU several microseconds, even if both are idle.
  if (auto* const caller = static_cast<cudaStream_t>(caller_stream); cudaStreamQuery(caller) != cudaSuccess) {
    cudaGetLastError();
    check(cudaEventRecord(entry_.get(), caller), "joining the caller's stream");
    for (const auto& lane : streams_)
      check(cudaStreamWaitEvent(lane.get(), entry_.get()), "joining the caller's stream");
  }
  used_ = {};
  use(Lane::compute);
  entered_ = std::move(current);
  entered_by_ = std::this_thread::get_id();
}

void CudaDevice::leave() noexcept {
  for (size_t lane = 0; lane < streams_.size(); ++lane) {
    if (used_.at(lane)) cudaStreamSynchronize(streams_.at(lane).get());
  }
  entered_.reset();
}

cudaStream_t CudaDevice::use(Lane lane) {
  used_.at(static_cast<size_t>(lane)) = true;
  return stream(lane);
}

void CudaDevice::on_stream(cudaStream_t caller_stream, const std::function<void()>& work) {
  const CurrentGpu current(index_);
  check(current.status(), "selecting the GPU");
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(caller_stream, &capture), "joining the caller's stream");
  const auto give_back = [](CudaDevice* device) {
    device->borrowed_.reset();
    device->captures_ = false;
  };
  const std::unique_ptr<CudaDevice, decltype(give_back)> loan(this);
  borrowed_ = caller_stream;
  captures_ = capture != cudaStreamCaptureStatusNone;
  work();
}

void* CudaDevice::allocate(size_t bytes, Space space) {
  const CurrentGpu current(index_);
  void* memory = nullptr;
  cudaError_t status = cudaSuccess;
  if (space == Space::pinned) {
    status = cudaHostAlloc(&memory, bytes, cudaHostAllocPortable);
  } else if (allocator_ == nullptr) {
    status = cudaMalloc(&memory, bytes);
  } else if (memory = allocator_->allocate(bytes); memory == nullptr && bytes > 0) {
    status = cudaErrorMemoryAllocation;
  }
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    const std::string size = std::to_string(ceil_div<size_t>(bytes, 1 << 20)) + " MiB";
    throw Error(ErrorCode::out_of_memory,
                space == Space::pinned ? "cannot pin " + size + " of host memory; set a smaller host memory budget"
                                       : name() + " is out of memory for another " + size +
                                             "; free some, or set a smaller device memory budget");
  }
  check(status, "allocating memory");
  return memory;
}

void CudaDevice::release(void* memory, size_t bytes, Space space) noexcept {
  const CurrentGpu current(index_);
  if (space == Space::pinned) {
    cudaFreeHost(memory);
  } else if (allocator_ == nullptr) {
    cudaFree(memory);
  } else {
    allocator_->deallocate(memory, bytes);
  }
}

bool CudaDevice::is_pinned(const void* host) {
  cudaPointerAttributes attributes = {};
  check(cudaPointerGetAttributes(&attributes, host), "examining the rows' memory");
  return attributes.type == cudaMemoryTypeHost;
}

void CudaDevice::copy(void* to, const void* from, size_t bytes, Lane lane) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, use(lane)), "copying");
}

void CudaDevice::copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes,
                           size_t rows, Lane lane) {
  if (rows == 1 || (to_pitch == row_bytes && from_pitch == row_bytes)) return copy(to, from, row_bytes * rows, lane);
  constexpr size_t kLargestPitch = INT32_MAX;
  if (to_pitch <= kLargestPitch && from_pitch <= kLargestPitch) {
    return check(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, rows, cudaMemcpyDefault, use(lane)),
                 "copying rows");
  }
  for (size_t row = 0; row < rows; ++row) {
    copy(static_cast<std::byte*>(to) + row * to_pitch, static_cast<const std::byte*>(from) + row * from_pitch,
         row_bytes, lane);
  }
}

void CudaDevice::zero(void* memory, size_t bytes, Lane lane) {
  check(cudaMemsetAsync(memory, 0, bytes, use(lane)), "clearing memory");
}

void CudaDevice::transfer(std::initializer_list<Transfer> transfers) {
  constexpr int64_t kSmallBytes = 8 << 20;
  kernels::Transfers small;
  for (const Transfer& each : transfers) {
    if (each.bytes > kSmallBytes || small.count == kernels::Transfers::kMost) {
      Device::transfer({each});
    } else if (each.bytes > 0) {
      small.at[small.count++] = each;
    }
  }
  if (small.count == 0) return;
  kernels::transfer(launch(), small);
  check(cudaGetLastError(), "copying");
}

CudaDevice::Event CudaDevice::new_event() const {
  const CurrentGpu current(index_);
  cudaEvent_t created = nullptr;
  check(cudaEventCreateWithFlags(&created, cudaEventDisableTiming), "creating an event");
  return Event(created);
}

cudaEvent_t CudaDevice::event_for(engine::EventId event) {
  const std::scoped_lock lock(events_mutex_);
  const auto slot = static_cast<size_t>(event);
  if (slot >= events_.size()) events_.resize(slot + 1);
  if (!events_[slot]) events_[slot] = new_event();
  return events_[slot].get();
}

void CudaDevice::record(engine::EventId event, Lane lane) {
  check(cudaEventRecord(event_for(event), stream(lane)), "recording an event");
}

void CudaDevice::wait(Lane lane, engine::EventId event) {
  check(cudaStreamWaitEvent(stream(lane), event_for(event)), "ordering streams");
}

void CudaDevice::synchronize(engine::EventId event) {
  std::optional<CurrentGpu> current;  // For readers, which have not entered.
  if (std::this_thread::get_id() != entered_by_) current.emplace(index_);
  check(cudaEventSynchronize(event_for(event)), "running");
}

void CudaDevice::synchronize(Lane lane) { check(cudaStreamSynchronize(stream(lane)), "running"); }

}  // namespace flashkmeans::gpu
