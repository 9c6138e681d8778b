// Subspace iteration on a sample of the centroids, in float64. The bound needs only that the axes end up orthonormal,
// and that is checked.
#include "base/random.hpp"
#include "common/dependent_launch.cuh"
#include "sketch/product.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kEliminationThreads = 512;
constexpr int kPackingThreads = kSketchChunkPieces / 2;
/// A column is dropped if the earlier ones leave less than this share of its square.
constexpr double kLeastPivot = 1e-11;

struct Sample {
  FramedCentroids centroids;
  int stride;

  __device__ __forceinline__ double operator()(int point, int dim) const {
    return framed(centroids, point * stride, dim);
  }
};

template <class Matrix>
struct Transposed {
  Matrix matrix;

  __device__ __forceinline__ double operator()(int line, int column) const { return matrix(column, line); }
};

struct RandomSigns {
  __device__ __forceinline__ double operator()(int line, int column) const {
    return column >= kSketchAxes ? 0 : RandomStream{0}.bits(line * kSketchColumns + column) % 2 == 0 ? 1 : -1;
  }
};

template <class Left, class Right>
__global__ __launch_bounds__(LineProduct::kThreads) void axes_product_kernel(const __grid_constant__ Left left,
                                                                             Right right, int lines, int depth,
                                                                             double* out) {
  __shared__ LineProduct product;
  ptx::take_turn();
  const int first = static_cast<int>(blockIdx.x) * LineProduct::kLines;
  product.multiply(depth, [&](int line, int step) { return left(lesser(first + line, lines - 1), step); }, right);
  const int column = static_cast<int>(threadIdx.x) % kSketchColumns;
  for (int line = static_cast<int>(threadIdx.x) / kSketchColumns;
       line < lesser(int{LineProduct::kLines}, lines - first); line += LineProduct::kShares)
    out[(first + line) * kSketchColumns + column] = product.at(line, column);
}

/// Turns the inner products of some columns into the matrix that makes them orthonormal: the inverse of their Cholesky
/// factor. Elimination leaves it where it clears the lower triangle.
__global__ __launch_bounds__(kEliminationThreads) void invert_factor_kernel(double* square) {
  constexpr int kAtOnce = kEliminationThreads / kSketchColumns;
  constexpr int kOwnLines = kSketchColumns / kAtOnce;
  __shared__ double pivot_lines[2][kSketchColumns];
  __shared__ double inverses[kSketchColumns];
  ptx::take_turn();
  const int column = static_cast<int>(threadIdx.x) % kSketchColumns;
  const int first_line = static_cast<int>(threadIdx.x) / kSketchColumns;
  const double least_pivot = kLeastPivot * square[column * kSketchColumns + column];
  double own[kOwnLines];
#pragma unroll
  for (int i = 0; i < kOwnLines; ++i) own[i] = square[(first_line + i * kAtOnce) * kSketchColumns + column];
#pragma unroll
  for (int round = 0; round < kOwnLines; ++round) {
#pragma unroll 1
    for (int turn = 0; turn < kAtOnce; ++turn) {
      const int pivot = round * kAtOnce + turn;
      double* line = pivot_lines[turn % 2];
      if (turn == first_line) {
        if (column == pivot) {
          inverses[pivot] = own[round] > least_pivot ? 1 / own[round] : 0;
          own[round] = 1;
        }
        line[column] = own[round];
      }
      __syncthreads();
      const double factor = -line[column] * inverses[pivot];
#pragma unroll
      for (int i = round; i < kOwnLines; ++i) {
        if (i > round || first_line > turn)
          own[i] = fma(line[first_line + i * kAtOnce], factor, column == pivot ? 0 : own[i]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kOwnLines; ++i) {
    const int line = first_line + i * kAtOnce;
    square[column * kSketchColumns + line] = column <= line ? own[i] * sqrt(inverses[line]) : 0;
  }
}

/// `square` holds the axes' inner products. If those are wrong, no axes are kept, and sketches rule next to nothing
/// out.
__global__ __launch_bounds__(kPackingThreads) void pack_axes_kernel(const __grid_constant__ SketchAxes axes, int dims) {
  ptx::take_turn();
  const auto thread = static_cast<int>(threadIdx.x);
  bool is_off = false;
  for (int index = thread; index < kSketchColumns * kSketchColumns; index += kPackingThreads) {
    const double product = axes.square[index];
    const bool is_unit = index % (kSketchColumns + 1) == 0 && index < kSketchAxes * kSketchColumns && product != 0;
    is_off |= !(fabs(product - (is_unit ? 1 : 0)) <= kAxesTolerance);
  }
  is_off = __syncthreads_or(is_off) != 0;

  const int eight = thread / kWarp;
  const int lane = thread % kWarp;
  const int column = sketch_column(eight, lane / 4);
  const int first = static_cast<int>(blockIdx.x) * kChunkDepth + lane % 4 * 8;
  struct {
    __half at[8];
  } low, high;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int at = (first + i) * kSketchColumns + column;
    if (is_off && first + i < dims) axes.values[at] = 0;
    const double value = first + i < dims ? axes.values[at] * kAxisScale : 0;
    high.at[i] = __double2half(value);
    low.at[i] = __double2half(value - __half2float(high.at[i]));
  }
  uint4* operands = axes.operands + blockIdx.x * kSketchChunkPieces + eight * 2 * kWarp + lane;
  operands[0] = bits_as<uint4>(low);
  operands[kWarp] = bits_as<uint4>(high);
}

__global__ __launch_bounds__(LineProduct::kThreads) void fold_centre_kernel(const __grid_constant__ SketchAxes axes,
                                                                            const double* centre, int dims) {
  __shared__ LineProduct product;
  ptx::take_turn();
  product.multiply(
      centre != nullptr ? dims : 0, [&](int /*line*/, int dim) { return centre[dim]; }, Lines{axes.values});
  if (threadIdx.x < kSketchColumns)
    axes.folded_centre[threadIdx.x] = static_cast<float>(product.at(0, static_cast<int>(threadIdx.x)));
}

}  // namespace

void choose_sketch_axes(const Launch& launch, const FramedCentroids& centroids, const SketchAxes& axes, bool in_place) {
  const int dims = centroids.dims;
  const int points = lesser(centroids.clusters, int{SketchAxes::kMostPoints});
  const Sample sample = {centroids, centroids.clusters / points};
  const auto multiply = [&]<class Left, class Right>(Left left, Right right, int lines, int depth, double* out) {
    launch_dependent(launch, axes_product_kernel<Left, Right>,
                     {dim3(ceil_div(lines, int{LineProduct::kLines})), LineProduct::kThreads}, left, right, lines,
                     depth, out);
  };
  const auto take_inner_products = [&](const double* columns) {
    multiply(Transposed<Lines>{{columns}}, Lines{columns}, kSketchColumns, dims, axes.square);
  };
  const auto orthonormalise = [&](const double* from, double* to) {
    take_inner_products(from);
    launch_dependent(launch, invert_factor_kernel, {1, kEliminationThreads}, axes.square);
    multiply(Lines{from}, Lines{axes.square}, dims, kSketchColumns, to);
  };

  multiply(Transposed<Sample>{sample}, RandomSigns{}, dims, points, axes.values);
  orthonormalise(axes.values, axes.spare);
  multiply(sample, Lines{axes.spare}, points, dims, axes.along);
  multiply(Transposed<Sample>{sample}, Lines{axes.along}, dims, points, axes.values);
  // Inner products lose half the digits of columns that are nearly dependent. The second time, none are.
  orthonormalise(axes.values, axes.spare);
  orthonormalise(axes.spare, axes.values);
  take_inner_products(axes.values);
  launch_dependent(launch, pack_axes_kernel, {dim3(ceil_div(dims, kChunkDepth)), kPackingThreads}, axes, dims);
  launch_dependent(launch, fold_centre_kernel, {1, LineProduct::kThreads}, axes,
                   in_place ? centroids.frames.centres : nullptr, dims);
}

}  // namespace flashkmeans::kernels
