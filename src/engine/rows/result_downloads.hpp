#pragma once

#include <deque>
#include <functional>

#include "engine/backend/events.hpp"
#include "engine/memory/executor.hpp"

namespace flashkmeans::engine {

/// Results for a run of rows. Any array may be null.
struct RowResults {
  int64_t first = 0;
  int64_t count = 0;
  const int32_t* labels = nullptr;
  const double* distances = nullptr;
  const double* weights = nullptr;

  [[nodiscard]] double weight(int64_t index) const { return weights != nullptr ? weights[index] : 1.0; }
};

/// Brings per-row results to the host in pieces, while later blocks are computed.
class ResultDownloads {
 public:
  using Consumer = std::function<void(const RowResults&)>;

  ResultDownloads(const Executor& exec, int64_t piece_rows, Consumer consume)
      : exec_(exec), piece_rows_(piece_rows), consume_(std::move(consume)) {}
  static Bytes workspace(const Executor& exec, int64_t piece_rows) {
    return {0, exec.device.queues_work() ? kReturnSlots * slot_bytes(piece_rows) : 0};
  }

  /// The arrays are device memory. Work enqueued from now on may overwrite the distances and weights, and the labels
  /// of the call before this one.
  void send(const RowResults& results) { send(results, results.distances == nullptr && results.weights == nullptr); }
  /// For labels and distances that take turns in two sets of arrays. Only those of the call before may be overwritten.
  void send_in_turn(const RowResults& results) { send(results, results.weights == nullptr); }
  /// Consumes all that was sent.
  void finish();

 private:
  static int64_t slot_bytes(int64_t rows) { return bytes_for<int32_t>(rows) + 2 * bytes_for<double>(rows); }
  void send(const RowResults& results, bool overlaps_next_block);
  RowResults download(const RowResults& piece);
  void consume_oldest();

  const Executor& exec_;
  int64_t piece_rows_;
  Consumer consume_;
  Buffer<std::byte> slots_[kReturnSlots];
  std::deque<RowResults> arriving_;
  int64_t pieces_ = 0;
  int32_t turn_ = 0;
};

}  // namespace flashkmeans::engine
