#include "engine/rows/prefetcher.hpp"

#include <algorithm>

#include "engine/backend/events.hpp"

namespace flashkmeans::engine {

bool computing_hides_reading(double multiply_adds, double reading_seconds) {
  constexpr double kFastestRate = 3.5e14;
  const double computing_seconds = multiply_adds / kFastestRate;
  return computing_seconds > 1 && reading_seconds < 0.75 * computing_seconds;
}

Prefetcher::Prefetcher(const Executor& exec, ReaderPool& readers, const Shard& shard, const PlanRequest& request,
                       const RowPlan& plan, const Parcel& kept)
    : exec_(exec),
      readers_(readers),
      shard_(shard),
      request_(request),
      layout_(plan.layout),
      arrays_(request, plan.layout, plan.demand),
      kept_(kept),
      host_slots_(arrays_.host_slots),
      host_slot_queues_(arrays_.host_slots),
      cache_(ceil_div(layout_.cached_rows, layout_.parcel_rows)) {
  for (int slot = 0; slot < arrays_.device_slots; ++slot)
    device_slots_.push_back(exec.memory.take(arrays_.device_parcel));
  for (int slot = 0; slot < arrays_.host_slots; ++slot) free_slots_.push_back(slot);
  readers.set_limit(layout_.readers);
}

int64_t Prefetcher::rows_in(int64_t parcel) const {
  return std::min(layout_.parcel_rows, shard_.rows.rows() - first_row(parcel));
}

bool Prefetcher::is_cached(int64_t parcel) const {
  return !is_kept(parcel) && first_row(parcel) < layout_.kept_rows + layout_.cached_rows;
}

bool Prefetcher::needs_reading(int64_t parcel) const {
  return arrays_.host_parcel > 0 && !(is_cached(parcel) && static_cast<int64_t>(cache_index(parcel)) < cache_filled_);
}

size_t Prefetcher::cache_index(int64_t parcel) const { return parcel - layout_.kept_rows / layout_.parcel_rows; }

Parcel Prefetcher::in_slot(std::byte* slot) const {
  return {slot + arrays_.parcel_weights, reinterpret_cast<double*>(slot)};
}

Parcel Prefetcher::in_kept(int64_t parcel) const {
  const int64_t first = first_row(parcel);
  return {travels(request_.values) ? kept_.values + first * request_.row_bytes : nullptr,
          travels(request_.weights) ? kept_.weights + first : nullptr};
}

void Prefetcher::expect(const std::vector<int64_t>& parcels, bool another_pass) {
  if (sent_ahead_ && (parcels.empty() || parcels.front() != sent_ahead_->parcel)) sent_ahead_.reset();
  unread_.clear();
  if (arrays_.host_parcel == 0) return;
  for (const int64_t parcel : parcels) {
    if (needs_reading(parcel) && !(sent_ahead_ && parcel == sent_ahead_->parcel)) unread_.push_back(parcel);
  }
  if (another_pass) {
    const int64_t first = ceil_div(layout_.kept_rows + layout_.cached_rows, layout_.parcel_rows);
    const int64_t end = std::min(ceil_div(shard_.rows.rows(), layout_.parcel_rows), first + layout_.host_slots);
    for (int64_t parcel = first; parcel < end; ++parcel) unread_.push_back(parcel);
  }

  const auto guessed = [](const Read& read, int64_t parcel) { return read.parcel == parcel; };
  if (reading_.size() <= unread_.size() && std::equal(reading_.begin(), reading_.end(), unread_.begin(), guessed)) {
    unread_.erase(unread_.begin(), unread_.begin() + std::ssize(reading_));
  } else {
    readers_.abandon();
    for (const Read& read : reading_) free_slots_.push_back(read.slot);
    reading_.clear();
  }
  if (request_.tuning.overlap) read_ahead();
}

// The kept rows came first, and show how fast the source is.
void Prefetcher::reconsider_cache() {
  if (layout_.kept_rows == 0) return;
  const auto rows = static_cast<double>(shard_.rows.rows());
  const double reading_seconds = since_start_.seconds() * (rows / static_cast<double>(layout_.kept_rows) - 1);
  if (computing_hides_reading(request_.multiply_adds(), reading_seconds)) layout_.cached_rows = 0;
}

void Prefetcher::read_ahead() {
  const int64_t most = request_.tuning.overlap ? layout_.host_slots : 1;
  while (!unread_.empty() && std::ssize(reading_) < most) {
    if (is_cached(unread_.front()) && !cache_[0]) reconsider_cache();
    Read read{unread_.front(), kNoSlot, {}, std::make_shared<ReaderPool::Order>()};
    if (!uploads() && is_kept(read.parcel)) {
      read.host = in_kept(read.parcel);
    } else {
      if (!is_cached(read.parcel)) {
        if (free_slots_.empty()) return;
        read.slot = free_slots_.front();
        free_slots_.pop_front();
      }
      // Pinning is slow, so it waits until the readers have the earlier parcels to work on.
      Buffer<std::byte>& buffer = read.slot != kNoSlot ? host_slots_[read.slot] : cache_[cache_index(read.parcel)];
      if (!buffer) buffer = exec_.memory.take(arrays_.host_parcel, Space::pinned);
      read.host = in_slot(buffer.get());
    }
    submit(read);
    reading_.push_back(std::move(read));
    unread_.pop_front();
    exec_.heartbeat();
  }
}

void Prefetcher::submit(const Read& read) {
  const int64_t rows = rows_in(read.parcel);
  for (int64_t offset = 0; offset < rows; offset += layout_.read_rows) {
    const int64_t first = first_row(read.parcel) + offset;
    const int64_t count = std::min(layout_.read_rows, rows - offset);
    readers_.submit(read.order, [this, slot = read.slot, host = read.host, offset, first, count] {
      if (slot != kNoSlot && uploads()) {
        const std::scoped_lock lock(host_slot_queues_[slot]);
        exec_.device.synchronize(event::host_slot_free + slot);
      }
      if (is_staged(request_.values)) shard_.rows.read(first, count, host.values + offset * request_.row_bytes);
      if (is_staged(request_.weights)) shard_.weights.read_as_double(first, count, host.weights + offset);
    });
  }
}

Prefetcher::Read Prefetcher::await(int64_t parcel) {
  if (arrays_.host_parcel == 0) return {parcel, kNoSlot, {}, nullptr};
  if (!needs_reading(parcel)) return {parcel, kNoSlot, in_slot(cache_[cache_index(parcel)].get()), nullptr};
  read_ahead();
  while (!readers_.wait(*reading_.front().order)) exec_.heartbeat();
  Read read = std::move(reading_.front());
  reading_.pop_front();
  if (is_cached(parcel)) ++cache_filled_;
  return read;
}

Parcel Prefetcher::upload(const Read& read) {
  Device& device = exec_.device;
  Parcel to;
  if (is_kept(read.parcel)) {
    to = in_kept(read.parcel);
  } else {
    slot_in_use_ = (slot_in_use_ + 1) % static_cast<int>(device_slots_.size());
    device.wait(Lane::upload, event::device_slot_free + slot_in_use_);
    to = in_slot(device_slots_[slot_in_use_].get());
  }
  const int64_t rows = rows_in(read.parcel);
  const int64_t row_bytes = request_.row_bytes;
  if (travels(request_.values)) {
    const bool staged = is_staged(request_.values);
    const std::byte* from = staged ? read.host.values : shard_.rows.address(first_row(read.parcel));
    if (staged || shard_.rows.pitch() == row_bytes) {
      device.copy(to.values, from, rows * row_bytes, Lane::upload);
    } else {
      device.copy_rows(to.values, row_bytes, from, shard_.rows.pitch(), row_bytes, rows, Lane::upload);
    }
  }
  if (travels(request_.weights)) device.copy(to.weights, read.host.weights, rows * sizeof(double), Lane::upload);
  if (read.slot != kNoSlot) {
    device.record(event::host_slot_free + read.slot, Lane::upload);
    free_slots_.push_back(read.slot);
  }
  return to;
}

void Prefetcher::send_ahead() {
  if (!uploads() || !request_.tuning.overlap || sent_ahead_ || layout_.kept_rows == shard_.rows.rows()) return;
  const int64_t parcel = ceil_div(layout_.kept_rows, layout_.parcel_rows);
  const auto is_read = [&](const Read& read) { return read.parcel == parcel && readers_.succeeded(*read.order); };
  if (needs_reading(parcel) && (reading_.empty() || !is_read(reading_.front()))) return;
  sent_ahead_ = {parcel, upload(await(parcel))};
}

Parcel Prefetcher::receive(int64_t parcel) {
  Device& device = exec_.device;
  if (!request_.tuning.overlap) device.synchronize(Lane::compute);
  Parcel ready;
  if (!uploads()) {
    const Read read = await(parcel);
    slot_in_use_ = read.slot;
    ready = read.host;
  } else {
    ready = sent_ahead_ ? sent_ahead_->on_device : upload(await(parcel));
    device.record(event::uploaded, Lane::upload);
    device.wait(Lane::compute, event::uploaded);
    sent_ahead_.reset();
  }
  if (request_.tuning.overlap) read_ahead();
  return ready;
}

void Prefetcher::release() {
  if (!uploads()) {
    free_slots_.push_back(slot_in_use_);
    if (request_.tuning.overlap) read_ahead();
  } else {
    exec_.device.record(event::device_slot_free + slot_in_use_, Lane::compute);
  }
}

}  // namespace flashkmeans::engine
