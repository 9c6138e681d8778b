#pragma once

#include "quantize/encoding/device_codebooks.hpp"

namespace flashkmeans::quantize {

/// A row needs one product with each codeword, and a candidate only sums from a table of products between codewords.
class BeamSearch {
 public:
  BeamSearch(Carver& carver, const Model& model, int32_t block_rows);

  /// Needed first, and whenever the codebooks have changed.
  void load(const Call& call, const Model& model, const HostFrame& frame) const;
  void search(const Call& call, const Model& model, const Frame& frame, const RowBlock& rows,
              const Labels& labels) const;

 private:
  [[nodiscard]] int32_t width(int32_t level) const { return starts_[level + 1] - starts_[level]; }

  std::vector<int32_t> starts_;
  std::vector<float*> pairs_;  ///< For each level.
  int32_t* device_starts_;
  float* columns_;  ///< dims + 1 rows with a value for each codeword: its coordinates, then where its score starts.
  float* rows_;
  float* own_;
  Beams beams_[2];
};

}  // namespace flashkmeans::quantize
