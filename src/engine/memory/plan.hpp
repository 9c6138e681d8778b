// Where the rows live. A parcel is the rows that are read and uploaded together; a block is those computed together.
#pragma once

#include <functional>
#include <optional>

#include "engine/memory/pool.hpp"
#include "flashkmeans/resources.hpp"

namespace flashkmeans::engine {

/// How values or weights reach the back end.
enum class Supply {
  none,
  at_hand,   ///< It reads them where they are.
  pinned,    ///< They are uploaded from where they are.
  pageable,  ///< They are copied to pinned memory first.
  source,
};

constexpr bool travels(Supply supply) { return supply >= Supply::pinned; }
constexpr bool is_staged(Supply supply) { return supply >= Supply::pageable; }

/// What the back end and the stages of a run need, beyond the rows' own memory.
struct Demand {
  Bytes fixed;
  int64_t state_per_row = 0;
  int64_t copy_per_row = 0;
};

struct Layout;

struct PlanRequest {
  int64_t rows = 0;
  int64_t row_bytes = 0;
  Supply values = Supply::source;
  Supply weights = Supply::none;
  bool on_cpu = false;     ///< The host's budget covers everything.
  bool iterates = true;    ///< False if there is only one pass.
  bool one_block = false;  ///< A batch.
  bool divisors = false;
  bool labels = true;

  int64_t preferred_rows = 1;
  int64_t read_overhead_bytes = 0;
  int64_t window_bytes = 0;  ///< What mini-batch training could use to read ahead, unless all rows are kept.
  int64_t best_block_rows = 1;
  int32_t clusters = 1;
  int32_t dims = 1;
  int threads = 1;
  Tuning tuning;
  /// Of the tiers, it may only ask whether all rows are kept.
  std::function<Demand(const Layout&)> demand;

  [[nodiscard]] bool has_parcels() const { return travels(values) || travels(weights); }
  [[nodiscard]] double multiply_adds() const { return static_cast<double>(rows) * clusters * dims; }
  /// A rough time for a pass on a GPU. It only decides how work is queued.
  [[nodiscard]] double expected_seconds() const {
    const auto count = static_cast<double>(rows);
    return 20e-6 + count * clusters * greater(dims, 16) / 2e14 + count * static_cast<double>(row_bytes) / 2e12;
  }
};

/// Each tier is a run of leading rows: the kept, then the cached, then those that are read in every pass.
struct Layout {
  int64_t block_rows = 1;
  int64_t parcel_rows = 1;
  int64_t read_rows = 1;    ///< Of one task for a reader.
  int64_t return_rows = 1;  ///< Per-row results come back in pieces of this size.
  int64_t kept_rows = 0;    ///< Their values, weights and divisors stay on the device.
  int64_t cached_rows = 0;
  int64_t tracked_rows = 0;  ///< Their labels and state stay on the device. At least the kept rows.
  int64_t copied_rows = 0;   ///< They have a filter copy of their own. At most the kept rows.
  int device_slots = 0;
  int host_slots = 0;
  int readers = 0;
  int64_t window_bytes = 0;

  bool operator==(const Layout&) const = default;
};

struct RowPlan {
  Layout layout;
  Demand demand;
  Bytes bytes;
  int64_t unpooled_bytes = 0;  ///< At most this much of the host's bytes is not taken from the pool.
};

/// The sizes of the arrays that hold rows. The plan adds them up, and the store allocates them.
struct RowArrays {
  RowArrays(const PlanRequest& request, const Layout& layout, const Demand& demand);

  int64_t kept_values, kept_weights, kept_divisors, labels, states, copies;
  /// For one block that has none of its own. There are two arrays of labels, so that one can be on its way out.
  int64_t shared_weights, shared_divisors, shared_labels, shared_state, shared_copy;
  /// A parcel's weights come first, then its values.
  int64_t parcel_weights, device_parcel, host_parcel;
  int64_t device_slots, host_slots;
};

/// A pure function. Empty if the budgets are too small.
std::optional<RowPlan> plan_memory(const PlanRequest& request, const Bytes& budget);
RowPlan without_cache(const PlanRequest& request, const RowPlan& plan);
/// The smallest budgets for which there is a plan.
Bytes least_memory(const PlanRequest& request);

}  // namespace flashkmeans::engine
