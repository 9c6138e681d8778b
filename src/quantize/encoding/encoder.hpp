// Takes a block of rows to its codes: the coarse centroid, the rotation, then one of the searches.
#pragma once

#include <optional>

#include "quantize/encoding/beam_search.hpp"
#include "quantize/encoding/labeller.hpp"

namespace flashkmeans::quantize {

struct EncoderShape {
  const Call& call;
  const Model& model;
  DType type;
  int32_t block_rows;
  bool gives_residuals;
  bool in_turn = false;  ///< Greedily whatever the beam, and able to stop after any codebook.
};

/// Its calls only enqueue, and what they return lasts until the next block.
class Encoder {
 public:
  Encoder(Carver& carver, const EncoderShape& shape);
  /// Roughly, in multiply-adds.
  static double work_per_row(const Model& model);

  /// Needed first, and whenever the codebooks or the rotation have changed.
  void load();

  /// Does nothing without coarse centroids.
  void label_coarsely(const RowBlock& rows, int32_t* coarse_labels) const;
  /// What the codebooks cover.
  [[nodiscard]] RowBlock transform(const RowBlock& rows, int32_t* coarse_labels) const;
  [[nodiscard]] Labels encode(const RowBlock& covered) const;
  /// Whether `write_codes` takes the place of `encode`.
  [[nodiscard]] bool writes_codes() const { return writes_codes_; }
  /// Also inspects the covered rows, unless `found` is null.
  void write_codes(const RowBlock& covered, void* codes, Inspection* found) const;
  [[nodiscard]] Labels encode_in_turn(RowBlock covered, int32_t books) const;
  /// Takes a block's codes from those of all rows, in host memory.
  [[nodiscard]] Labels adopt(const std::vector<std::vector<int32_t>>& codes, int64_t first, int32_t rows) const;
  [[nodiscard]] RowBlock residuals(const RowBlock& covered, const Labels& labels) const;

  [[nodiscard]] const Codebooks& books() const { return device_.books; }

 private:
  [[nodiscard]] bool takes_turns() const { return !beam_ && fused_bytes_ == 0; }
  [[nodiscard]] bool fuses_slices() const { return fused_bytes_ > 0 && !model_.is_residual(); }
  [[nodiscard]] Labeller::Use coarse_use() const;
  [[nodiscard]] Labeller::Use use_of(int32_t book) const;
  [[nodiscard]] std::vector<Labeller::Use> uses() const;

  const Call& call_;
  const Model& model_;
  DType type_;
  int32_t block_rows_;
  DeviceCodebooks device_;
  std::optional<BeamSearch> beam_;
  size_t fused_bytes_;
  void* fused_scratch_;
  bool writes_codes_;
  Labeller labeller_;
  double* centre_;
  Frame frame_;
  double* transformed_;
  double* rest_;
  int32_t* labels_;
};

}  // namespace flashkmeans::quantize
