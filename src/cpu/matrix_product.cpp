// A task is a patch of the output, two vectors wide. It packs its part of b, and keeps six rows of sums in registers.
#include "cpu/matrix_product.hpp"

#include <algorithm>

#include "cpu/widest_vectors.hpp"

namespace flashkmeans::cpu {
namespace {

using quantize::MatrixProduct;

constexpr int kTileRows = 6;
constexpr int kPatchRows = 16 * kTileRows;
constexpr int kPatchBytes = 64;
constexpr int kPackedDepth = 256;
constexpr double kWorkWorthThreads = 1 << 22;

template <class T, int kBytes, bool kDistances>
struct Patch {
  using Vector = typename VectorOf<T, kBytes>::Type;
  static constexpr int kLanes = kBytes / sizeof(T);
  static constexpr int kColumns = 2 * kLanes;

  /// Left as a loop, which the compiler turns into the target's own instructions.
  static void add_terms(Vector& sum, T a, const Vector& b) {
    Vector next;
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane)
      next[lane] = kDistances ? std::fma(a - b[lane], a - b[lane], sum[lane]) : std::fma(a, b[lane], sum[lane]);
    sum = next;
  }

  static void add_tile(const T* const (&a)[kTileRows], int64_t stride, const Vector (*b)[2], int depth,
                       Vector (*sums)[2]) {
    Vector own[kTileRows][2];
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kTileRows; ++i) own[i / 2][i % 2] = sums[i / 2][i % 2];
    for (int step = 0; step < depth; ++step) {
#pragma GCC unroll 6
      for (int row = 0; row < kTileRows; ++row) {
        const T value = a[row][step * stride];
        add_terms(own[row][0], value, b[step][0]);
        add_terms(own[row][1], value, b[step][1]);
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kTileRows; ++i) sums[i / 2][i % 2] = own[i / 2][i % 2];
  }

  static void compute(const MatrixProduct<T> product, int64_t first_row, int32_t first_column) {
    const auto rows = static_cast<int>(std::min<int64_t>(kPatchRows, product.rows - first_row));
    const int columns = std::min(kColumns, product.columns - first_column);
    Vector sums[kPatchRows][2] = {};
    Vector packed[kPackedDepth][2];
    for (int64_t done = 0; done < product.depth; done += kPackedDepth) {
      const auto depth = static_cast<int>(std::min<int64_t>(kPackedDepth, product.depth - done));
      for (int step = 0; step < depth; ++step) {
        const T* b = product.b + (done + step) * product.b_stride + first_column;
        if (columns == kColumns) {
          std::memcpy(packed[step], b, sizeof packed[step]);
        } else {
          packed[step][0] = packed[step][1] = Vector{};
          std::memcpy(packed[step], b, columns * sizeof(T));
        }
      }
      for (int tile = 0; tile < rows; tile += kTileRows) {
        const T* a[kTileRows];
        for (int row = 0; row < kTileRows; ++row) {
          a[row] = product.a + (first_row + std::min(tile + row, rows - 1)) * product.a_row_stride +
                   done * product.a_depth_stride;
        }
        add_tile(a, product.a_depth_stride, packed, depth, sums + tile);
      }
    }
    for (int row = 0; row < rows; ++row) {
      T sum[kColumns];
      std::memcpy(sum, sums[row], sizeof sum);
      for (int column = 0; column < columns; ++column)
        product.finish(first_row + row, first_column + column, sum[column]);
    }
  }
};

template <class T, bool kDistances>
void compute_patches(const MatrixProduct<T>& product, ThreadPool* pool) {
  constexpr int32_t kTaskColumns = 4 * kPatchBytes / sizeof(T);
  const int64_t across = ceil_div(product.columns, kTaskColumns);
  const int64_t tasks = ceil_div(product.rows, kPatchRows) * across;
  const auto compute = [&](int64_t task, int /*worker*/) {
    with_widest_vectors([&](auto bytes) {
      using Own = Patch<T, decltype(bytes)::value, kDistances>;
      const auto first = static_cast<int32_t>(task % across * kTaskColumns);
      for (int32_t column = first; column < std::min(product.columns, first + kTaskColumns); column += Own::kColumns)
        Own::compute(product, task / across * kPatchRows, column);
    });
  };
  const double work = static_cast<double>(product.rows) * product.columns * product.depth;
  if (pool != nullptr && work > kWorkWorthThreads) return pool->run(tasks, compute);
  for (int64_t task = 0; task < tasks; ++task) compute(task, 0);
}

}  // namespace

template <class T>
void multiply(const MatrixProduct<T>& product, ThreadPool* pool) {
  if constexpr (std::is_same_v<T, float>) {
    if (product.distances) return compute_patches<T, true>(product, pool);
  }
  compute_patches<T, false>(product, pool);
}

template void multiply(const MatrixProduct<float>&, ThreadPool*);
template void multiply(const MatrixProduct<double>&, ThreadPool*);

}  // namespace flashkmeans::cpu
