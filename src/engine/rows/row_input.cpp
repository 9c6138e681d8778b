#include "engine/rows/row_input.hpp"

#include <algorithm>
#include <cstring>

#include "base/element.hpp"

namespace flashkmeans::engine {
namespace {

using std::to_string;

void check_shape(const MatrixView& view, const std::string& name) {
  if (size_of(view.type) == 0) refuse(name + " have an unknown element type");
  if (view.dims < 1 || view.dims > kMaxDims)
    refuse(name + " have " + to_string(view.dims) + " dimensions; 1 to " + to_string(kMaxDims) + " are supported");
  if (view.problems < 1 || view.problems > kMaxRows)
    refuse(name + " have " + to_string(view.problems) + " problems; there must be 1 to 2^40");
  if (view.rows < 0 || view.rows > kMaxRows / (view.row_offsets.empty() ? view.problems : 1))
    refuse(name + " have " + to_string(view.rows) + " rows; 0 to 2^40 in all are supported");
}

void check_layout(const MatrixView& view, const std::string& name) {
  if (view.data == nullptr && view.rows > 0) refuse(name + " are a null pointer");
  if (reinterpret_cast<uintptr_t>(view.data) % size_of(view.type) != 0)
    refuse(name + " are not aligned to their element size");
  if (view.row_stride != 0 && view.row_stride < view.dims)
    refuse(name + " have a row stride of " + to_string(view.row_stride) + ", less than their " + to_string(view.dims) +
           " dimensions");
  if (view.problem_stride < 0) refuse(name + " have a negative problem stride");
  const double span =
      static_cast<double>(view.row_stride) * static_cast<double>(view.rows) + static_cast<double>(view.problem_stride);
  if (span * static_cast<double>(view.problems) > 0x1p59) refuse(name + " have strides that no memory can hold");
  const auto& offsets = view.row_offsets;
  if (offsets.empty()) return;
  if (std::ssize(offsets) != view.problems + 1 || offsets.front() != 0 || offsets.back() != view.rows ||
      !std::is_sorted(offsets.begin(), offsets.end()))
    refuse(name + " need " + to_string(view.problems + 1) + " ascending row_offsets from 0 to " + to_string(view.rows));
  if (view.problem_stride != 0) refuse(name + " cannot have both row_offsets and a problem stride");
}

}  // namespace

void refuse(const std::string& message) { throw Error(ErrorCode::invalid_argument, message); }

RowInput::RowInput(const Rows& rows, const std::string& name) : view_(rows.view), source_(rows.source) {
  if (source_ != nullptr) {
    const auto view = source_->view();
    in_memory_ = view.has_value();
    view_ = view ? *view : MatrixView{nullptr, source_->type(), source_->rows(), source_->dims()};
  }
  check_shape(view_, name);
  if (in_memory_) check_layout(view_, name);
  if (view_.row_stride == 0) view_.row_stride = view_.dims;
  if (view_.problems > 1 && view_.problem_stride != 0) skew_ = view_.problem_stride - view_.rows * view_.row_stride;
  rows_ = problem_start(view_.problems);
}

int64_t RowInput::preferred_rows() const {
  return in_memory_ ? 1 : std::clamp<int64_t>(source_->preferred_rows(), 1, kMaxRows);
}

int64_t RowInput::read_overhead_bytes() const {
  return in_memory_ ? 0 : std::clamp<int64_t>(source_->read_overhead_bytes(), 0, int64_t{1} << 50);
}

int64_t RowInput::problem_start(int64_t problem) const {
  return view_.row_offsets.empty() ? problem * view_.rows : view_.row_offsets[problem];
}

int64_t RowInput::problem_of(int64_t given_row) const {
  const auto& offsets = view_.row_offsets;
  if (offsets.empty()) return view_.rows > 0 ? given_row / view_.rows : 0;
  return std::upper_bound(offsets.begin(), offsets.end(), given_row) - offsets.begin() - 1;
}

RowInput RowInput::slice(int64_t first, int64_t count) const {
  RowInput part = *this;
  part.first_ += first;
  part.rows_ = count;
  return part;
}

void RowInput::number_from(int64_t number) { renumbering_ = number - (first_ - problem_start(problem_of(first_))); }

std::string RowInput::describe(int64_t row) const {
  row += first_;
  const int64_t problem = problem_of(row);
  std::string number = "row " + to_string(row - problem_start(problem) + renumbering_);
  if (view_.problems > 1) return number + " of problem " + to_string(problem);
  if (source_ == nullptr) return number;
  return source_->describe_row(row) + (renumbering_ != 0 ? " (" + number + " of all ranks)" : "");
}

const std::byte* RowInput::address(int64_t row) const {
  row += first_;
  const int64_t element = row * view_.row_stride + (skew_ != 0 ? problem_of(row) * skew_ : 0);
  return static_cast<const std::byte*>(view_.data) + element * size_of(view_.type);
}

bool RowInput::evenly_spaced() const {
  return skew_ == 0 || rows_ == 0 || problem_of(first_) == problem_of(first_ + rows_ - 1);
}

RowBlock RowInput::in_place(int64_t first, int64_t count) const {
  RowBlock block = dense_block(address(first), type(), dims(), count);
  block.row_stride = view_.row_stride;
  block.problem_skew = evenly_spaced() ? 0 : skew_;
  return block;
}

void RowInput::read(int64_t first, int64_t count, void* out) const {
  if (!in_memory_) {
    source_->read(first_ + first, count, out);
  } else if (evenly_spaced() && pitch() == row_bytes()) {
    std::memcpy(out, address(first), count * row_bytes());
  } else {
    for (int64_t row = 0; row < count; ++row)
      std::memcpy(static_cast<std::byte*>(out) + row * row_bytes(), address(first + row), row_bytes());
  }
}

void RowInput::read_as_double(int64_t first, int64_t count, double* out) const {
  std::byte* stored = reinterpret_cast<std::byte*>(out + count * dims()) - count * row_bytes();
  read(first, count, stored);
  convert_to_double(stored, type(), count * dims(), out);
}

std::vector<double> RowInput::fetch(const Executor& exec, int64_t row) const {
  std::vector<double> values(dims());
  if (on_device()) {
    convert_to_double(exec.download(address(row), row_bytes()).data(), type(), dims(), values.data());
  } else {
    read_as_double(row, 1, values.data());
  }
  return values;
}

RowBlock dense_block(const void* values, DType type, int32_t dims, int64_t rows) {
  const auto count = static_cast<int32_t>(rows);
  return {.values = values, .type = type, .dims = dims, .row_stride = dims, .rows = count, .longest = count};
}

RowBlock slice_block(const RowBlock& rows, int32_t problem, int32_t first, int32_t count) {
  const int64_t element = first * rows.row_stride + problem * rows.problem_skew;
  RowBlock part = dense_block(static_cast<const std::byte*>(rows.values) + element * size_of(rows.type), rows.type,
                              rows.dims, count);
  part.row_stride = rows.row_stride;
  part.first_row = rows.first_row + first;
  if (rows.weights != nullptr) part.weights = rows.weights + first;
  if (rows.divisors != nullptr) part.divisors = rows.divisors + first;
  return part;
}

bool is_aligned(const RowBlock& rows) {
  const auto steps = static_cast<uintptr_t>((rows.row_stride | rows.problem_skew) * size_of(rows.type));
  return (reinterpret_cast<uintptr_t>(rows.values) | steps) % 16 == 0;
}

void convert_to_double(const void* values, DType type, int64_t count, double* out) {
  with_element(type, [&](auto element) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&element, static_cast<const std::byte*>(values) + i * sizeof(element), sizeof(element));
      out[i] = to_double(element);
    }
  });
}

}  // namespace flashkmeans::engine
