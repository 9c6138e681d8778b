#include "io/formats/unpacked.hpp"

#include <algorithm>

#include "io/formats/formats.hpp"
#include "io/formats/spill.hpp"
#include "io/transpose.hpp"

namespace flashkmeans::io {
namespace {

class UnpackedMatrix final : public Matrix {
 public:
  UnpackedMatrix(MatrixInfo description, Stream& values, Order order, const InputOptions& options)
      : Matrix(std::move(description)), values_(info.path, options.memory_budget), order_(order) {
    if (order == Order::column_major) info.overhead_bytes = kTileRows * kTileColumns * info.element.size();
    std::string piece;
    for (bool more = true; more && values_.size() <= stored_bytes(info); piece.clear()) {
      more = values.fill(piece, kPieceBytes);
      values_.append(piece);
      options.check_interrupt();
    }
    if (values_.size() != stored_bytes(info)) refuse(info.path, "is damaged: an array unpacks to the wrong size");
  }

  void read(int64_t first, int64_t count, void* out) const override {
    const int size = info.element.size();
    if (order_ == Order::row_major) {
      values_.read(first * info.dims * size, count * info.dims * size, out);
      return;
    }
    std::vector<char> tile(static_cast<size_t>(std::min(count, kTileRows) * kTileColumns * size));
    for (int64_t row = 0; row < count; row += kTileRows) {
      const int64_t height = std::min(kTileRows, count - row);
      for (int64_t column = 0; column < info.dims; column += kTileColumns) {
        const int64_t width = std::min(kTileColumns, info.dims - column);
        for (int64_t j = 0; j < width; ++j) {
          values_.read(((column + j) * info.rows + first + row) * size, height * size, tile.data() + j * height * size);
        }
        char* corner = static_cast<char*>(out) + (row * info.dims + column) * size;
        transpose(tile.data(), height, width, height, size, corner, info.dims);
      }
    }
  }

 private:
  static constexpr size_t kPieceBytes = size_t{1} << 20;
  static constexpr int64_t kTileRows = 4096;
  static constexpr int64_t kTileColumns = 16;

  Spill values_;
  Order order_;
};

}  // namespace

std::unique_ptr<Matrix> unpacked_matrix(MatrixInfo info, Stream& values, Order order, const InputOptions& options) {
  return std::make_unique<UnpackedMatrix>(std::move(info), values, order, options);
}

}  // namespace flashkmeans::io
