// The record batches of an Arrow file or stream, in any order.
#pragma once

#include <arrow/array.h>
#include <arrow/type.h>

#include <functional>

#include "tables/library.hpp"

namespace flashkmeans::tables {

/// Arrays lie in a mapping of the file unless they are compressed. Only the pages that are touched take memory, and
/// only while the array lives.
class IpcBatches {
 public:
  IpcBatches(std::string path, Container container);

  /// Finds the batches. `field` is read to learn their heights, so it should be a small one and no dictionary.
  void list(int field);
  [[nodiscard]] std::shared_ptr<arrow::Schema> schema() const;

  [[nodiscard]] int64_t rows() const { return starts_.back(); }
  [[nodiscard]] size_t count() const { return starts_.size() - 1; }
  [[nodiscard]] size_t batch_of(int64_t row) const;
  /// The batch after the last starts at `rows()`.
  [[nodiscard]] int64_t start(size_t batch) const { return starts_[batch]; }

  /// Not for the dictionaries of a stream, which depend on what came before.
  [[nodiscard]] std::shared_ptr<arrow::Array> load(size_t batch, int field) const;
  [[nodiscard]] bool can_load(const arrow::DataType& type) const;
  /// Gives the field of one batch after another of a stream, and then null.
  [[nodiscard]] std::function<std::shared_ptr<arrow::Array>()> replay(int field) const;

 private:
  std::string path_;
  Container container_;
  std::vector<int64_t> starts_ = {0};
  std::vector<int64_t> offsets_;  ///< Of a stream's batches. A file lists its own.
};

}  // namespace flashkmeans::tables
