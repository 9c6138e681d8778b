#include "io/hdf5/virtual_matrix.hpp"

#include <cstring>
#include <numeric>
#include <set>
#include <unordered_set>

#include "io/scratch.hpp"
#include "io/transpose.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

void round_to_float32(std::byte* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    double wide = 0;
    memcpy(&wide, values + i * sizeof(double), sizeof(double));
    const auto narrow = static_cast<float>(wide);
    memcpy(values + i * sizeof(float), &narrow, sizeof(float));
  }
}

class VirtualMatrix final : public Matrix {
 public:
  VirtualMatrix(MatrixInfo description, std::vector<Tile> tiles, DType type)
      : Matrix(std::move(description)), tiles_(std::move(tiles)), type_(type) {
    info.element = element_of(type);
    std::unordered_set<const Matrix*> seen;
    for (const Tile& tile : tiles_) {
      if (!seen.insert(tile.source.get()).second) continue;
      const MatrixInfo& source = tile.source->info;
      info.depend_on(source);
      info.overhead_bytes =
          std::max(info.overhead_bytes, source.overhead_bytes + batch_rows(source) * read_bytes(source));
    }
  }

  void read(int64_t first, int64_t count, void* out) const override {
    const auto buffer = buffers_->borrow();
    for (const Tile& tile : tiles_) {
      const int64_t batch = batch_rows(tile.source->info);
      const int64_t end = tile.to_rows.before(first + count);
      for (int64_t index = tile.to_rows.before(first); index < end;) {
        const int64_t next = std::min(end, tile.from_rows.before((tile.from_rows.at(index) / batch + 1) * batch));
        copy_batch(tile, index, next, *buffer, first, static_cast<std::byte*>(out));
        index = next;
      }
    }
  }

 private:
  [[nodiscard]] DType read_type(const MatrixInfo& source) const {
    return common_type(type_, exact_type(source.element.scalar));
  }
  [[nodiscard]] int64_t read_bytes(const MatrixInfo& source) const { return source.dims * size_of(read_type(source)); }
  [[nodiscard]] int64_t batch_rows(const MatrixInfo& source) const { return cached_rows(source, read_bytes(source)); }

  /// Copies the tile's rows [begin, end) to `out`, which starts at row `first`.
  void copy_batch(const Tile& tile, int64_t begin, int64_t end, Buffer& buffer, int64_t first, std::byte* out) const {
    const MatrixInfo& source = tile.source->info;
    const int64_t top = tile.from_rows.at(begin);
    const int64_t rows = tile.from_rows.at(end - 1) + 1 - top;
    std::byte* values = buffer.reserve(batch_rows(source) * read_bytes(source));
    read_as(*tile.source, top, rows, read_type(source), values);
    if (read_type(source) != type_) round_to_float32(values, rows * source.dims);
    const int64_t size = size_of(type_);
    const int64_t together = tile.from_rows.is_dense() && tile.to_rows.is_dense() ? end - begin : 1;
    for (int64_t index = begin; index < end; index += together) {
      const std::byte* from = values + (tile.from_rows.at(index) - top) * source.dims * size;
      std::byte* to = out + (tile.to_rows.at(index) - first) * info.dims * size;
      for (const ColumnRun& run : tile.columns) {
        copy_rows(from + run.from * size, source.dims * size, together, run.count * size, to + run.to * size,
                  info.dims * size);
      }
    }
  }

  std::vector<Tile> tiles_;
  DType type_;
  std::shared_ptr<Pool<Buffer>> buffers_ = Pool<Buffer>::shared();
};

class ReshapedMatrix final : public Matrix {
 public:
  ReshapedMatrix(std::shared_ptr<const Matrix> source, int64_t first, int64_t rows, int64_t dims)
      : Matrix(source->info), source_(std::move(source)), first_(first), source_pitch_(pitch_of(source_->info)) {
    info.preferred_rows = std::clamp<int64_t>(info.preferred_rows * info.dims / dims, 1, rows);
    info.reads_whole_bands = false;
    info.overhead_bytes += source_pitch_;
    info.rows = rows;
    info.dims = dims;
  }

  /// Whole rows of the source go straight to `out`, and those at its ends through a buffer.
  void read(int64_t first, int64_t count, void* out) const override {
    auto* target = static_cast<std::byte*>(out);
    const int64_t end = (first + count) * pitch_of(info);
    for (int64_t at = first * pitch_of(info), bytes = 0; at < end; at += bytes, target += bytes) {
      const int64_t row = first_ + at / source_pitch_;
      const int64_t skip = at % source_pitch_;
      if (const int64_t whole_rows = (end - at) / source_pitch_; skip == 0 && whole_rows > 0) {
        source_->read(row, whole_rows, target);
        bytes = whole_rows * source_pitch_;
      } else {
        const auto buffer = buffers_->borrow();
        source_->read(row, 1, buffer->reserve(source_pitch_));
        bytes = std::min(source_pitch_ - skip, end - at);
        memcpy(target, buffer->data() + skip, bytes);
      }
    }
  }

 private:
  static int64_t pitch_of(const MatrixInfo& matrix) { return matrix.dims * matrix.element.size(); }

  std::shared_ptr<const Matrix> source_;
  int64_t first_;
  int64_t source_pitch_;
  std::shared_ptr<Pool<Buffer>> buffers_ = Pool<Buffer>::shared();
};

}  // namespace

std::unique_ptr<Matrix> reshaped_matrix(std::shared_ptr<const Matrix> source, int64_t first, int64_t rows,
                                        int64_t dims) {
  return std::make_unique<ReshapedMatrix>(std::move(source), first, rows, dims);
}

std::optional<int64_t> first_uncovered_row(const std::vector<Tile>& tiles, int64_t rows, int64_t dims) {
  // Between the ends of tiles the pattern repeats with their strides, so one period of it shows any gap.
  std::set<int64_t> edges = {0, rows};
  for (const Tile& tile : tiles) edges.insert({tile.to_rows.start, tile.to_rows.end()});
  std::vector<bool> covered;
  for (auto edge = edges.begin(); *edge < rows; ++edge) {
    const int64_t end = *std::next(edge);
    std::vector<const Tile*> active;
    int64_t period = 1;
    for (const Tile& tile : tiles) {
      const Slab& slab = tile.to_rows;
      if (*edge < slab.start || *edge >= slab.end()) continue;
      active.push_back(&tile);
      const int64_t factor = slab.is_dense() ? 1 : slab.stride / std::gcd(period, slab.stride);
      period = factor > rows / period ? rows : period * factor;
    }
    for (int64_t row = *edge; row < std::min(end, *edge + period); ++row) {
      covered.assign(dims, false);
      for (const Tile* tile : active) {
        if (tile->to_rows.before(row + 1) == tile->to_rows.before(row)) continue;
        for (const ColumnRun& run : tile->columns) std::fill_n(covered.begin() + run.to, run.count, true);
      }
      if (std::find(covered.begin(), covered.end(), false) != covered.end()) return row;
    }
  }
  return std::nullopt;
}

std::unique_ptr<Matrix> virtual_matrix(MatrixInfo info, std::vector<Tile> tiles, DType type) {
  return std::make_unique<VirtualMatrix>(std::move(info), std::move(tiles), type);
}

}  // namespace flashkmeans::io::hdf5
