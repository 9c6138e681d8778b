// Eight lines of a float64 matrix times one of `kSketchColumns` columns, by one thread block.
#pragma once

#include "common/lane_group.cuh"
#include "sketch/sketch.hpp"

namespace flashkmeans::kernels {

class LineProduct {
 public:
  static constexpr int kLines = 8;
  static constexpr int kShares = 4;  ///< Of the depth, each with its own threads.
  static constexpr int kThreads = kShares * kSketchColumns;

  /// `left(line, step)` and `right(step, column)` are the operands.
  template <class Left, class Right>
  __device__ __forceinline__ void multiply(int depth, Left left, Right right) {
    const auto thread = static_cast<int>(threadIdx.x);
    const int column = thread % kSketchColumns;
    const int share = thread / kSketchColumns;
    double sums[kLines] = {};
    for (int first = 0; first < depth; first += kThreads) {
#pragma unroll
      for (int line = 0; line < kLines; ++line)
        slab_[thread][line] = first + thread < depth ? left(line, first + thread) : 0;
      __syncthreads();
      for (int step = share; step < lesser(int{kThreads}, depth - first); step += kShares * kInFlight) {
        double others[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) others[i] = right(lesser(first + step + i * kShares, depth - 1), column);
#pragma unroll
        for (int i = 0; i < kInFlight * kLines; ++i)
          sums[i % kLines] = fma(slab_[step + i / kLines * kShares][i % kLines], others[i / kLines], sums[i % kLines]);
      }
      __syncthreads();
    }
#pragma unroll
    for (int line = 0; line < kLines; ++line) slab_[thread][line] = sums[line];
    __syncthreads();
  }

  [[nodiscard]] __device__ __forceinline__ double at(int line, int column) const {
    double sum = 0;
#pragma unroll
    for (int share = 0; share < kShares; ++share) sum += slab_[share * kSketchColumns + column][line];
    return sum;
  }

 private:
  static constexpr int kInFlight = 16;

  alignas(16) double slab_[kThreads][kLines];
};

/// A value of a centroid in the filter's frame.
__device__ __forceinline__ double framed(const FramedCentroids& centroids, int64_t centroid, int dim) {
  return (centroids.values[centroid * centroids.dims + dim] - centroids.frames.centres[dim]) * *centroids.frames.scales;
}

/// A matrix of `kSketchColumns` columns in global memory.
struct Lines {
  const double* values;

  __device__ __forceinline__ double operator()(int line, int column) const {
    return values[line * kSketchColumns + column];
  }
};

}  // namespace flashkmeans::kernels
