#include "io/matrix.hpp"

#include <algorithm>
#include <cstring>

#include "io/scratch.hpp"
#include "io/strips.hpp"
#include "io/text.hpp"
#include "io/transpose.hpp"

namespace flashkmeans::io {
namespace {

class RowMajorMatrix final : public Matrix {
 public:
  RowMajorMatrix(MatrixInfo description, FilePtr file, int64_t offset)
      : Matrix(std::move(description)), file_(std::move(file)), offset_(offset) {}

  void read(int64_t first, int64_t count, void* out) const override {
    const int64_t row_bytes = info.dims * info.element.size();
    file_->read(offset_ + first * row_bytes, count * row_bytes, out);
  }

 private:
  FilePtr file_;
  int64_t offset_;
};

class ColumnMajorMatrix final : public Matrix {
 public:
  ColumnMajorMatrix(MatrixInfo description, FilePtr file, int64_t offset)
      : Matrix(std::move(description)),
        file_(std::move(file)),
        offset_(offset),
        plan_(info.rows, info.dims, info.element.size()) {
    info.preferred_rows = plan_.preferred_rows;
    info.overhead_bytes = plan_.strips * plan_.pitch;
  }

  void read(int64_t first, int64_t count, void* out) const override {
    const int64_t size = info.element.size();
    const auto buffer = buffers_->borrow();
    std::byte* panel = buffer->reserve(plan_.strips * plan_.pitch);
    const File::Reader reader(*file_);
    for (int64_t done = 0; done < count; done += plan_.rows) {
      const int64_t rows = std::min(plan_.rows, count - done);
      for (int64_t left = 0; left < info.dims; left += plan_.strips) {
        const int64_t strips = std::min(plan_.strips, info.dims - left);
        for (int64_t strip = 0; strip < strips; ++strip) {
          reader.read(offset_ + ((left + strip) * info.rows + first + done) * size, rows * size,
                      panel + strip * plan_.pitch);
        }
        transpose_cells(panel, plan_.pitch, strips, rows, size,
                        static_cast<std::byte*>(out) + (done * info.dims + left) * size, info.dims * size);
      }
    }
    reader.finish();
  }

 private:
  FilePtr file_;
  int64_t offset_;
  StripPlan plan_;
  std::shared_ptr<Pool<Buffer>> buffers_ = Pool<Buffer>::shared();
};

class EmptyMatrix final : public Matrix {
 public:
  explicit EmptyMatrix(MatrixInfo description) : Matrix(std::move(description)) { info.element = {Scalar::f16}; }

  void read(int64_t /*first*/, int64_t count, void* out) const override {
    std::memset(out, 0xff, count * info.dims * info.element.size());
  }
};

}  // namespace

std::unique_ptr<Matrix> empty_matrix(MatrixInfo info) { return std::make_unique<EmptyMatrix>(std::move(info)); }

std::unique_ptr<Matrix> dense_matrix(MatrixInfo info, FilePtr file, int64_t offset, Order order) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(info.rows, info.dims, &bytes) ||
      __builtin_mul_overflow(bytes, info.element.size(), &bytes)) {
    bytes = INT64_MAX;
  }
  file->require(offset, bytes);
  if (std::ranges::find(info.files, file) == info.files.end()) info.files.push_back(file);
  if (info.layout.empty()) info.layout = order == Order::row_major ? "contiguous" : "contiguous by column";
  if (order == Order::row_major || info.rows <= 1 || info.dims <= 1) {
    return std::make_unique<RowMajorMatrix>(std::move(info), std::move(file), offset);
  }
  return std::make_unique<ColumnMajorMatrix>(std::move(info), std::move(file), offset);
}

void MatrixInfo::depend_on(const MatrixInfo& part) {
  preferred_rows = std::max(preferred_rows, part.preferred_rows);
  overhead_bytes = std::max(overhead_bytes, part.overhead_bytes);
  files.insert(files.end(), part.files.begin(), part.files.end());
}

int64_t cached_rows(const MatrixInfo& info, int64_t row_bytes) {
  return round_up(ceil_div(StripPlan::kPanelBytes, row_bytes), info.preferred_rows);
}

void refuse_large_integer(const MatrixInfo& info, int64_t row, int64_t column) {
  const std::string name = info.column_names.empty() ? "" : concat(" (\"", excerpt(info.column_names[column]), "\")");
  refuse(info.path, "row ", row, ", column ", column, name,
         " is too large: float64 does not hold integers beyond 2^53 exactly");
}

void read_as(const Matrix& matrix, int64_t first, int64_t count, DType type, void* out) {
  const MatrixInfo& info = matrix.info;
  if (info.element == element_of(type)) {
    matrix.read(first, count, out);
    return;
  }
  // The stored values go to the end of their own piece of `out`, and are converted while the cache still has them.
  const int64_t row_bytes = info.dims * size_of(type);
  const int64_t step = cached_rows(info, row_bytes);
  for (int64_t row = first; row < first + count;) {
    const int64_t rows = std::min(step - row % step, first + count - row);
    std::byte* target = static_cast<std::byte*>(out) + (row - first) * row_bytes;
    std::byte* stored = target + rows * (row_bytes - info.dims * info.element.size());
    matrix.read(row, rows, stored);
    if (const auto bad = convert(info.element, stored, rows * info.dims, type, target)) {
      refuse_large_integer(info, row + *bad / info.dims, *bad % info.dims);
    }
    row += rows;
  }
}

}  // namespace flashkmeans::io
