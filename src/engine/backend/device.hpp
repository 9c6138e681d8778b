#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "base/transfer.hpp"
#include "flashkmeans/rows.hpp"

namespace flashkmeans::engine {

/// Work on one lane runs in order. Lanes run side by side, ordered only by events.
enum class Lane { compute, upload, download };

enum class Space {
  device,
  pinned,  ///< Host memory that copies reach at full speed, without blocking the caller.
};

using EventId = int32_t;

/// Memory, copies, lanes and events. It knows no k-means. Failures are thrown as `Error`.
/// `allocate`, `release` and `synchronize(EventId)` may be called from any thread; the rest from one at a time.
class Device {
 public:
  virtual ~Device() = default;

  /// Such as "cpu" or "cuda:0".
  [[nodiscard]] virtual std::string name() const = 0;
  /// The same in every process that uses this device, whatever its index there.
  [[nodiscard]] virtual std::string identity() const = 0;
  /// Where its kernels read and write.
  [[nodiscard]] virtual Location location() const = 0;
  /// Whether its memory comes out of the host's, as an integrated GPU's does.
  [[nodiscard]] virtual bool shares_host_ram() const { return false; }
  [[nodiscard]] bool reaches(Location memory) const { return memory == location(); }
  /// False if all work is done when its call returns.
  [[nodiscard]] bool queues_work() const { return location() == Location::device; }
  /// Multiply-adds that may go into one call, between two looks at the progress callback.
  [[nodiscard]] double work_per_call() const { return queues_work() ? 0x1p62 : 0x1p33; }
  /// Unused device memory. It can take a millisecond, so small repeated calls should not ask.
  [[nodiscard]] virtual int64_t free_memory() = 0;

  /// Bracket a library call, on its thread. `enter` orders the lanes after the caller's stream; `leave` drains them.
  /// If `enter` throws, the thread is as it was.
  virtual void enter(void* /*caller_stream*/) {}
  virtual void leave() noexcept {}

  /// Aligned to 256 bytes.
  virtual void* allocate(size_t bytes, Space space) = 0;
  /// No queued work may still use the memory.
  virtual void release(void* memory, size_t bytes, Space space) noexcept = 0;
  /// Whether host memory that came from the caller is pinned, and so needs no staging.
  [[nodiscard]] virtual bool is_pinned(const void* /*host*/) { return false; }

  /// Between any two kinds of memory. Both sides must stay as they are until the lane has passed the copy.
  virtual void copy(void* to, const void* from, size_t bytes, Lane lane) = 0;
  virtual void copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes, size_t rows,
                         Lane lane) = 0;
  virtual void zero(void* memory, size_t bytes, Lane lane) = 0;
  /// On the compute lane, in any order, and where they are small as one step. The memory is the device's or pinned.
  virtual void transfer(std::initializer_list<Transfer> transfers) {
    for (const auto& [to, from, bytes] : transfers) {
      if (bytes > 0) from != nullptr ? copy(to, from, bytes, Lane::compute) : zero(to, bytes, Lane::compute);
    }
  }

  /// Events are named by small numbers of the caller's choice. One that was never recorded counts as passed.
  virtual void record(EventId event, Lane lane) = 0;
  /// Holds the lane until the event's latest `record`, as of this call, has passed.
  virtual void wait(Lane lane, EventId event) = 0;
  virtual void synchronize(EventId event) = 0;
  virtual void synchronize(Lane lane) = 0;
};

}  // namespace flashkmeans::engine
