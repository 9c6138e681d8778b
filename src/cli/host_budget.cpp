#include "cli/host_budget.hpp"

#include <algorithm>

#include "base/portable.hpp"
#include "cli/values.hpp"
#include "io/options.hpp"

namespace flashkmeans::cli {

void HostBudget::charge(std::string what, int64_t bytes) { charges_.push_back({std::move(what), bytes}); }

int64_t HostBudget::take_slice() {
  ++slices_;
  return io::budget_slice(stated_);
}

int64_t HostBudget::charged() const {
  int64_t bytes = 0;
  for (const Charge& charge : charges_) bytes += charge.bytes;
  return bytes;
}

int64_t HostBudget::held() const { return charged() + slices_ * io::budget_slice(stated_); }

int64_t HostBudget::for_library() const { return stated_ == 0 ? 0 : std::max<int64_t>(stated_ - held(), 1); }

void HostBudget::refuse_whole(const engine::BudgetError& refusal) const {
  const int64_t fixed = refusal.host.needed + charged();
  // The slices grow with the budget, and so do the three bands of a 32nd each that compressed shards may share.
  int64_t need = 0;
  for (int64_t next = fixed; next > need;) {
    need = next;
    next = fixed + slices_ * (io::budget_slice(need) + 1) + (reads_bands_ ? 3 * ceil_div(need, int64_t{32}) : 0);
  }
  std::string details;
  for (const auto& [what, bytes] : charges_) {
    if (bytes > need / 8) details += concat("; ", size_text(bytes), " of it for ", what);
  }
  throw engine::BudgetError(refusal.device, {stated_, need}, details);
}

}  // namespace flashkmeans::cli
