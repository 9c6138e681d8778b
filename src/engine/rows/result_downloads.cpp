#include "engine/rows/result_downloads.hpp"

#include <algorithm>

namespace flashkmeans::engine {
namespace {

RowResults piece_of(const RowResults& all, int64_t offset, int64_t most) {
  const auto from = [&](const auto* array) { return array != nullptr ? array + offset : nullptr; };
  return {all.first + offset, std::min(most, all.count - offset), from(all.labels), from(all.distances),
          from(all.weights)};
}

}  // namespace

void ResultDownloads::send(const RowResults& results, bool overlaps_next_block) {
  Device& device = exec_.device;
  if (!device.queues_work()) {
    for (int64_t offset = 0; offset < results.count; offset += piece_rows_)
      consume_(piece_of(results, offset, piece_rows_));
    return;
  }
  device.record(event::computed, Lane::compute);
  device.wait(Lane::download, event::computed);
  for (int64_t offset = 0; offset < results.count; offset += piece_rows_) {
    if (arriving_.size() == kReturnSlots) consume_oldest();
    arriving_.push_back(download(piece_of(results, offset, piece_rows_)));
    ++pieces_;
  }
  device.record(event::downloaded + turn_, Lane::download);
  device.wait(Lane::compute, event::downloaded + (overlaps_next_block ? 1 - turn_ : turn_));
  turn_ = 1 - turn_;
}

RowResults ResultDownloads::download(const RowResults& piece) {
  const auto slot = static_cast<int>(pieces_ % kReturnSlots);
  if (!slots_[slot]) slots_[slot] = exec_.memory.take(slot_bytes(piece_rows_), Space::pinned);
  Arena arena(slots_[slot].get());
  const auto fetch = [&]<class T>(const T* array) -> const T* {
    if (array == nullptr) return nullptr;
    T* host = arena.take<T>(piece.count);
    exec_.device.copy(host, array, piece.count * sizeof(T), Lane::download);
    return host;
  };
  const RowResults host{piece.first, piece.count, fetch(piece.labels), fetch(piece.distances), fetch(piece.weights)};
  exec_.device.record(event::returned + slot, Lane::download);
  return host;
}

void ResultDownloads::consume_oldest() {
  exec_.device.synchronize(static_cast<EventId>(event::returned + (pieces_ - std::ssize(arriving_)) % kReturnSlots));
  consume_(arriving_.front());
  arriving_.pop_front();
  exec_.heartbeat();
}

void ResultDownloads::finish() {
  while (!arriving_.empty()) consume_oldest();
}

}  // namespace flashkmeans::engine
