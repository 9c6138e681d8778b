#pragma once

#include <arrow/array.h>
#include <arrow/record_batch.h>

#include <functional>

#include "io/ids.hpp"
#include "io/scratch.hpp"
#include "tables/parts.hpp"

namespace flashkmeans::tables {

/// Ids in a column of a Parquet or Arrow file.
class ArrowIds final : public io::Ids {
 public:
  /// The ids of rows [first, end), in pieces. `next` returns null after the last.
  struct Scan {
    int64_t first = 0;
    int64_t end = 0;
    std::function<std::shared_ptr<arrow::Array>()> next;
  };
  /// Gives a scan that includes the row.
  using Start = std::function<Scan(int64_t row)>;

  ArrowIds(std::string column_name, std::shared_ptr<arrow::DataType> stored_type, Start start);

  void read(int64_t first, std::span<std::string> out) const override;
  [[nodiscard]] arrow::ArrayVector arrays(int64_t first, int64_t count) const;
  [[nodiscard]] const std::shared_ptr<arrow::DataType>& arrow_type() const { return arrow_type_; }

 private:
  /// Where the last read ended. All files share it, so that memory does not grow with their number.
  struct Bookmark {
    uint64_t owner = 0;
    Scan scan;
    std::shared_ptr<arrow::Array> piece;  ///< Starts at `scan.first`.
  };

  std::shared_ptr<arrow::DataType> arrow_type_;
  Start start_;
  uint64_t serial_ = new_serial();
  std::shared_ptr<io::Pool<Bookmark>> bookmarks_ = io::Pool<Bookmark>::shared();
};

}  // namespace flashkmeans::tables
