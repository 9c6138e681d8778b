// From the levels and values that Arrow decodes to rows. No Arrow array is built, which would take longer than the
// rest.
#pragma once

#include <arrow/type.h>
#include <parquet/column_reader.h>

#include <array>

#include "tables/parquet_pages.hpp"

namespace flashkmeans::tables {

/// Moves forward through the rows of a column chunk.
class RowWalker {
 public:
  /// `column` and `item`, the type of one number, must outlive the walk. Passes over the end of a row that began in an
  /// earlier page.
  void start(const parquet::ColumnDescriptor& column, const arrow::DataType& item,
             std::unique_ptr<parquet::PageReader> pages);

  struct Row {
    int64_t levels = 0;  ///< 0 after the last row.
    int64_t values = 0;  ///< The levels that are not null.
  };
  /// Copies the row to `out`, unless that is null or the row has more than `room` values.
  Row next(std::byte* out, int64_t room);
  /// The quick way for a column that is no list. Copies up to `rows` values, or none if there is a null nearby.
  int64_t next_values(std::byte* out, int64_t rows);

  /// The bytes of a value that it writes. A decimal becomes a double.
  [[nodiscard]] int64_t value_bytes() const { return value_bytes_; }

 private:
  /// What is decoded at once stays in the cache.
  static constexpr int64_t kBatchLevels = 8192;

  bool refill();
  template <class Physical>
  std::span<typename Physical::c_type> decode();
  template <class Stored, class Convert>
  void convert_in_place(std::span<Stored> values, Convert convert);
  template <class Integer>
  void narrow(std::span<Integer> values);
  template <class Bytes, class Size>
  void unpack(std::span<Bytes> values, Size size_of);
  [[nodiscard]] int64_t row_end(int64_t likely_levels) const;
  Row take_until(int64_t end, std::byte* out);

  const parquet::ColumnDescriptor* column_ = nullptr;
  const arrow::DataType* item_ = nullptr;
  std::shared_ptr<parquet::ColumnReader> reader_;
  int64_t value_bytes_ = 0;

  std::array<int16_t, kBatchLevels> definitions_{};
  std::array<int16_t, kBatchLevels> repetitions_{};
  alignas(parquet::ByteArray) std::array<std::byte, kBatchLevels * sizeof(parquet::ByteArray)> values_{};
  int64_t levels_ = 0;  ///< In the batch.
  bool has_nulls_ = false;
  int64_t level_at_ = 0;
  int64_t value_at_ = 0;
};

}  // namespace flashkmeans::tables
