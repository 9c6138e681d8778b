// What the readers and exports need from Apache Arrow. The module that provides it is loaded with the first table, so
// that everything else starts quickly, and runs where there is no Arrow.
//
// Failures are any `std::exception`, whose text does not name the file.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "flashkmeans/export.h"
#include "io/element.hpp"
#include "io/ids.hpp"

namespace flashkmeans::tables {

/// A struct counts as one column for each member, named STRUCT.MEMBER.
struct Column {
  std::string name;
  std::string type;                  ///< As Arrow prints it.
  std::optional<io::Scalar> scalar;  ///< How its numbers are read; none if it holds something else.
  bool is_list = false;              ///< Lists of lists are flattened.
  int64_t fixed_length = 0;          ///< The numbers in a row, if the type says so.
  bool can_be_id = false;
};

/// A row that is not a vector of the column's length.
struct Flaw {
  int64_t row = 0;
  int64_t length = 0;  ///< 0 for a null, or an empty list. If it is the column's, the list holds a null.
};

/// The numbers in some columns of a file. It holds no descriptor, and little memory.
class Values {
 public:
  virtual ~Values() = default;
  /// Writes rows of the `nth` chosen column, densely. A flawed row is added to `flaws`, in order, and its place in
  /// `out` holds anything. Several threads call it at once.
  virtual void read(size_t nth, int64_t first, int64_t count, void* out, std::vector<Flaw>& flaws) const = 0;

  int64_t length = 1;          ///< Of most of the first rows; 0 if every row is null or empty.
  int64_t piece_rows = 1;      ///< Any row of a piece, a page or a compressed batch, costs as much as all of them.
  int64_t group_rows = 1;      ///< Pieces start anew at multiples of this.
  int64_t overhead_bytes = 0;  ///< Of one read.
  std::string layout;
};

class Table {
 public:
  virtual ~Table() = default;
  /// For one list column, or any number columns, of a table that has rows. `expect_flaws` makes rows that follow a
  /// flawed one safe to use, which may take one more pass.
  [[nodiscard]] virtual std::unique_ptr<Values> values(std::span<const size_t> chosen, bool expect_flaws) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const io::Ids> ids(size_t column) const = 0;

  int64_t rows = 0;
  std::vector<Column> columns;
  std::string pandas_metadata;  ///< JSON, or empty.
};

/// The first column of a table of clusters.
struct IdColumn {
  std::string name;
  io::IdType type;
  const io::Ids* example = nullptr;  ///< Ids of that type. Null if the column holds row numbers.
};

struct ClusterRows {
  int64_t first = 0;
  std::span<const io::IdRange> ids;
  std::span<const int32_t> clusters;
  std::span<const double> distances;
  std::span<const int32_t> nearest;  ///< The same number for each row, or none.
  std::span<const double> nearest_distances;
};

class TableWriter {
 public:
  virtual ~TableWriter() = default;
  virtual void write(const ClusterRows& rows) = 0;
  virtual void finish() = 0;
};

using ByteSink = std::function<void(std::string_view)>;

enum class Container { parquet, arrow_file, arrow_stream };

class Library {
 public:
  virtual ~Library() = default;
  /// The file is opened again for each use, so `path` should be absolute.
  [[nodiscard]] virtual std::unique_ptr<Table> open(const std::string& path, Container container) const = 0;
  [[nodiscard]] virtual std::unique_ptr<TableWriter> parquet_writer(const IdColumn& id, int64_t nearest,
                                                                    ByteSink sink) const = 0;
};

}  // namespace flashkmeans::tables

/// The number in the name changes whenever this header does.
extern "C" FLASHKMEANS_API const flashkmeans::tables::Library* flashkmeans_arrow_library_2();
