// A back end that behaves like a GPU at its least convenient, on the CPU's arithmetic. Work is deferred until someone
// waits for it, lanes interleave by seed, new memory is poisoned, and every rule of `Device` and `Ops` is checked.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "engine/call/engine.hpp"

namespace flashkmeans::test {

class SimulatedGpu {
 public:
  struct Counters {
    int64_t allocations = 0;
    int64_t free_memory_queries = 0;
    int64_t waits = 0;  ///< Times the host had to wait for work.
    int64_t calls = 0;  ///< That can fail.
    int64_t bytes_uploaded = 0;
    int64_t bytes_downloaded = 0;
    std::array<int64_t, 2> peak_bytes = {};  ///< By `Space`.
  };

  explicit SimulatedGpu(uint64_t seed = 0, int index = 0)
      : uuid(std::to_string(index)), random_{mix_bits(seed)}, index_(index) {}

  /// This object must outlive the back ends.
  engine::BackendFactory factory();
  /// Says that the test's own memory is on the device, or pinned.
  void lend(const void* memory, size_t bytes, engine::Space space = engine::Space::device);
  /// Puts the test's own work on the compute lane.
  void defer(std::function<void()> work) { enqueue(engine::Lane::compute, {std::move(work)}); }

  std::string uuid;
  bool integrated = false;
  std::function<void()> callers_work;  ///< What the caller's stream holds when the next call begins.
  int64_t capacity = int64_t{1} << 32;
  int64_t best_block_rows = 1 << 20;
  int64_t failing_call = -1;  ///< The value of `counters.calls` at which a call throws.
  bool drops_lane_waits = false;
  Counters counters;
  std::vector<std::string> violations;

 private:
  friend class SimulatedDevice;
  friend class SimulatedOps;

  struct Step {
    std::function<void()> work;
    int waits_for_lane = 0;
    int64_t waits_for_count = 0;
  };
  struct Region {
    size_t bytes;
    engine::Space space;
  };

  void count_call();
  void enqueue(engine::Lane lane, Step step);
  bool run_one(int lane);
  void run_until(int lane, int64_t count);
  void drain();
  [[nodiscard]] bool lies_in(const void* memory, engine::Space space) const;
  void require(bool holds, const char* rule);

  std::recursive_mutex mutex_;
  RandomStream random_;
  uint64_t draws_ = 0;
  int index_;
  std::array<std::deque<Step>, 3> lanes_;
  std::array<int64_t, 3> done_ = {};
  std::map<const std::byte*, Region> regions_;
  std::array<int64_t, 2> live_bytes_ = {};
};

}  // namespace flashkmeans::test
