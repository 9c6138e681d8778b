// What each codebook is fitted on: a slice of the transformed rows, or what the earlier codebooks leave of them.
#pragma once

#include <memory>

#include "quantize/row_passes.hpp"

namespace flashkmeans::quantize {

class CodebookRows {
 public:
  virtual ~CodebookRows() = default;

  /// Valid until the next call.
  virtual Rows rows_for(int32_t book) = 0;
  /// For a residual quantizer: where the fit of the next codebook is to leave its labels.
  virtual Outputs next_labels() = 0;
  /// Once the model has that codebook.
  virtual void subtract(int32_t book) = 0;

  Bytes held;  ///< What counts against the budgets.
};

/// The rows for the codebooks from `first` on. They are stored on the device if they are there already or take at most
/// `room`. Otherwise they are computed on the host as they are read, and only labels are kept.
std::unique_ptr<CodebookRows> codebook_rows(Call& call, const Model& model, const Shard& shard, int32_t first,
                                            int64_t room, const Bytes& held);

/// The most that a fit has to take. Its rows must not be read.
std::unique_ptr<RowSource> outline_of_codebook_rows(const Model& model, const Shard& shard);
Bytes least_memory_for_codebook_rows(const Call& call, const Model& model, const Shard& shard);

}  // namespace flashkmeans::quantize
