// Reading a virtual dataset: regularly spaced rows and columns of its sources, pieced together.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "io/matrix.hpp"

namespace flashkmeans::io::hdf5 {

/// `count` blocks of positions along one axis, `stride` apart. HDF5 calls it a hyperslab.
struct Slab {
  int64_t start = 0;
  int64_t stride = 1;
  int64_t count = 1;
  int64_t block = 1;

  [[nodiscard]] int64_t size() const { return count * block; }
  [[nodiscard]] int64_t at(int64_t index) const { return start + index / block * stride + index % block; }
  [[nodiscard]] int64_t end() const { return at(size() - 1) + 1; }
  [[nodiscard]] bool is_dense() const { return stride == block; }
  /// How many of its positions come before this one.
  [[nodiscard]] int64_t before(int64_t position) const {
    const int64_t past = std::max<int64_t>(position - start, 0);
    return std::min(size(), past / stride * block + std::min(past % stride, block));
  }
};

struct ColumnRun {
  int64_t from = 0;
  int64_t to = 0;
  int64_t count = 0;
};

/// The n-th of `from_rows` in the source goes to the n-th of `to_rows`.
struct Tile {
  std::shared_ptr<const Matrix> source;
  Slab from_rows;
  Slab to_rows;
  std::vector<ColumnRun> columns;
};

/// The values of `source` from its row `first` on, in their order, as `rows` rows of `dims`.
std::unique_ptr<Matrix> reshaped_matrix(std::shared_ptr<const Matrix> source, int64_t first, int64_t rows,
                                        int64_t dims);

std::optional<int64_t> first_uncovered_row(const std::vector<Tile>& tiles, int64_t rows, int64_t dims);

/// The tiles cover the matrix, later ones over earlier ones. `type` holds all their values, or is float32 and rounds
/// them.
std::unique_ptr<Matrix> virtual_matrix(MatrixInfo info, std::vector<Tile> tiles, DType type);

}  // namespace flashkmeans::io::hdf5
