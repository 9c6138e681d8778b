// Passes over one rank's rows, within the budgets. The engine's plan decides where the rows live.
#pragma once

#include <optional>

#include "quantize/call.hpp"

namespace flashkmeans::quantize {

struct PassNeeds {
  std::function<Bytes(int32_t block_rows)> workspace;
  double work_per_row = 1;  ///< In multiply-adds.
  bool repeats = false;
  bool labels = true;  ///< Whether each block has room for a label a row.
};

class RowPasses {
 public:
  /// `held` is taken already, and counts against the budgets.
  RowPasses(Call& call, const Shard& shard, const PassNeeds& needs, const Bytes& held);
  RowPasses(const RowPasses&) = delete;
  RowPasses& operator=(const RowPasses&) = delete;

  /// The smallest budgets that would do.
  static Bytes least_memory(const Call& call, const Shard& shard, const PassNeeds& needs, const Bytes& held);

  [[nodiscard]] int32_t block_rows() const { return static_cast<int32_t>(store_->layout().block_rows); }
  void sweep(const engine::BlockVisitor& visit, bool last = true) { store_->sweep(visit, {.last = last}); }

 private:
  engine::PlanRequest request_;
  std::optional<engine::RowStore> store_;
};

/// Throws for the first invalid row or weight that `found` names, on the rank that has it.
void refuse_bad_row(Call& call, const Shard& shard, const Inspection& found);

}  // namespace flashkmeans::quantize
