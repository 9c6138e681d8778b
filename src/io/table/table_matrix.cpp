#include "io/table/table_matrix.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/portable.hpp"
#include "io/scratch.hpp"
#include "io/table/arrow.hpp"
#include "io/transpose.hpp"

namespace flashkmeans::io {
namespace {

constexpr std::string_view kSkipHint = "; --missing skip leaves out such rows";

class TableMatrix final : public Matrix {
 public:
  TableMatrix(MatrixInfo description, std::unique_ptr<tables::Values> values, std::vector<Scalar> scalars,
              const InputOptions& options)
      : Matrix(std::move(description)),
        values_(std::move(values)),
        scalars_(std::move(scalars)),
        type_(exact_type(scalars_.front())),
        skips_(options.skip_missing) {
    for (const Scalar scalar : scalars_) type_ = common_type(type_, exact_type(scalar));
    if (skips_ && size_of(type_) == 1) type_ = DType::f32;  // It must have a NaN.
    info.element = element_of(type_);
    info.layout = values_->layout;
    set_shape(info, std::array{info.rows, values_->length * std::ssize(scalars_)}, options.role);
    choose_read_size();
    info.overhead_bytes = values_->overhead_bytes + (scalars_.size() > 1 ? kPanelBytes : 0);
  }

  void read(int64_t first, int64_t count, void* out) const override {
    auto* target = static_cast<std::byte*>(out);
    if (scalars_.size() == 1) {
      read_column(0, first, count, target);
    } else {
      const int64_t slab = std::min(count, kPanelBytes / size_of(type_));
      for (int64_t done = 0; done < count; done += slab) {
        read_side_by_side(first + done, std::min(slab, count - done), target + done * row_bytes());
      }
    }
    file().verify_unchanged();
  }

 private:
  static constexpr int64_t kPanelBytes = 4 << 20;

  [[nodiscard]] const File& file() const { return *info.files.front(); }
  [[nodiscard]] int64_t row_bytes() const { return info.dims * size_of(type_); }

  /// A read wastes about one piece, so it should have several, or else end where row groups do.
  void choose_read_size() {
    constexpr int64_t kPiecesPerRead = 8;
    constexpr int64_t kLongRead = 16 << 20;
    const int64_t piece = values_->piece_rows;
    const int64_t group = values_->group_rows;
    if (piece == 1) return;
    const int64_t wanted = std::clamp(kLongRead / row_bytes(), piece, kPiecesPerRead * piece);
    const bool has_long_pieces = wanted < kPiecesPerRead / 2 * piece;
    const bool by_groups = group <= (has_long_pieces ? 4 : 2) * wanted;
    info.preferred_rows = std::min(by_groups ? std::max(wanted / group, int64_t{1}) * group : wanted, info.rows);
    info.reads_whole_bands = has_long_pieces && by_groups;
  }

  void read_side_by_side(int64_t first, int64_t count, std::byte* out) const {
    const int size = size_of(type_);
    const int64_t panel_columns = std::min(kPanelBytes / (count * size), info.dims);
    const auto buffer = buffers_->borrow();
    std::byte* panel = buffer->reserve(panel_columns * count * size);
    for (int64_t left = 0; left < info.dims; left += panel_columns) {
      const int64_t columns = std::min(panel_columns, info.dims - left);
      for (int64_t column = 0; column < columns; ++column) {
        read_column(left + column, first, count, panel + column * count * size);
      }
      transpose(panel, count, columns, count, size, out + left * size, info.dims);
    }
  }

  /// The stored values go to the end of `out`, and widen in place.
  void read_column(size_t nth, int64_t first, int64_t count, std::byte* out) const {
    const int64_t length = values_->length;
    const Element element = {scalars_[nth]};
    std::byte* stored = out + count * length * (size_of(type_) - element.size());
    std::vector<tables::Flaw> flaws;
    through_arrow(file(), [&] { values_->read(nth, first, count, stored, flaws); });
    if (!flaws.empty() && !skips_) refuse_flaw(nth, flaws.front());
    for (const tables::Flaw& flaw : flaws) {
      std::memset(stored + (flaw.row - first) * length * element.size(), 0, length * element.size());
    }
    if (element != info.element) {
      if (const auto bad = convert(element, stored, count * length, type_, out)) {
        refuse_large_integer(info, first + *bad / length, static_cast<int64_t>(nth) + *bad % length);
      }
    }
    // All bits set are a NaN in every floating-point type.
    for (const tables::Flaw& flaw : flaws) {
      std::memset(out + (flaw.row - first) * length * size_of(type_), 0xff, size_of(type_));
    }
  }

  [[noreturn]] void refuse_flaw(size_t nth, const tables::Flaw& flaw) const {
    file().verify_unchanged();
    const bool is_vector = info.column_names.empty();
    std::string fault = concat("has ", flaw.length, flaw.length == 1 ? " value" : " values", ", not ", values_->length);
    if (flaw.length == values_->length) fault = "holds a null";
    if (flaw.length == 0) fault = is_vector ? "is null or empty" : "is null";
    refuse(info.path, "row ", flaw.row, " of \"", excerpt(is_vector ? info.dataset : info.column_names[nth]), "\" ",
           fault, kSkipHint);
  }

  std::unique_ptr<tables::Values> values_;
  std::vector<Scalar> scalars_;
  DType type_;
  bool skips_;
  std::shared_ptr<Pool<Buffer>> buffers_ = Pool<Buffer>::shared();
};

}  // namespace

std::unique_ptr<Matrix> table_matrix(MatrixInfo info, const tables::Table& table, std::span<const size_t> columns,
                                     const InputOptions& options) {
  auto values = through_arrow(*info.files.front(), [&] { return table.values(columns, options.skip_missing); });
  info.rows = table.rows;
  if (values->length == 0) {
    if (options.skip_missing && info.rows <= kMaxRows) return empty_matrix(std::move(info));
    refuse(info.path, "row 0 of \"", excerpt(info.dataset), "\" is null or empty, as are all others", kSkipHint);
  }
  std::vector<Scalar> scalars;
  for (const size_t column : columns) scalars.push_back(*table.columns[column].scalar);
  return std::make_unique<TableMatrix>(std::move(info), std::move(values), std::move(scalars), options);
}

}  // namespace flashkmeans::io
