#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/memory/plan.hpp"
#include "engine/rows/reader_pool.hpp"
#include "engine/rows/shard.hpp"

namespace flashkmeans::engine {

struct Parcel {
  std::byte* values = nullptr;
  double* weights = nullptr;
};

/// Pinning memory is slow, and gains nothing where an iteration takes longer than reading its rows again.
bool computing_hides_reading(double multiply_adds, double reading_seconds);

/// Brings parcels to the device: readers fill host slots ahead of time, and the upload lane empties them.
class Prefetcher {
 public:
  /// `kept` is where the kept rows go.
  Prefetcher(const Executor& exec, ReaderPool& readers, const Shard& shard, const PlanRequest& request,
             const RowPlan& plan, const Parcel& kept);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() { readers_.abandon(); }

  /// Names the parcels of a pass in order. With `another_pass`, the readers go on into the pass after it.
  void expect(const std::vector<int64_t>& parcels, bool another_pass);
  /// Makes the next expected parcel ready for whatever is enqueued on the compute lane from now on.
  Parcel receive(int64_t parcel);
  /// All work on the latest parcel that is not kept has been enqueued.
  void release();
  /// Between two passes, starts on the upload that the next one will ask for first, if its rows are there already.
  void send_ahead();
  /// False once it has found that reading the rows again is as quick as the plan's cache.
  [[nodiscard]] bool caches() const { return layout_.cached_rows > 0; }

 private:
  static constexpr int kNoSlot = -1;
  struct Read {
    int64_t parcel = 0;
    int slot = kNoSlot;
    Parcel host;
    std::shared_ptr<ReaderPool::Order> order;
  };

  struct Sent {
    int64_t parcel = 0;
    Parcel on_device;
  };

  [[nodiscard]] int64_t first_row(int64_t parcel) const { return parcel * layout_.parcel_rows; }
  [[nodiscard]] bool uploads() const { return exec_.device.queues_work(); }
  [[nodiscard]] int64_t rows_in(int64_t parcel) const;
  [[nodiscard]] bool is_kept(int64_t parcel) const { return first_row(parcel) < layout_.kept_rows; }
  [[nodiscard]] bool is_cached(int64_t parcel) const;
  [[nodiscard]] bool needs_reading(int64_t parcel) const;
  [[nodiscard]] size_t cache_index(int64_t parcel) const;
  [[nodiscard]] Parcel in_slot(std::byte* slot) const;
  [[nodiscard]] Parcel in_kept(int64_t parcel) const;
  void reconsider_cache();
  void read_ahead();
  void submit(const Read& read);
  Read await(int64_t parcel);
  Parcel upload(const Read& read);

  const Executor& exec_;
  ReaderPool& readers_;
  const Shard& shard_;
  const PlanRequest& request_;
  Layout layout_;
  Stopwatch since_start_;
  RowArrays arrays_;
  Parcel kept_;
  std::vector<Buffer<std::byte>> device_slots_;
  std::vector<Buffer<std::byte>> host_slots_;
  std::vector<std::mutex> host_slot_queues_;  ///< Waiting for the device spins, so readers do it one at a time.
  std::vector<Buffer<std::byte>> cache_;
  int64_t cache_filled_ = 0;  ///< The first pass fills it in order.
  std::deque<int> free_slots_;
  std::deque<int64_t> unread_;
  std::deque<Read> reading_;
  std::optional<Sent> sent_ahead_;
  int slot_in_use_ = kNoSlot;  ///< A host slot on the CPU, otherwise a device slot.
};

}  // namespace flashkmeans::engine
