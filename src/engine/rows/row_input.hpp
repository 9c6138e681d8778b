#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "engine/memory/executor.hpp"
#include "flashkmeans/rows.hpp"

namespace flashkmeans::engine {

/// A range of the caller's rows, from a view or a source. Row numbers run through a batch, problem after problem.
class RowInput {
 public:
  RowInput() = default;
  /// Throws unless the shape is valid. `name` is what messages call it.
  RowInput(const Rows& rows, const std::string& name);

  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int32_t dims() const { return static_cast<int32_t>(view_.dims); }
  [[nodiscard]] DType type() const { return view_.type; }
  [[nodiscard]] int64_t row_bytes() const { return view_.dims * size_of(view_.type); }
  [[nodiscard]] bool in_memory() const { return in_memory_; }
  [[nodiscard]] bool on_device() const { return in_memory_ && view_.location == Location::device; }
  [[nodiscard]] bool lies_where(const Device& device) const { return in_memory_ && device.reaches(view_.location); }
  [[nodiscard]] int64_t preferred_rows() const;
  [[nodiscard]] int64_t read_overhead_bytes() const;

  /// These three describe all that the caller gave, not a slice.
  [[nodiscard]] int64_t problems() const { return view_.problems; }
  [[nodiscard]] int64_t problem_start(int64_t problem) const;
  [[nodiscard]] int64_t first() const { return first_; }

  [[nodiscard]] RowInput slice(int64_t first, int64_t count) const;
  /// Makes messages number row 0 of this slice as `number`, its place among the rows of all ranks.
  void number_from(int64_t number);
  [[nodiscard]] std::string describe(int64_t row) const;

  /// For rows in memory. Within a problem, and throughout if `evenly_spaced`, rows lie `pitch` bytes apart.
  [[nodiscard]] const std::byte* address(int64_t row) const;
  [[nodiscard]] int64_t pitch() const { return view_.row_stride * size_of(view_.type); }
  [[nodiscard]] bool evenly_spaced() const;
  /// The rows where they lie, as one problem.
  [[nodiscard]] RowBlock in_place(int64_t first, int64_t count) const;

  /// For rows that are not on a device. Any thread may call these.
  void read(int64_t first, int64_t count, void* out) const;
  void read_as_double(int64_t first, int64_t count, double* out) const;
  /// One row, from wherever it is.
  [[nodiscard]] std::vector<double> fetch(const Executor& exec, int64_t row) const;

 private:
  [[nodiscard]] int64_t problem_of(int64_t given_row) const;

  MatrixView view_;
  const RowSource* source_ = nullptr;
  bool in_memory_ = true;
  int64_t skew_ = 0;
  int64_t first_ = 0;
  int64_t rows_ = 0;
  int64_t renumbering_ = 0;
};

constexpr int64_t kMaxRows = int64_t{1} << 40;
constexpr int64_t kMaxDims = 65536;

/// Throws `ErrorCode::invalid_argument`.
[[noreturn]] void refuse(const std::string& message);

/// Rows that lie one after the other, as one problem.
RowBlock dense_block(const void* values, DType type, int32_t dims, int64_t rows);
/// Some rows of one problem, as a block of their own.
RowBlock slice_block(const RowBlock& rows, int32_t problem, int32_t first, int32_t count);
bool is_aligned(const RowBlock& rows);
/// `values` and `out` may overlap if `values` ends where `out` does.
void convert_to_double(const void* values, DType type, int64_t count, double* out);

}  // namespace flashkmeans::engine
