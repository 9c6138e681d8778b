#include "quantize/row_passes.hpp"

#include <algorithm>

#include "engine/call/pipeline.hpp"
#include "engine/stages/survey.hpp"

namespace flashkmeans::quantize {
namespace {

/// A block's arrays should stay in the CPU's caches, and be quick to allocate on a GPU. Neither should take a second.
int64_t best_block_rows(const Call& call, const PassNeeds& needs) {
  constexpr int32_t kFewest = 64;
  constexpr int32_t kProbe = 1 << 12;
  const int64_t threads = call.exec.threads.size();
  const int64_t bytes = call.on_cpu() ? threads << 22 : int64_t{1} << 29;
  const double work = call.on_cpu() ? 0x1p32 * static_cast<double>(threads) : 0x1p42;
  const int64_t row_bytes = (needs.workspace(2 * kProbe).device - needs.workspace(kProbe).device) / kProbe;
  return std::max<int64_t>(
      kFewest, std::min(bytes / std::max<int64_t>(row_bytes, 64), static_cast<int64_t>(work / needs.work_per_row)));
}

engine::PlanRequest request_for(const Call& call, const Shard& shard, const PassNeeds& needs, const Bytes& held) {
  engine::Device& device = call.exec.device;
  return {.rows = shard.rows.rows(),
          .row_bytes = shard.rows.row_bytes(),
          .values = engine::supply_of(device, shard.rows, true),
          .weights = shard.weighted ? engine::supply_of(device, shard.weights, false) : engine::Supply::none,
          .on_cpu = call.on_cpu(),
          .iterates = needs.repeats,
          .labels = needs.labels,
          .preferred_rows = shard.rows.preferred_rows(),
          .read_overhead_bytes = std::max(shard.rows.read_overhead_bytes(), shard.weights.read_overhead_bytes()),
          .best_block_rows = best_block_rows(call, needs),
          .clusters = static_cast<int32_t>(std::clamp(needs.work_per_row / shard.dims(), 1.0, 1e9)),
          .dims = shard.dims(),
          .threads = call.exec.threads.size(),
          .tuning = call.hardware.resources.tuning,
          .demand = [workspace = needs.workspace, held](const engine::Layout& layout) {
            return engine::Demand{held + workspace(static_cast<int32_t>(layout.block_rows))};
          }};
}

}  // namespace

RowPasses::RowPasses(Call& call, const Shard& shard, const PassNeeds& needs, const Bytes& held)
    : request_(request_for(call, shard, needs, held)) {
  engine::Budgets& budgets = *call.hardware.state.budgets;
  budgets.begin_call(call.sharers, 0);
  const std::optional<engine::RowPlan> plan = budgets.try_plan(request_);
  if (!plan) budgets.refuse(engine::least_memory(request_));
  budgets.adopt(*plan);
  store_.emplace(call.exec, call.hardware.state.readers, shard, request_, *plan, nullptr, call.monitor.progress);
}

Bytes RowPasses::least_memory(const Call& call, const Shard& shard, const PassNeeds& needs, const Bytes& held) {
  return engine::least_memory(request_for(call, shard, needs, held));
}

void refuse_bad_row(Call& call, const Shard& shard, const Inspection& found) {
  if (found.bad_row == 0) return;
  const int64_t row = static_cast<int64_t>(~found.bad_row) - shard.first_row;
  if (row < 0 || row >= shard.rows.rows()) call.comm.meet();
  const std::string name = shard.rows.describe(row);
  if (const std::string fault = engine::describe_fault(shard.rows.fetch(call.exec, row)); !fault.empty())
    throw Error(ErrorCode::invalid_data, name + ", " + fault);
  const double weight = shard.weighted ? shard.weights.fetch(call.exec, row)[0] : 1;
  throw Error(ErrorCode::invalid_data, is_valid_weight(weight)
                                           ? name + " changed while it was being read"
                                           : "the weight of " + name + " is " + engine::describe_fault(weight));
}

}  // namespace flashkmeans::quantize
