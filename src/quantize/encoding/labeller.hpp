#pragma once

#include "quantize/call.hpp"

namespace flashkmeans::quantize {

/// Exact labels from the back end's k-means operations. It only enqueues, so codebooks can take turns on one block.
class Labeller {
 public:
  struct Use {
    DType type;
    int32_t width;
    int32_t clusters;
    int32_t slices = 1;  ///< Adjacent columns, each with a codebook of its own.
  };

  /// Has room for any of the uses.
  Labeller(Carver& carver, const Call& call, int32_t block_rows, const std::vector<Use>& uses);

  /// `labels` is slices x rows.
  void label(const Call& call, const RowBlock& rows, const Use& use, const double* centroids, int32_t* labels) const;

 private:
  [[nodiscard]] engine::Shape shape_of(const Call& call, const Use& use, bool aligned) const;

  int32_t block_rows_;
  double* origins_ = nullptr;
  void* workspace_ = nullptr;
  void* state_ = nullptr;
  void* copy_ = nullptr;
};

}  // namespace flashkmeans::quantize
