// The centroids in fp16 about their group's centre, and the axes laid out likewise.
#include "common/dependent_launch.cuh"
#include "common/quads.cuh"
#include "prepare/centroid_reduction.cuh"
#include "search/search.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kGroupThreads = 512;

__device__ __forceinline__ uint32_t& operands_of(uint4* tiles, int dims, int32_t place, int pair) {
  return reinterpret_cast<uint32_t*>(tiles)[operand_offset(dims, place, pair)];
}

__global__ void pack_axes_kernel(const __grid_constant__ Axes axes, int dims) {
  ptx::take_turn();
  const auto pair = static_cast<int>(blockIdx.x);
  const auto column = static_cast<int>(threadIdx.x);
  const auto value = [&](int dim) { return dim < dims && axes.has(column) ? axes.at(dim, column) : 0; };
  operands_of(axes.tiles, dims, column, pair) = two_halves(value(2 * pair), value(2 * pair + 1));
}

/// By a whole warp.
__device__ __forceinline__ void pack_member(const PackGroupsArgs& args, int32_t place, const double* centre,
                                            CentroidExtremes& extremes) {
  const CentroidGroups& groups = args.groups;
  const int32_t member = args.scored_member(place);
  const int pairs = padded_dims(args.dims) / 2;
  double square = 0;
  double residual = 0;
  const auto rounded = [&](int dim) {
    const bool is_present = member >= 0 && dim < args.dims;
    const double exact =
        is_present ? fma(args.centroids[int64_t{member} * args.dims + dim], groups.frame.scale, -centre[dim]) : 0;
    const float kept = __half2float(__double2half(exact));
    square = fma(double{kept}, double{kept}, square);
    residual = fma(exact - kept, exact - kept, residual);
    return kept;
  };
  for (int pair = lane_number(); pair < pairs; pair += kWarp)
    operands_of(groups.tiles, args.dims, place, pair) = two_halves(-rounded(2 * pair), -rounded(2 * pair + 1));
  square = lane_sum(square);
  residual = lane_sum(residual);
  const bool far = !(square < INFINITY);
  for (int pair = lane_number(); far && pair < pairs; pair += kWarp)
    operands_of(groups.tiles, args.dims, place, pair) = 0;
  if (lane_number() != 0) return;
  groups.biases[place] = member >= 0 && !far ? static_cast<float>(square / 2) : kExcludedScore;
  if (far) raise(extremes.any_far, 1);
  if (member >= 0 && !far) cover_centroid(extremes, square, residual, groups.frame.absolute_residual);
}

/// A block takes a group.
__global__ __launch_bounds__(kGroupThreads) void pack_groups_kernel(const __grid_constant__ PackGroupsArgs args) {
  __shared__ CentroidExtremes extremes;
  ptx::take_turn();
  const CentroidGroups& groups = args.groups;
  const int32_t begin = groups.first_cells[blockIdx.x] * kCellPlaces;
  const int32_t end = groups.first_cells[blockIdx.x + 1] * kCellPlaces;
  const int depth = padded_dims(args.dims);
  const int64_t first_value = int64_t{blockIdx.x} * depth;
  if (threadIdx.x == 0) extremes = {};
  // Four threads share a dimension, and add up the members a cell at a time.
  for (int dim = static_cast<int>(threadIdx.x) / 4; dim < depth; dim += kGroupThreads / 4) {
    double sum = 0;
    int count = 0;
    for (int32_t first = begin; first < end; first += kCellPlaces) {
#pragma unroll
      for (int i = 0; i < kCellPlaces; i += 4) {
        const int32_t member = groups.members[first + i + quad_thread()];
        sum += member >= 0 && dim < args.dims ? args.centroids[int64_t{member} * args.dims + dim] : 0;
        count += member >= 0 ? 1 : 0;
      }
    }
    const double mean = lane_sum(sum, 4) / lane_sum(count, 4) * groups.frame.scale;
    if (quad_thread() != 0) continue;
    groups.frame.float_centres[first_value + dim] = static_cast<float>(mean);
    groups.frame.centres[first_value + dim] = args.float_centres ? static_cast<float>(mean) : mean;
  }
  if (groups.tiles == nullptr) return;
  __syncthreads();
  for (int32_t place = begin + static_cast<int>(threadIdx.x) / kWarp; place < end; place += kGroupThreads / kWarp)
    pack_member(args, place, groups.frame.centres + first_value, extremes);
  __syncthreads();
  if (threadIdx.x != 0) return;
  groups.terms[blockIdx.x] = {extremes, groups.frame.accumulation, 0, groups.frame.absolute_residual, 0x1p-126F};
  groups.radii[blockIdx.x] =
      extremes.any_far != 0 ? INFINITY : (extremes.norm + extremes.residual) * (1 + 0x1p-9F) * groups.to_global;
}

}  // namespace

void pack_axes(const Launch& launch, const Axes& axes, int32_t dims) {
  launch_dependent(launch, pack_axes_kernel,
                   {dim3(padded_dims(dims) / 2), round_up(axes.first + axes.count, kCellPlaces)}, axes, dims);
}

void pack_groups(const Launch& launch, const PackGroupsArgs& args) {
  launch_dependent(launch, pack_groups_kernel, {dim3(args.groups.count), kGroupThreads}, args);
}

}  // namespace flashkmeans::kernels
