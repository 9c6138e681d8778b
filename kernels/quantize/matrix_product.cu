// A block of 16 x 16 threads computes 128 x 64 floats or 64 x 64 doubles, 16 depths at a time through shared memory.
// Tensor cores would add in an order of their own, so each thread runs plain `fma` chains.
#include "quantize/quantize.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kSide = 16;
constexpr int kSlab = 16;
constexpr int kOwnColumns = 4;
constexpr int kTileColumns = kSide * kOwnColumns;
template <class T>
constexpr int kOwnRows = 32 / sizeof(T);
template <class T>
constexpr int kTileRows = kSide * kOwnRows<T>;

template <class T, bool kDistances>
__global__ __launch_bounds__(kSide* kSide,
                             2) void product_kernel(const __grid_constant__ quantize::MatrixProduct<T> product) {
  constexpr int kThreads = kSide * kSide;
  constexpr int kRows = kOwnRows<T>;
  __shared__ __align__(16) T a[kSlab][kTileRows<T> + 4];
  __shared__ __align__(16) T b[kSlab][kTileColumns];
  const auto thread = static_cast<int>(threadIdx.x);
  const int32_t across = ceil_div(product.columns, int{kTileColumns});
  const int64_t first_row = int64_t{blockIdx.x} / across * kTileRows<T>;
  const int32_t first_column = static_cast<int32_t>(blockIdx.x) % across * kTileColumns;
  const int own_row = thread / kSide * kRows;
  const int own_column = thread % kSide * kOwnColumns;

  T sums[kRows][kOwnColumns] = {};
  for (int32_t done = 0; done < product.depth; done += kSlab) {
    const int steps = lesser(int{kSlab}, product.depth - done);
#pragma unroll
    for (int i = 0; i < kSlab * kTileRows<T>; i += kThreads) {
      const int step = thread % kSlab;
      const int row = (i + thread) / kSlab;
      const bool inside = step < steps && first_row + row < product.rows;
      a[step][row] =
          inside ? product.a[(first_row + row) * product.a_row_stride + (done + step) * product.a_depth_stride] : 0;
    }
#pragma unroll
    for (int i = 0; i < kSlab * kTileColumns; i += kThreads) {
      const int step = (i + thread) / kTileColumns;
      const int column = thread % kTileColumns;
      const bool inside = step < steps && first_column + column < product.columns;
      b[step][column] = inside ? product.b[(done + step) * product.b_stride + first_column + column] : 0;
    }
    __syncthreads();
#pragma unroll 4
    for (int step = 0; step < steps; ++step) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
#pragma unroll
        for (int column = 0; column < kOwnColumns; ++column) {
          const T left = a[step][own_row + row];
          const T right = b[step][own_column + column];
          T& sum = sums[row][column];
          sum = kDistances ? fma(left - right, left - right, sum) : fma(left, right, sum);
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
#pragma unroll
    for (int column = 0; column < kOwnColumns; ++column) {
      if (first_row + own_row + row < product.rows && first_column + own_column + column < product.columns)
        product.finish(first_row + own_row + row, first_column + own_column + column, sums[row][column]);
    }
  }
}

template <class T, bool kDistances>
void launch_product(const Launch& launch, const quantize::MatrixProduct<T>& product) {
  const unsigned blocks = ceil_div(product.rows, kTileRows<T>) * ceil_div(product.columns, kTileColumns);
  product_kernel<T, kDistances><<<blocks, kSide * kSide, 0, launch.stream>>>(product);
}

}  // namespace

void multiply(const Launch& launch, const quantize::MatrixProduct<float>& product) {
  product.distances ? launch_product<float, true>(launch, product) : launch_product<float, false>(launch, product);
}

void multiply(const Launch& launch, const quantize::MatrixProduct<double>& product) {
  launch_product<double, false>(launch, product);
}

}  // namespace flashkmeans::kernels
