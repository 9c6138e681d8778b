#pragma once

#include <arrow/array.h>

#include <span>

namespace flashkmeans::tables {

/// The rows of an Arrow array of numbers, or of lists of them. It looks only at the rows that are asked for, and checks
/// their offsets.
class ArrayRows {
 public:
  /// `members` leads from `field` down through structs.
  ArrayRows(const std::shared_ptr<arrow::Array>& field, std::span<const int> members);

  /// Where some rows' numbers lie.
  struct Span {
    int64_t begin = 0;
    int64_t end = 0;
    bool has_null = false;  ///< At any depth.
    [[nodiscard]] int64_t size() const { return end - begin; }
  };
  [[nodiscard]] Span locate(int64_t first, int64_t count) const;
  /// As in `Flaw`.
  [[nodiscard]] int64_t length(int64_t row) const;
  /// A boolean becomes a byte, and a decimal a double.
  void copy(const Span& span, std::byte* out) const;

  [[nodiscard]] bool is_list() const { return !lists_.empty(); }
  [[nodiscard]] int64_t value_bytes() const { return value_bytes_; }
  /// Whether the numbers were unpacked, rather than left in the file.
  [[nodiscard]] bool is_unpacked() const;

 private:
  arrow::ArrayVector structs_;  ///< The outermost first, as for the lists.
  arrow::ArrayVector lists_;
  std::shared_ptr<arrow::Array> numbers_;
  int64_t value_bytes_ = 0;
};

}  // namespace flashkmeans::tables
