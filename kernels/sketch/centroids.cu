// Sketches the centroids in float64, and packs them into tiles for the filter. A block takes eight.
#include "common/dependent_launch.cuh"
#include "prepare/centroid_reduction.cuh"
#include "sketch/product.cuh"

namespace flashkmeans::kernels {
namespace {

/// By a whole warp, whose lanes have four `columns` each. `square` is the centroid's.
__device__ __forceinline__ void pack_sketch(const SketchCentroidsArgs& args, int32_t place, double (&columns)[4],
                                            double square, CentroidExtremes& extremes) {
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  double explained = 0;
  for (const double column : columns) explained = fma(column, column, explained);
  const double remainder = sqrt(fmax(0.0, square - lane_sum(explained)));
  if (lane == kWarp - 1) columns[3] = remainder;

  uint32_t negated[2] = {};
  double kept_square = 0;
  double residual = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const __half rounded = __double2half(-columns[i]);
    const double kept = -__half2float(rounded);
    kept_square = fma(kept, kept, kept_square);
    residual = fma(columns[i] - kept, columns[i] - kept, residual);
    negated[i / 2] |= static_cast<uint32_t>(__half_as_ushort(rounded)) << 16 * (i % 2);
  }
  kept_square = lane_sum(kept_square);
  const double moved = fma(sqrt(square), double{kCentroidSketchError}, sqrt(lane_sum(residual)));
  const bool is_present = place < args.centroids.clusters && (args.twins == nullptr || args.twins[place] == 0);
  const bool is_scored = is_present && kept_square + square < INFINITY;
  std::byte* tile = args.tiles + int64_t{place / args.format.centroids} * args.format.bytes();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    *reinterpret_cast<uint32_t*>(tile + args.format.offset(place % args.format.centroids, 2 * lane + i)) =
        is_scored ? negated[i] : 0;
  }
  if (lane != 0) return;
  args.format.bias(args.tiles, place) = is_scored ? static_cast<float>(kept_square / 2) : kExcludedScore;
  args.remainders[place] =
      is_scored ? __double2float_ru(fma(sqrt(square), double{kCentroidSketchError}, remainder)) : INFINITY;
  if (is_present && !is_scored) raise(extremes.any_far, 1);
  if (is_scored) cover_centroid(extremes, kept_square, moved * moved, args.centroids.frames.terms->absolute_residual);
}

__global__ __launch_bounds__(LineProduct::kThreads) void sketch_centroids_kernel(
    const __grid_constant__ SketchCentroidsArgs args) {
  __shared__ LineProduct product;
  __shared__ CentroidExtremes extremes;
  ptx::take_turn();
  const FramedCentroids& centroids = args.centroids;
  const int32_t first = static_cast<int32_t>(blockIdx.x) * LineProduct::kLines;
  const auto value = [&](int line, int dim) {
    return framed(centroids, lesser(first + line, centroids.clusters - 1), dim);
  };
  if (threadIdx.x == 0) extremes = {};
  product.multiply(centroids.dims, value, Lines{args.axes});

  if (const int line = static_cast<int>(threadIdx.x) / kWarp; line < LineProduct::kLines) {
    const int lane = static_cast<int>(threadIdx.x) % kWarp;
    double square = 0;
#pragma unroll 8
    for (int dim = lane; dim < centroids.dims; dim += kWarp) square = fma(value(line, dim), value(line, dim), square);
    double columns[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) columns[i] = product.at(line, 4 * lane + i);
    pack_sketch(args, first + line, columns, lane_sum(square), extremes);
  }
  __syncthreads();
  Frames frames = centroids.frames;
  if (threadIdx.x != 0 || !arrives_last(*frames.reductions, extremes, static_cast<int>(gridDim.x))) return;
  *args.terms = {{}, args.accumulation, 0, frames.terms->absolute_residual, frames.terms->underflow};
  args.left->active = 1;
  frames.terms = args.terms;
  close_reduction(frames, 0);
}

}  // namespace

void sketch_centroids(const Launch& launch, const SketchCentroidsArgs& args) {
  launch_dependent(launch, sketch_centroids_kernel, {dim3(args.places / LineProduct::kLines), LineProduct::kThreads},
                   args);
}

}  // namespace flashkmeans::kernels
