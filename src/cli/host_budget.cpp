#include "cli/host_budget.hpp"

#include <algorithm>

#include "base/portable.hpp"
#include "cli/values.hpp"
#include "io/options.hpp"

namespace flashkmeans::cli {
namespace {

/// Whole units, as the library writes them and --host-memory takes them.
std::string budget_text(int64_t bytes) {
  const int shift = bytes >= 8 << 20 ? 20 : 10;
  return concat(ceil_div(bytes, int64_t{1} << shift), shift == 20 ? " MiB" : " KiB");
}

}  // namespace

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

std::string HostBudget::with_whole_need(const std::string& refusal) const {
  constexpr std::string_view kBudget = "the host memory budget of ";
  constexpr std::string_view kNeed = "needs at least ";
  const size_t start = refusal.find(kBudget);
  const size_t need_at = refusal.find(kNeed, start);
  if (need_at == std::string::npos) return refusal;
  const std::vector<std::string> words = split(refusal.substr(need_at + kNeed.size()), ' ');
  const int64_t fixed = parse_size(words.at(0) + words.at(1).front()) + charged();

  // The slices grow with the budget, and so do the three bands of a 32nd each that compressed shards may share.
  int64_t need = 0;
  for (int64_t next = fixed; next > need;) {
    need = next;
    next = fixed + slices_ * (io::budget_slice(need) + 1) + (reads_bands_ ? 3 * ceil_div(need, int64_t{32}) : 0);
  }
  std::string message = concat(refusal.substr(0, start), kBudget, size_text(stated_), " is too small: this run ", kNeed,
                               budget_text(need));
  for (const auto& [what, bytes] : charges_) {
    if (bytes > need / 8) message += concat("; ", size_text(bytes), " of it for ", what);
  }
  return message;
}

}  // namespace flashkmeans::cli
