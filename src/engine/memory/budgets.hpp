#pragma once

#include <optional>

#include "engine/memory/plan.hpp"

namespace flashkmeans::engine {

/// How many members draw on the same memory as this one.
struct Sharers {
  int device = 1;
  int host = 1;
};

/// One device's budgets. Free memory is only looked up when a plan needs more than the last call had.
class Budgets {
 public:
  /// `in_process` share what the caller states.
  Budgets(Device& device, MemoryPool& memory, const Resources& resources, Sharers in_process);

  /// `in_call` share what is free. `taken_host` is part of this member's plan, but is no longer free.
  void begin_call(Sharers in_call, int64_t taken_host);
  void end_call(bool succeeded);

  std::optional<RowPlan> try_plan(const PlanRequest& request);
  /// After `try_plan` has failed, throws the error that says which budget is too small for `needed`, and what would do.
  [[noreturn]] void refuse(const Bytes& needed) const;
  /// Holds the pool to the budgets while this plan runs.
  void adopt(const RowPlan& plan);

 private:
  [[nodiscard]] Bytes measure() const;

  Device& device_;
  MemoryPool& memory_;
  bool own_allocator_;
  Bytes stated_;
  Sharers in_process_;
  Sharers in_call_;
  int64_t taken_host_ = 0;
  std::optional<Bytes> measured_;
  Bytes last_call_;
  Bytes this_call_;
};

}  // namespace flashkmeans::engine
