#include "engine/memory/plan.hpp"

#include <algorithm>

#include "base/row_block.hpp"
#include "engine/backend/events.hpp"

namespace flashkmeans::engine {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kSmallestParcel = 4 * kMiB;
constexpr int64_t kLargestParcel = 64 * kMiB;
constexpr int64_t kReadBytes = 2 * kMiB;
/// For pageable rows that are copied once: a ring of such parcels is quick to pin, and stays in the CPU's cache.
/// It is too short to keep the bus busy in an iteration, and reading a file gains nothing from it.
constexpr int64_t kCopiedParcel = 8 * kMiB;
constexpr int64_t kCopyBytes = kMiB / 2;
/// A parcel that is computed on alone needs about this many rows to fill a GPU.
constexpr int64_t kRowsToFillADevice = 1 << 15;
constexpr int64_t kMostReturnRows = 1 << 17;
constexpr int64_t kRowMultiple = 256;
constexpr int64_t kDouble = sizeof(double);

int64_t round_down(int64_t value, int64_t multiple) { return value < multiple ? value : value / multiple * multiple; }

RowPlan price(const PlanRequest& request, const Layout& layout, const Demand& demand) {
  const RowArrays a(request, layout, demand);
  Bytes bytes = demand.fixed;
  bytes.device += a.kept_values + a.kept_weights + a.kept_divisors + a.labels + a.states + a.copies + a.shared_weights +
                  a.shared_divisors + 2 * a.shared_labels + a.shared_state + a.shared_copy +
                  a.device_slots * a.device_parcel;
  const int64_t unpooled = bytes.host + layout.readers * request.read_overhead_bytes + layout.window_bytes;
  bytes.host = unpooled + (a.host_slots + ceil_div(layout.cached_rows, layout.parcel_rows)) * a.host_parcel;
  return {layout, demand, request.on_cpu ? Bytes{0, bytes.device + bytes.host} : bytes, unpooled};
}

class Planner {
 public:
  Planner(const PlanRequest& request, const Bytes& budget)
      : request_(request),
        budget_(budget),
        rows_(std::max<int64_t>(request.rows, 1)),
        forced_(request.one_block ? rows_ : std::min({request.tuning.block_rows, rows_, int64_t{kMaxBlockRows}})),
        best_(forced_ > 0 ? forced_ : std::clamp<int64_t>(request.best_block_rows, 1, rows_)),
        fewest_(std::min(best_, std::clamp<int64_t>(kMiB / 16 / request.row_bytes, 1, kRowMultiple))) {}

  [[nodiscard]] std::optional<RowPlan> plan() const {
    if (request_.iterates || request_.one_block) {
      if (auto plan = keep_all()) return plan;
    }
    const RowPlan least = smallest();
    if (!fits(least)) return std::nullopt;
    if (request_.one_block) return least;
    // Training makes up to a pass for each window, so that comes before rows that would save part of a few passes.
    const int64_t window =
        std::min({request_.window_bytes, budget_.host / 2, (budget_.host - least.bytes.host) / 4 * 3});
    const Planner rest(request_, {budget_.device, budget_.host - window});
    RowPlan plan = rest.fill(rest.pipeline(least));
    plan.layout.window_bytes = window;
    return price(request_, plan.layout, plan.demand);
  }

  [[nodiscard]] RowPlan smallest() const {
    Layout layout{.block_rows = forced_ > 0 ? forced_ : fewest_, .device_slots = 2, .host_slots = 2, .readers = 1};
    layout.return_rows = fewest_;
    layout.parcel_rows = layout.read_rows = request_.one_block ? fewest_ : layout.block_rows;
    if (request_.one_block) layout.kept_rows = layout.tracked_rows = layout.copied_rows = request_.rows;
    return priced(layout);
  }

 private:
  [[nodiscard]] RowPlan priced(const Layout& layout) const { return price(request_, layout, request_.demand(layout)); }

  [[nodiscard]] bool fits(const RowPlan& plan) const {
    return plan.bytes.device <= budget_.device && plan.bytes.host <= budget_.host;
  }

  /// Raises a number of rows, in steps, as far as the budgets allow.
  template <class Set>
  [[nodiscard]] RowPlan grow(RowPlan plan, int64_t most, int64_t step, Set set) const {
    for (int64_t low = 0, high = ceil_div(most, step); low < high;) {
      const int64_t middle = (low + high + 1) / 2;
      Layout layout = plan.layout;
      set(layout, std::min(most, middle * step));
      const RowPlan larger = price(request_, layout, plan.demand);
      if (fits(larger)) {
        plan = larger;
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return plan;
  }

  /// Parcels, ring and readers. They take a quarter of the host's budget, or most of it to read whole chunks or
  /// where a cache would hold few of the rows.
  [[nodiscard]] Layout reading(int64_t most_rows, bool keeps_all) const {
    Layout layout;
    const bool copies = request_.values == Supply::pageable;
    const bool short_ring = copies && (keeps_all || !request_.iterates);
    const int64_t filling = keeps_all ? 0 : kRowsToFillADevice;
    layout.return_rows = std::min({rows_, kMostReturnRows, std::max(fewest_, budget_.host / 4096)});
    const int64_t row_bytes = request_.row_bytes + (travels(request_.weights) ? kDouble : 0);
    const int64_t chunk = std::min(request_.preferred_rows, rows_);
    const bool caches_little = !request_.on_cpu && !keeps_all && rows_ * row_bytes / 8 > budget_.host;
    const int64_t allowance = chunk * row_bytes > kReadBytes || caches_little ? budget_.host / 8 * 5 : budget_.host / 4;
    const int64_t largest =
        short_ring ? std::clamp(filling * row_bytes, kCopiedParcel, kLargestParcel) : kLargestParcel;
    const int64_t wanted = std::clamp(rows_ * row_bytes / 16, kSmallestParcel, largest) / row_bytes;
    const int64_t affordable = std::min({allowance / 3 / row_bytes, most_rows, int64_t{kMaxBlockRows}});
    int64_t parcel = std::max(fewest_, std::min(std::max(wanted, chunk), affordable));
    parcel = round_down(parcel, chunk > 1 && chunk <= parcel ? chunk : kRowMultiple);
    layout.parcel_rows = parcel = forced_ > 0 && !request_.one_block ? forced_ : std::min(parcel, rows_);
    layout.read_rows =
        std::min(parcel, round_up(std::max<int64_t>(1, (short_ring ? kCopyBytes : kReadBytes) / row_bytes), chunk));

    const int64_t slots = 3 + ceil_div<int64_t>(request_.threads, ceil_div(parcel, layout.read_rows));
    const int64_t room = allowance / (parcel * row_bytes);
    layout.host_slots = static_cast<int>(std::clamp<int64_t>(std::min(slots, room), 2, kMostHostSlots));
    // Plain copies fill the bus before they fill the cores, and the thread that drives the device needs one.
    const int threads = request_.threads - (copies ? request_.threads / 4 : 0);
    layout.readers = static_cast<int>(
        std::clamp<int64_t>(std::min(budget_.host / 4 / std::max<int64_t>(1, request_.read_overhead_bytes),
                                     ceil_div(rows_, layout.read_rows)),
                            1, threads));
    return layout;
  }

  /// Blocks of at most `most` rows that are about equal.
  [[nodiscard]] int64_t even_block(int64_t most) const {
    return forced_ > 0 ? forced_ : std::min(most, round_up(ceil_div(rows_, ceil_div(rows_, most)), kRowMultiple));
  }

  [[nodiscard]] std::optional<RowPlan> keep_all() const {
    Layout layout = reading(rows_, true);
    layout.kept_rows = layout.tracked_rows = request_.rows;
    for (int64_t most = best_; most >= std::max(fewest_, forced_ > 0 ? forced_ : best_ / 16); most /= 2) {
      layout.block_rows = even_block(most);
      layout.copied_rows = request_.rows;
      const RowPlan whole = priced(layout);
      if (fits(whole)) return whole;
      layout.copied_rows = 0;
      const RowPlan sharing = price(request_, layout, whole.demand);
      if (fits(sharing)) return add_copies(sharing);
    }
    return std::nullopt;
  }

  [[nodiscard]] RowPlan add_copies(const RowPlan& plan) const {
    return grow(plan, plan.layout.kept_rows, plan.layout.block_rows,
                [](Layout& layout, int64_t rows) { layout.copied_rows = rows; });
  }

  /// The largest pipeline that leaves a good part of the budget to kept rows.
  [[nodiscard]] RowPlan pipeline(const RowPlan& least) const {
    for (int64_t most = std::min<int64_t>(rows_, kMaxBlockRows); most >= fewest_; most /= 2) {
      Layout layout = reading(most, false);
      if (!request_.has_parcels()) layout.parcel_rows = layout.block_rows = even_block(std::min(best_, most));
      // Two slots take turns. The bus fills the others while a kept block is computed, which sets that block's size.
      const bool alternates = request_.has_parcels() && request_.iterates && !request_.on_cpu;
      const int64_t room = budget_.device / 4 / (layout.parcel_rows * request_.row_bytes);
      layout.device_slots = static_cast<int>(std::clamp<int64_t>(room, alternates ? 3 : 2, kMostDeviceSlots));
      if (request_.has_parcels())
        layout.block_rows = std::min(best_, (alternates ? layout.device_slots - 2 : 1) * layout.parcel_rows);
      const RowPlan plan = priced(layout);
      if (fits(plan) && plan.bytes.device - least.bytes.device <= (budget_.device - least.bytes.device) / 2)
        return plan;
    }
    return least;
  }

  [[nodiscard]] RowPlan fill(RowPlan plan) const {
    if (!request_.iterates) return plan;
    const int64_t parcel = plan.layout.parcel_rows;
    const auto track = [](Layout& layout, int64_t rows) { layout.tracked_rows = std::max(rows, layout.kept_rows); };
    plan = grow(plan, request_.rows, parcel,
                [](Layout& layout, int64_t rows) { layout.kept_rows = layout.tracked_rows = rows; });
    if (plan.layout.kept_rows == 0 && plan.layout.block_rows > parcel) {
      plan.layout.block_rows = parcel;
      plan = priced(plan.layout);
    }
    plan = add_copies(grow(plan, request_.rows, parcel, track));
    // Pinning is slow, so rows that are in memory anyway are not held twice.
    if (request_.values != Supply::source || request_.on_cpu) return plan;
    return grow(plan, request_.rows - plan.layout.kept_rows, parcel,
                [](Layout& layout, int64_t rows) { layout.cached_rows = rows; });
  }

  const PlanRequest& request_;
  Bytes budget_;
  int64_t rows_;
  int64_t forced_;
  int64_t best_;
  int64_t fewest_;
};

}  // namespace

RowArrays::RowArrays(const PlanRequest& request, const Layout& layout, const Demand& demand) {
  const int64_t rows = request.rows;
  const int64_t loose_block = std::min(layout.block_rows, layout.parcel_rows);
  // Each block's part starts on an aligned address.
  const auto by_block = [&](int64_t count, int64_t per_row) -> int64_t {
    if (count == 0 || per_row == 0) return 0;
    const int64_t kept = std::min(count, layout.kept_rows);
    const int64_t blocks = ceil_div(kept, layout.block_rows) +
                           ceil_div(count - kept, layout.parcel_rows) * ceil_div(layout.parcel_rows, loose_block);
    return bytes_for(count * per_row + blocks * static_cast<int64_t>(Arena::kAlignment));
  };
  const int64_t weight_bytes = request.weights != Supply::none ? kDouble : 0;
  const int64_t divisor_bytes = request.divisors ? kDouble : 0;
  const int64_t label_bytes = request.labels ? sizeof(int32_t) : 0;
  kept_values = travels(request.values) ? bytes_for(layout.kept_rows * request.row_bytes) : 0;
  kept_weights = bytes_for(layout.kept_rows * weight_bytes);
  kept_divisors = bytes_for(layout.kept_rows * divisor_bytes);
  labels = bytes_for(layout.tracked_rows * label_bytes);
  states = by_block(layout.tracked_rows, demand.state_per_row);
  copies = by_block(layout.copied_rows, demand.copy_per_row);

  const int64_t unkept = layout.kept_rows < rows ? loose_block : 0;
  const int64_t untracked = layout.tracked_rows < rows ? loose_block : 0;
  shared_weights = travels(request.weights) ? 0 : bytes_for(unkept * weight_bytes);
  shared_divisors = bytes_for(unkept * divisor_bytes);
  shared_labels = bytes_for(untracked * label_bytes);
  shared_state = bytes_for(untracked * demand.state_per_row);
  shared_copy = layout.copied_rows < rows ? bytes_for(layout.block_rows * demand.copy_per_row) : 0;

  const int64_t values = bytes_for(layout.parcel_rows * request.row_bytes);
  parcel_weights = travels(request.weights) ? bytes_for(layout.parcel_rows * kDouble) : 0;
  device_parcel = parcel_weights + (travels(request.values) ? values : 0);
  host_parcel = parcel_weights + (is_staged(request.values) ? values : 0);
  const int64_t loose_parcels = ceil_div(rows - layout.kept_rows, layout.parcel_rows);
  const int64_t staged_parcels = request.on_cpu ? loose_parcels : ceil_div(rows, layout.parcel_rows);
  device_slots = request.on_cpu ? 0 : std::min<int64_t>(layout.device_slots, loose_parcels);
  host_slots = std::min<int64_t>(layout.host_slots, staged_parcels);
}

std::optional<RowPlan> plan_memory(const PlanRequest& request, const Bytes& budget) {
  return Planner(request, budget).plan();
}

RowPlan without_cache(const PlanRequest& request, const RowPlan& plan) {
  Layout layout = plan.layout;
  layout.cached_rows = 0;
  return price(request, layout, plan.demand);
}

Bytes least_memory(const PlanRequest& request) { return Planner(request, {}).smallest().bytes; }

}  // namespace flashkmeans::engine
