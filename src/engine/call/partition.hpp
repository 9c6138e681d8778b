#pragma once

#include "engine/call/arguments.hpp"
#include "engine/memory/budgets.hpp"

namespace flashkmeans::engine {

struct Range {
  int64_t first = 0;
  int64_t end = 0;
};

/// Cuts one member's tasks out of a call.
class Partition {
 public:
  static constexpr int64_t kSharedBytes = 1 << 17;  ///< What `share_outputs` takes.

  /// With `meets`, it checks that the members were given the same call. Without, it makes no collective call.
  Partition(const Call& call, Collectives& comm, const Device& device, bool meets);

  /// Whether members take whole problems, rather than a share of each.
  [[nodiscard]] bool splits_problems() const { return call_.rows.problems() > 1 && comm_.ranks() == 1; }
  [[nodiscard]] Range own_problems() const;
  [[nodiscard]] int64_t longest_problem() const { return longest_problem_; }
  [[nodiscard]] int64_t rows_of(Range problems) const;
  [[nodiscard]] Sharers sharers() const { return sharers_; }
  [[nodiscard]] bool groups_on_device() const { return groups_on_device_; }

  Task share_of(int64_t problem);
  Task whole(Range problems);
  /// Gives every rank the other ranks' labels and distances, if each was given all rows.
  void share_outputs(const Executor& exec, int64_t problem, const Task& task);

 private:
  void introduce(const Device& device);
  void check_enough_rows(int64_t problem, int64_t rows) const;
  Task task_for(Range problems, Range rows);
  template <class T>
  void complete(const Executor& exec, T* all, const Task& task, int64_t width);

  const Call& call_;
  Collectives& comm_;
  Collectives solo_;
  bool meets_;
  bool rows_are_local_;
  std::optional<DType> weight_type_;
  Sharers sharers_;
  int64_t longest_problem_ = 0;
  bool groups_on_device_ = false;
};

}  // namespace flashkmeans::engine
