#include "io/gather.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "io/scratch.hpp"
#include "io/text.hpp"
#include "io/transpose.hpp"

namespace flashkmeans::io {
namespace {

class GatheredMatrix final : public Matrix {
 public:
  GatheredMatrix(MatrixInfo description, std::span<const StoredColumn> columns) : Matrix(std::move(description)) {
    info.dims = std::ssize(columns);
    if (info.dims > kMaxDims) refuse(info.path, "its rows have more than the limit of ", kMaxDims, " dimensions");
    info.element = columns.front().element;
    type_ = exact_type(info.element.scalar);
    for (const StoredColumn& column : columns) type_ = common_type(type_, exact_type(column.element.scalar));
    if (std::ranges::count(columns, info.element, &StoredColumn::element) < info.dims) info.element = element_of(type_);

    std::unordered_map<const Matrix*, size_t> part_of;
    for (int64_t to = 0; const StoredColumn& column : columns) {
      const auto [known, is_new] = part_of.emplace(column.source.get(), parts_.size());
      if (is_new) parts_.push_back({column.source, {}});
      add_column(parts_[known->second].runs, column, to++);
    }
    take_on_costs();
  }

  void read(int64_t first, int64_t count, void* out) const override {
    const auto stored = buffers_->borrow();
    const auto converted = buffers_->borrow();
    for (const Part& part : parts_) {
      const int64_t pitch = row_bytes(part.source->info);
      const int64_t slab = slab_rows(part.source->info);
      for (int64_t row = first; row < first + count;) {
        const int64_t rows = std::min(slab - row % slab, first + count - row);
        part.source->read(row, rows, stored->reserve(rows * pitch));
        std::byte* target = static_cast<std::byte*>(out) + (row - first) * row_bytes(info);
        for (const Run& run : part.runs) copy_run(run, {stored->data(), pitch, row, rows}, *converted, target);
        row += rows;
      }
    }
  }

  [[nodiscard]] std::string locate_row(int64_t row) const override { return parts_.front().source->locate_row(row); }

 private:
  /// Columns that are neighbours both in their source and here.
  struct Run {
    int64_t offset = 0;
    Element element;
    int64_t to = 0;
    int64_t count = 0;
  };
  struct Part {
    std::shared_ptr<const Matrix> source;
    std::vector<Run> runs;
  };
  struct Slab {
    const std::byte* bytes = nullptr;
    int64_t pitch = 0;
    int64_t first = 0;
    int64_t rows = 0;
  };

  static int64_t row_bytes(const MatrixInfo& matrix) { return matrix.dims * matrix.element.size(); }
  static int64_t slab_rows(const MatrixInfo& source) { return cached_rows(source, row_bytes(source)); }

  static void add_column(std::vector<Run>& runs, const StoredColumn& column, int64_t to) {
    const bool continues = !runs.empty() && runs.back().element == column.element &&
                           runs.back().to + runs.back().count == to &&
                           runs.back().offset + runs.back().count * column.element.size() == column.offset;
    if (!continues) runs.push_back({column.offset, column.element, to, 0});
    ++runs.back().count;
  }

  void take_on_costs() {
    int64_t stored_bytes = 0;
    int64_t converted_bytes = 0;
    for (const Part& part : parts_) {
      const MatrixInfo& source = part.source->info;
      info.depend_on(source);
      info.reads_whole_bands |= source.reads_whole_bands;
      stored_bytes = std::max(stored_bytes, slab_rows(source) * row_bytes(source));
      for (const Run& run : part.runs) {
        if (run.element == info.element) continue;
        converted_bytes = std::max(converted_bytes, slab_rows(source) * run.count * size_of(type_));
      }
    }
    info.overhead_bytes += 2 * std::max(stored_bytes, converted_bytes);  // The pool lends its buffers in any order.
    std::unordered_set<const File*> seen;
    std::erase_if(info.files, [&](const FilePtr& file) { return !seen.insert(file.get()).second; });
  }

  void copy_run(const Run& run, Slab slab, Buffer& converted, std::byte* out) const {
    const int64_t size = info.element.size();
    slab.bytes += run.offset;
    if (run.element != info.element) {
      const int64_t values = slab.rows * run.count;
      const int64_t stored_pitch = run.count * run.element.size();
      std::byte* dense = converted.reserve(values * size);
      std::byte* stored = dense + values * (size - run.element.size());
      copy_rows(slab.bytes, slab.pitch, slab.rows, stored_pitch, stored, stored_pitch);
      if (const auto bad = convert(run.element, stored, values, type_, dense)) {
        refuse_large_integer(info, slab.first + *bad / run.count, run.to + *bad % run.count);
      }
      slab.bytes = dense;
      slab.pitch = run.count * size;
    }
    copy_rows(slab.bytes, slab.pitch, slab.rows, run.count * size, out + run.to * size, row_bytes(info));
  }

  std::vector<Part> parts_;
  DType type_ = DType::f64;  ///< Holds the values of all columns.
  std::shared_ptr<Pool<Buffer>> buffers_ = Pool<Buffer>::shared();
};

}  // namespace

std::unique_ptr<Matrix> gather_columns(MatrixInfo info, std::span<const StoredColumn> columns) {
  return std::make_unique<GatheredMatrix>(std::move(info), columns);
}

}  // namespace flashkmeans::io
