// What a reader of one file format provides, and the parts that all such readers share.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/element.hpp"
#include "io/file.hpp"
#include "io/ids.hpp"
#include "io/options.hpp"

namespace flashkmeans::io {

constexpr int64_t kMaxRows = int64_t{1} << 40;
constexpr int64_t kMaxDims = 65536;

struct MatrixInfo {
  std::string path;
  std::string format;   ///< "HDF5", "npy", "CSV".
  std::string dataset;  ///< Empty where the format has no names.
  std::string layout;   ///< "contiguous", "chunks of 64 x 12, shuffle, gzip".
  Element element;
  int64_t rows = 0;
  int64_t dims = 0;
  int64_t preferred_rows = 1;             ///< As in `RowSource`.
  int64_t overhead_bytes = 0;             ///< As in `RowSource`.
  bool reads_whole_bands = false;         ///< Any row of each `preferred_rows` costs as much as all of them.
  std::vector<std::string> notes;         ///< Choices made for the user, as phrases without the path.
  std::vector<std::string> column_names;  ///< One for each dimension, or none.
  bool columns_are_chosen = false;        ///< The reader has obeyed `ColumnOptions`. Otherwise `open_matrix` does.
  bool columns_are_features = false;      ///< The file says so, whatever their names suggest.
  std::shared_ptr<const Ids> ids;         ///< Null if the rows have none.
  std::vector<FilePtr> files;             ///< Every file that the values come from.

  /// Takes on the files and the costs of a matrix that this one reads.
  void depend_on(const MatrixInfo& part);
};

/// One matrix, as it is stored.
class Matrix {
 public:
  explicit Matrix(MatrixInfo description) : info(std::move(description)) {}
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;
  virtual ~Matrix() = default;

  /// Writes at least one row, densely, as `info.element`s. Several threads call it at once. `out` may be unaligned.
  virtual void read(int64_t first, int64_t count, void* out) const = 0;
  /// Where a person finds the row, such as "line 418", if its number does not say so. Otherwise empty.
  [[nodiscard]] virtual std::string locate_row(int64_t /*row*/) const { return {}; }

  MatrixInfo info;
};

enum class Order { row_major, column_major };

/// Reads values that lie back to back from `offset`. Refuses a file that is too short. Adds the file to `info.files`.
std::unique_ptr<Matrix> dense_matrix(MatrixInfo info, FilePtr file, int64_t offset, Order order = Order::row_major);

/// A file without values, whose width may be unknown and so 0. Any rows that `info` gives it are missing, and read as
/// NaN.
std::unique_ptr<Matrix> empty_matrix(MatrixInfo info);

/// A multiple of `preferred_rows` that stays in the cache, if any does.
int64_t cached_rows(const MatrixInfo& info, int64_t row_bytes);

/// Reads rows as `type`, which must hold all values of the matrix. It needs no memory but `out`.
void read_as(const Matrix& matrix, int64_t first, int64_t count, DType type, void* out);

[[noreturn]] void refuse_large_integer(const MatrixInfo& info, int64_t row, int64_t column);

struct RowRange {
  std::shared_ptr<const Matrix> matrix;
  int64_t first = 0;
  int64_t rows = 0;
};

/// Ranges of equally wide matrices, one after the other, in one engine type. Sets `info`'s numbers and adds the files.
std::unique_ptr<Matrix> stack_rows(MatrixInfo info, std::vector<RowRange> ranges, int64_t memory_budget);

/// Sets `rows` and `dims` from an array's shape: axes past the second are flattened, with a note, and weights may be
/// 1-D. Refuses, naming `info.path`, any other shape that has rows, and one beyond the limits. Any values are safe.
void set_shape(MatrixInfo& info, std::span<const int64_t> shape, Role role);

/// One array of a file, whether it can be clustered or not.
struct ArrayInfo {
  std::string name;
  std::vector<int64_t> shape;
  std::string type;
  std::string layout;
  bool numeric = true;
};

/// The first few arrays with their shapes and types, on indented lines that each start with a line break.
std::string list_text(std::span<const ArrayInfo> arrays);

/// The index of the array that `options.dataset` names, or else of the conventional one for the role or the only
/// candidate, which adds a note. Otherwise refuses with a list. Sets `info.dataset`; messages name `info.path`.
size_t choose_array(std::span<const ArrayInfo> arrays, const InputOptions& options, MatrixInfo& info);

}  // namespace flashkmeans::io
