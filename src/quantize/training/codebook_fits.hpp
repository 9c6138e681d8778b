// Makes codebooks by k-means, one call of the engine for each.
#pragma once

#include "quantize/training/training_rows.hpp"

namespace flashkmeans::quantize {

struct CodebookFits {
  Options options = {};  ///< Of each fit, but for `clusters` and `weights`.
  std::optional<MiniBatch> minibatch = {};
  double balance = 0;
  /// Each starts from the codebook that the model has.
  bool warm = false;
  /// What the budget must leave to a fit, whatever is stored beside it.
  int64_t reserved_bytes = 0;
  std::function<void(int32_t book)> before = [](int32_t) {};
  std::function<void(int32_t book)> after = [](int32_t) {};
};

/// Fits the codebooks from `first` on. `options.resume` is for the first of them.
void fit_codebooks(Call& call, Model& model, const Sample& rows, int32_t first, const CodebookFits& fits);

/// Each codebook's codes for the rows, in host memory, under the model's balance. Empty if it cannot bind.
std::vector<std::vector<int32_t>> balanced_codes(Call& call, const Model& model, const Shard& shard);

/// The smallest budgets that would do. The fits of rows that are on a GPU speak for themselves.
Bytes least_memory_to_fit(const Call& call, const Model& model, const Shard& shard, const CodebookFits& fits);

}  // namespace flashkmeans::quantize
