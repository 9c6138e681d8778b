#pragma once

#include "engine/rows/gather.hpp"

namespace flashkmeans::engine {

/// A shard's part of the seeded sample that `Options::sample` asks for. Rows are fetched only when they are read.
class SampledRows : public RowSource {
 public:
  /// `input` is the shard's rows or its weights.
  SampledRows(const Shard& shard, const RowInput& input, const Options& options);

  /// The place of this part in the whole sample.
  [[nodiscard]] int64_t first() const { return begin_; }
  /// What `collect` takes.
  [[nodiscard]] Bytes workspace() const { return workspace_bytes<Arrays>(*this); }
  /// Rows on a device cannot be read piecemeal, so this copies them out. It does nothing to other rows.
  void collect(const Executor& exec);

  [[nodiscard]] int64_t rows() const override { return end_ - begin_; }
  [[nodiscard]] int64_t dims() const override { return input_.dims(); }
  [[nodiscard]] DType type() const override { return input_.type(); }
  void read(int64_t first, int64_t count, void* out) const override;
  [[nodiscard]] int64_t read_overhead_bytes() const override;
  [[nodiscard]] std::optional<MatrixView> view() const override;
  [[nodiscard]] std::string describe_row(int64_t row) const override { return input_.describe(input_row(row)); }

 private:
  struct Arrays {
    Arrays(Carver& carver, const SampledRows& sample);
    std::byte* values = nullptr;
    int32_t* picks = nullptr;
  };

  [[nodiscard]] int64_t input_row(int64_t row) const;
  [[nodiscard]] int64_t first_at_or_after(int64_t global_row) const;

  const Shard& shard_;
  const RowInput& input_;
  int64_t size_;  ///< Of the whole sample.
  RandomStream random_;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  int64_t span_rows_;
  std::optional<Workspace<Arrays>> collected_;
};

}  // namespace flashkmeans::engine
