// Divides --host-memory between the program and the library.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/errors.hpp"
#include "flashkmeans/rows.hpp"

namespace flashkmeans::cli {

/// Without a stated budget it holds nothing back: the library looks at what is free once the program has its share.
class HostBudget {
 public:
  HostBudget() = default;
  /// One slice goes to the readers, for parsed text and unpacked arrays.
  HostBudget(int64_t stated, const RowSource& rows) : stated_(stated), reads_bands_(rows.preferred_rows() > 1) {}

  /// Sets memory aside, before it is allocated. A refusal names `what` if it is much.
  void charge(std::string what, int64_t bytes);
  /// Sets a small part of the budget aside, for a buffer that may have any size, and returns that size.
  int64_t take_slice();

  /// Whether the program's share alone is too much. The library then gets one byte, so that it says what it needs.
  [[nodiscard]] bool overdrawn() const { return stated_ > 0 && held() >= stated_; }
  /// For `Resources::host_memory`.
  [[nodiscard]] int64_t for_library() const;

  /// Calls the library. If that refuses its share, the error names a budget that covers the program's too.
  template <class Call>
  decltype(auto) spend(const Call& call) const {
    try {
      return call();
    } catch (const engine::BudgetError& refusal) {
      if (refusal.host.needed == 0 || stated_ == 0) throw;
      refuse_whole(refusal);
    }
  }

 private:
  struct Charge {
    std::string what;
    int64_t bytes = 0;
  };

  [[nodiscard]] int64_t charged() const;
  [[nodiscard]] int64_t held() const;
  [[noreturn]] void refuse_whole(const engine::BudgetError& refusal) const;

  int64_t stated_ = 0;
  bool reads_bands_ = false;
  int slices_ = 1;
  std::vector<Charge> charges_;
};

}  // namespace flashkmeans::cli
