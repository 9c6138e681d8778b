#include "engine/memory/budgets.hpp"

#include <algorithm>

#include "engine/errors.hpp"
#include "engine/memory/host_memory.hpp"

namespace flashkmeans::engine {
namespace {

constexpr int64_t kTrivialHostBytes = 64 << 20;
constexpr int64_t kDriverBytes = 256 << 20;
constexpr int64_t kLeastAllocatorBytes = 1 << 30;

int64_t share_of(int64_t stated, int sharers) {
  return stated > 0 ? std::min(stated / sharers, kUnlimited) : kUnlimited;
}

std::string describe_size(int64_t bytes, bool round_upwards) {
  const int64_t unit = bytes >= 8 << 20 ? 1 << 20 : bytes >= 8192 ? 1024 : 1;
  const char* name = unit == 1 ? " bytes" : unit == 1024 ? " KiB" : " MiB";
  return std::to_string(round_upwards ? ceil_div(bytes, unit) : bytes / unit) + name;
}

std::string describe(const char* kind, Shortfall memory) {
  if (memory.needed == 0) return {};
  return std::string("the ") + kind + " memory budget of " + describe_size(memory.budget, false) +
         " is too small: this run needs at least " + describe_size(memory.needed, true);
}

}  // namespace

BudgetError::BudgetError(Shortfall on_device, Shortfall on_host, const std::string& details)
    : Error(ErrorCode::out_of_memory, describe("device", on_device) +
                                          (on_device.needed > 0 && on_host.needed > 0 ? "; " : "") +
                                          describe("host", on_host) + details),
      device(on_device),
      host(on_host) {}

Budgets::Budgets(Device& device, MemoryPool& memory, const Resources& resources, Sharers in_process)
    : device_(device),
      memory_(memory),
      own_allocator_(resources.allocator != nullptr),
      stated_{device.reaches(Location::host) ? kUnlimited : share_of(resources.device_memory, in_process.device),
              share_of(resources.host_memory, in_process.host)},
      in_process_(in_process) {}

void Budgets::begin_call(Sharers in_call, int64_t taken_host) {
  in_call_ = in_call;
  taken_host_ = taken_host;
  measured_.reset();
  this_call_ = {};
}

void Budgets::end_call(bool succeeded) { last_call_ = succeeded ? this_call_ : Bytes{}; }

Bytes Budgets::measure() const {
  Bytes budget = stated_;
  const bool on_cpu = device_.reaches(Location::host);
  // Threads' stacks and heaps take much address space and little memory.
  const int64_t free =
      std::min(available_host_memory() / in_call_.host, available_address_space() / 2 / in_process_.host);
  const int64_t held =
      memory_.held(Space::pinned) + (on_cpu || device_.shares_host_ram() ? memory_.held(Space::device) : 0);
  const int64_t ram = (free + held + taken_host_) / 4 * 3;
  if (device_.shares_host_ram()) {
    // Rows are worth more on the device than cached beside it.
    if (budget.device == kUnlimited)
      budget.device = std::max(ram / 8, ram - (stated_.host == kUnlimited ? ram / 4 : stated_.host));
    if (budget.host == kUnlimited) budget.host = std::max(ram / 8, ram - budget.device);
  }
  if (budget.host == kUnlimited) budget.host = ram;
  if (on_cpu || (own_allocator_ && stated_.device != kUnlimited)) return budget;
  const int64_t usable = device_.free_memory() / in_call_.device + memory_.held(Space::device);
  // The rest is for the driver: kernels, graphs and the rounding of allocations.
  int64_t most = usable - std::max(usable / 32, std::min(usable / 4, kDriverBytes));
  // The caller's allocator may hold memory that the device does not report as free.
  if (own_allocator_) most = std::max(most, kLeastAllocatorBytes);
  budget.device = std::min(budget.device, most);
  return budget;
}

std::optional<RowPlan> Budgets::try_plan(const PlanRequest& request) {
  if (!measured_) {
    auto plan = plan_memory(request, stated_);
    if (plan && plan->bytes.device <= last_call_.device &&
        (stated_.host != kUnlimited || plan->bytes.host <= std::max(last_call_.host, kTrivialHostBytes)))
      return plan;
    measured_ = measure();
  }
  return plan_memory(request, *measured_);
}

void Budgets::refuse(const Bytes& needed) const {
  const Bytes budget = measured_.value_or(stated_);
  const auto shortfall = [](int64_t have, int64_t need, int sharers) {
    return need <= have ? Shortfall{} : Shortfall{have * sharers, need * sharers};
  };
  throw BudgetError(shortfall(budget.device, needed.device, in_process_.device),
                    shortfall(budget.host, needed.host, in_process_.host));
}

void Budgets::adopt(const RowPlan& plan) {
  this_call_ = larger_of(this_call_, plan.bytes);
  const Bytes budget = measured_.value_or(stated_);
  // Part of the host's plan is ordinary memory, which the pool cannot see; idle buffers must leave room for it.
  const int64_t pooled_host = budget.host - plan.unpooled_bytes;
  memory_.set_limit(device_.reaches(Location::host) ? Bytes{pooled_host, 0} : Bytes{budget.device, pooled_host});
}

}  // namespace flashkmeans::engine
