// What names the rows of a file: a column of a table, the words of word vectors, the barcodes of cells.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

namespace flashkmeans::io {

enum class IdKind { integer, text, other };

struct IdType {
  IdKind kind = IdKind::text;
  std::string arrow_name;  ///< Empty unless the ids come from an Arrow or Parquet column.
  bool operator==(const IdType&) const = default;
};

/// One id for each row. They are read only for exports and reports, by one thread at a time.
class Ids {
 public:
  Ids(std::string column_name, IdType stored_type) : name(std::move(column_name)), type(std::move(stored_type)) {}
  Ids(const Ids&) = delete;
  Ids& operator=(const Ids&) = delete;
  virtual ~Ids() = default;

  /// As text; a null is empty. Ascending calls are the quickest.
  virtual void read(int64_t first, std::span<std::string> out) const = 0;

  std::string name;
  IdType type;
};

struct IdRange {
  const Ids* ids = nullptr;
  int64_t first = 0;
  int64_t count = 0;
};

}  // namespace flashkmeans::io
