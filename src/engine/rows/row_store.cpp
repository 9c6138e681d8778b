#include "engine/rows/row_store.hpp"

#include <algorithm>
#include <array>

#include "engine/backend/events.hpp"

namespace flashkmeans::engine {
namespace {

constexpr double kShortPassSeconds = 5e-3;

template <class T>
T* offset_unless_null(T* array, int64_t index) {
  return array != nullptr ? array + index : nullptr;
}

}  // namespace

RowStore::RowStore(const Executor& exec, ReaderPool& readers, const Shard& shard, const PlanRequest& request,
                   const RowPlan& plan, int32_t* labels, Progress& progress)
    : exec_(exec),
      shard_(&shard),
      request_(&request),
      layout_(plan.layout),
      rows_(shard.rows.rows()),
      progress_(&progress) {
  const RowArrays arrays(request, layout_, plan.demand);
  kept_ = {hold<std::byte>(arrays.kept_values), hold<double>(arrays.kept_weights)};
  shared_weights_ = hold<double>(arrays.shared_weights);
  for (int32_t*& shared : shared_labels_) shared = hold<int32_t>(labels != nullptr ? 0 : arrays.shared_labels);
  starts_ = exec.upload(shard.starts);
  cut_blocks(plan, arrays, labels);
  const bool short_pass =
      layout_.kept_rows == rows_ && blocks_.size() < kMostBlocksInFlight && expected_seconds() < kShortPassSeconds;
  paced_ = blocks_.size() > 1 && exec.device.queues_work() && !short_pass;
  if (request.has_parcels()) prefetcher_ = std::make_unique<Prefetcher>(exec, readers, shard, request, plan, kept_);
}

RowStore::RowStore(const Executor& exec, const RowBlock& rows, const Layout& layout)
    : exec_(exec), layout_(layout), rows_(rows.rows), blocks_(1), steps_{{0, 1}}, loaded_(true) {
  blocks_[0].rows = rows;
  blocks_[0].rows.first_row = 0;
  layout_.kept_rows = rows_;
}

template <class T>
T* RowStore::hold(int64_t bytes) {
  buffers_.push_back(exec_.memory.take(bytes));
  return reinterpret_cast<T*>(buffers_.back().get());
}

void RowStore::cut_blocks(const RowPlan& plan, const RowArrays& arrays, int32_t* labels) {
  const Shard& shard = *shard_;
  auto* divisors = hold<double>(arrays.kept_divisors);
  auto* shared_divisors = hold<double>(arrays.shared_divisors);
  auto* shared_state = hold<std::byte>(arrays.shared_state);
  auto* shared_copy = hold<std::byte>(arrays.shared_copy);
  const bool labels_all = labels != nullptr;
  if (!labels_all) labels = hold<int32_t>(arrays.labels);
  Arena states(hold<std::byte>(arrays.states));
  Arena copies(hold<std::byte>(arrays.copies));

  for (int64_t first = 0; first < rows_;) {
    const bool kept = first < layout_.kept_rows;
    const int64_t boundary = kept ? layout_.kept_rows : round_up(first + 1, layout_.parcel_rows);
    const int64_t count = std::min({layout_.block_rows, boundary - first, rows_ - first});
    const bool copied = first < layout_.copied_rows;
    StoredBlock block;
    block.first = first;
    block.tracked = first < layout_.tracked_rows;
    block.prepared = kept && (copied || plan.demand.copy_per_row == 0);
    block.rows = travels(request_->values) ? dense_block(kept ? kept_.values + first * request_->row_bytes : nullptr,
                                                         shard.rows.type(), shard.dims(), count)
                                           : shard.rows.in_place(first, count);
    if (shard.problems > 1) {
      block.rows.problems = shard.problems;
      block.rows.longest = static_cast<int32_t>(shard.longest);
      block.rows.starts = starts_.get();
    }
    block.rows.first_row = shard.first_row + first;
    block.rows.weights = kept ? offset_unless_null(kept_.weights, first) : shared_weights_;
    block.rows.divisors = kept ? offset_unless_null(divisors, first) : shared_divisors;
    block.labels = block.tracked || labels_all ? offset_unless_null(labels, first) : nullptr;
    block.state = block.tracked ? states.take<std::byte>(count * plan.demand.state_per_row) : shared_state;
    block.copy = copied ? copies.take<std::byte>(count * plan.demand.copy_per_row) : shared_copy;
    if (kept || first % layout_.parcel_rows == 0) steps_.push_back({blocks_.size(), blocks_.size()});
    ++steps_.back().end;
    blocks_.push_back(block);
    first += count;
  }
}

void RowStore::interleave() {
  if (!prefetcher_ || layout_.kept_rows == rows_) return;
  const std::array<int64_t, 4> bounds{0, layout_.kept_rows, layout_.kept_rows + layout_.cached_rows, rows_};
  const auto share_of_tier = [&](const Step& step) {
    const int64_t first = blocks_[step.begin].first;
    const auto* end = std::upper_bound(bounds.begin(), bounds.end(), first);
    return static_cast<double>(first - end[-1]) / static_cast<double>(end[0] - end[-1]);
  };
  std::stable_sort(steps_.begin(), steps_.end(),
                   [&](const Step& a, const Step& b) { return share_of_tier(a) < share_of_tier(b); });
}

void RowStore::announce(const std::vector<Step>& steps, bool another_pass) {
  std::vector<int64_t> parcels;
  for (int64_t parcel = 0; !loaded_ && parcel * layout_.parcel_rows < layout_.kept_rows; ++parcel)
    parcels.push_back(parcel);
  for (const Step& step : steps) {
    if (!is_kept(step)) parcels.push_back(blocks_[step.begin].first / layout_.parcel_rows);
  }
  prefetcher_->expect(parcels, another_pass);
}

void RowStore::sweep(const BlockVisitor& visit, const Sweep& how) {
  std::vector<Step> chosen;
  if (how.wanted) {
    std::copy_if(steps_.begin(), steps_.end(), std::back_inserter(chosen), [&](const Step& step) {
      return std::any_of(blocks_.data() + step.begin, blocks_.data() + step.end, how.wanted);
    });
  }
  const std::vector<Step>& steps = how.wanted ? chosen : steps_;
  if (prefetcher_) announce(steps, !how.last);
  if (progress_ != nullptr) {
    progress_->rows_done = 0;
    progress_->rows_total = rows_;
  }
  for (const Step& step : steps) {
    if (!is_kept(step)) {
      visit_parcel(step, visit);
      continue;
    }
    const StoredBlock& block = blocks_[step.begin];
    if (!loaded_) load_kept(block);
    visit(block);
    pace(block);
  }
  if (!loaded_) interleave();
  loaded_ = true;
  if (prefetcher_ && !how.last) prefetcher_->send_ahead();
}

void RowStore::widen_weights(const StoredBlock& block, double* out) {
  exec_.ops.widen(shard_->weights.in_place(block.first, block.rows.rows), false, out, nullptr);
}

void RowStore::load_kept(const StoredBlock& block) {
  while (prefetcher_ && parcels_loaded_ * layout_.parcel_rows < block.first + block.rows.rows)
    prefetcher_->receive(parcels_loaded_++);
  if (request_->weights == Supply::at_hand) widen_weights(block, kept_.weights + block.first);
}

void RowStore::visit_parcel(const Step& step, const BlockVisitor& visit) {
  const int64_t first = blocks_[step.begin].first;
  const Parcel parcel = prefetcher_ ? prefetcher_->receive(first / layout_.parcel_rows) : Parcel{};
  for (size_t index = step.begin; index < step.end; ++index) {
    StoredBlock block = blocks_[index];
    if (travels(request_->values)) block.rows.values = parcel.values + (block.first - first) * request_->row_bytes;
    if (travels(request_->weights)) block.rows.weights = parcel.weights + (block.first - first);
    if (request_->weights == Supply::at_hand) widen_weights(block, shared_weights_);
    if (block.labels == nullptr) block.labels = shared_labels_[visits_ % 2];
    visit(block);
    pace(block);
  }
  if (prefetcher_) prefetcher_->release();
}

void RowStore::pace(const StoredBlock& block) {
  Device& device = exec_.device;
  if (paced_) {
    const auto event_of = [](int64_t visit) {
      return static_cast<EventId>(event::block_done + visit % kMostBlocksInFlight);
    };
    device.record(event_of(visits_), Lane::compute);
    in_flight_.push_back(block.rows.rows);
    rows_in_flight_ += block.rows.rows;
    while (rows_in_flight_ > 3 * layout_.block_rows || in_flight_.size() == kMostBlocksInFlight) {
      device.synchronize(event_of(visits_ + 1 - std::ssize(in_flight_)));
      rows_in_flight_ -= in_flight_.front();
      in_flight_.pop_front();
    }
  }
  ++visits_;
  if (progress_ != nullptr) progress_->rows_done += block.rows.rows;
  exec_.heartbeat();
}

}  // namespace flashkmeans::engine
