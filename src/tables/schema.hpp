// From Arrow's types to columns of numbers.
#pragma once

#include <arrow/type.h>
#include <arrow/util/decimal.h>

#include <map>

#include "tables/library.hpp"

namespace flashkmeans::tables {

/// Where a column lies in the schema.
struct Place {
  std::vector<int> path;  ///< The field, then the members of structs.
  int leaf = 0;           ///< As Parquet counts its columns.
  std::shared_ptr<arrow::DataType> type;
  std::shared_ptr<arrow::DataType> item;  ///< What is left of `type` without its lists.
};

/// Sets the table's columns and metadata, and returns a place for each column.
std::vector<Place> describe_schema(const arrow::Schema& schema, Table& table);

/// Of an extension type, such as a tensor. Any other type is its own.
std::shared_ptr<arrow::DataType> storage_of(const std::shared_ptr<arrow::DataType>& type);

/// The size of the scalar as which such a number is read.
int64_t bytes_as_read(const arrow::DataType& item);

/// The nearest double, as the same digits in a text file give. Arrow's own conversion may be one place off.
double nearest_double(const arrow::Decimal128& digits, int32_t scale);

/// Finds the length of a column's vectors, whatever odd rows come first.
class LengthPoll {
 public:
  void add(int64_t length);
  [[nodiscard]] bool is_complete() const { return voters_ >= kVoters; }
  /// The commonest length, and of equals the longest. 0 if there was none.
  [[nodiscard]] int64_t winner() const;

 private:
  static constexpr int64_t kVoters = 64;
  std::map<int64_t, int64_t> votes_;
  int64_t voters_ = 0;
};

}  // namespace flashkmeans::tables
