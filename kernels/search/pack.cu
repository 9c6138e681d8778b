// The centroids as the search reads them: in fp16 about their group's centre, and projected.
#include "base/principal_axes.hpp"
#include "common/dependent_launch.cuh"
#include "prepare/centroid_reduction.cuh"
#include "search/projected_rows.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kGroupThreads = 512;
constexpr int kAxes = PrincipalAxes::kMost;
constexpr int kPointsAtOnce = 8;

/// Where two dimensions of a place lie in the tiles of cells.
__device__ __forceinline__ uint32_t& operands_of(uint4* tiles, int dims, int32_t place, int pair) {
  const int64_t chunk = int64_t{place / kCellPlaces} * ceil_div(dims, kChunkDims) + pair / 16;
  return reinterpret_cast<uint32_t*>(tiles)[(chunk * kCellPlaces + place % kCellPlaces) * 16 + pair % 16];
}

__device__ __forceinline__ float axis_value(const Projection& projection, int dims, int dim, int column) {
  const bool is_axis = dim < dims && column >= kLeadingColumns && column < projection.depth;
  return is_axis ? projection.axes[dim * kAxes + column - kLeadingColumns] : 0;
}

__global__ void pack_axes_kernel(const __grid_constant__ Projection projection, int dims) {
  ptx::take_turn();
  const auto pair = static_cast<int>(blockIdx.x);
  const auto column = static_cast<int>(threadIdx.x);
  operands_of(projection.axis_tiles, dims, column, pair) =
      two_halves(axis_value(projection, dims, 2 * pair, column), axis_value(projection, dims, 2 * pair + 1, column));
}

/// -1 for padding, and for a centroid that repeats an earlier one.
__device__ __forceinline__ int32_t scored_member(const PackGroupsArgs& args, int32_t place) {
  const int32_t member = place < args.groups.cells * kCellPlaces ? args.groups.members[place] : -1;
  return member >= 0 && args.twins != nullptr && args.twins[member] != 0 ? -1 : member;
}

/// By a whole warp.
__device__ __forceinline__ void pack_member(const PackGroupsArgs& args, int32_t place, const double* centre,
                                            CentroidExtremes& extremes) {
  const CentroidGroups& groups = args.groups;
  const int32_t member = scored_member(args, place);
  const int pairs = round_up(args.dims, kChunkDims) / 2;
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
  const int depth = round_up(args.dims, kChunkDims);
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

/// Writes one point's columns. `along` holds its products with the axes, and `squares` its square in parts.
template <bool kCentres>
__device__ __forceinline__ void write_projected(const PackGroupsArgs& args, int32_t point, bool is_present,
                                                const double* along, const double* squares) {
  const Projection& projection = args.projection;
  double square = 0;
  double explained = 0;
  for (int column = lane_number(); column < kAxes; column += kWarp) {
    square += squares[column];
    explained = fma(along[column], along[column], explained);
  }
  square = lane_sum(square);
  const double remainder = sqrt(fmax(0.0, square - lane_sum(explained)));
  const bool is_scored = is_present && square < 2.0 * kFarthestRival * kFarthestRival;
  const auto rounded = [&](int column) {
    return __double2half(!is_scored ? 0 : column == kRemainderColumn ? -remainder : -along[column]);
  };
  double kept = 0;
  for (int column = lane_number(); column < kAxes; column += kWarp) {
    const double value = __half2float(rounded(column));
    kept = fma(value, value, kept);
  }
  kept = lane_sum(kept);
  const __half2 bias = split_downwards(is_scored ? __double2float_rd(kept / 2) : kOutOfReach);
  // A centre's score takes no limit.
  const __half2 factors = kCentres ? __floats2half2_rn(0, 0) : __floats2half2_rn(kHighFactor, 1);
  const int in_tile = point % kSweepTile;
  const int tile_place = kCentres ? tile_column(in_tile % 4, in_tile / 4) : tile_column(in_tile / 32, in_tile % 32);
  __half* tile = reinterpret_cast<__half*>(kCentres ? projection.centres : projection.centroids) +
                 int64_t{point - in_tile} * projection.depth;
  for (int column = lane_number(); column < projection.depth; column += kWarp) {
    const __half2 leading = column < 2 ? bias : factors;
    tile[projected_offset(tile_place, column, projection.depth, !kCentres && projection.for_wgmma)] =
        column >= kRemainderColumn ? rounded(column)
        : column % 2 == 0          ? __low2half(leading)
                                   : __high2half(leading);
  }
  if (kCentres && !is_scored && lane_number() == 0) args.groups.radii[point] = is_present ? INFINITY : 0;
}

/// In float64, so that only the last rounding counts. A thread takes a column of eight points.
template <bool kCentres>
__global__ __launch_bounds__(kAxes) void project_points_kernel(const __grid_constant__ PackGroupsArgs args) {
  __shared__ __align__(16) double values[kAxes][kPointsAtOnce];
  __shared__ double along[kPointsAtOnce][kAxes];
  __shared__ double squares[kPointsAtOnce][kAxes];
  ptx::take_turn();
  const Projection& projection = args.projection;
  const auto column = static_cast<int>(threadIdx.x);
  const int32_t first = static_cast<int32_t>(blockIdx.x) * kPointsAtOnce;
  const auto source_of = [&](int i) -> const double* {
    const int32_t point = !kCentres ? scored_member(args, first + i) : first + i < args.groups.count ? first + i : -1;
    if (point < 0) return nullptr;
    return kCentres ? args.groups.frame.centres + int64_t{point} * round_up(args.dims, kChunkDims)
                    : args.centroids + int64_t{point} * args.dims;
  };
  const double scale = kCentres ? args.groups.to_global : projection.frame.scale;
  double own_along[kPointsAtOnce] = {};
  double own_squares[kPointsAtOnce] = {};
  for (int base = 0; base < args.dims; base += kAxes) {
    const int dim = base + column;
#pragma unroll
    for (int i = 0; i < kPointsAtOnce; ++i) {
      const double* source = source_of(i);
      const double value =
          source != nullptr && dim < args.dims ? fma(source[dim], scale, -projection.frame.centres[dim]) : 0;
      values[column][i] = value;
      own_squares[i] = fma(value, value, own_squares[i]);
    }
    __syncthreads();
    const int slab = column < projection.depth ? lesser(kAxes, args.dims - base) : 0;
#pragma unroll 8
    for (int j = 0; j < slab; ++j) {
      const double axis = axis_value(projection, args.dims, base + j, column);
#pragma unroll
      for (int i = 0; i < kPointsAtOnce; ++i) own_along[i] = fma(values[j][i], axis, own_along[i]);
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kPointsAtOnce; ++i) {
    along[i][column] = own_along[i];
    squares[i][column] = own_squares[i];
  }
  __syncthreads();
  for (int i = column / kWarp; i < kPointsAtOnce; i += kAxes / kWarp)
    write_projected<kCentres>(args, first + i, source_of(i) != nullptr, along[i], squares[i]);
}

}  // namespace

void pack_axes(const Launch& launch, const Projection& projection, int32_t dims) {
  launch_dependent(launch, pack_axes_kernel, {dim3(round_up(dims, kChunkDims) / 2), kAxes}, projection, dims);
}

void pack_groups(const Launch& launch, const PackGroupsArgs& args) {
  const auto blocks = [](int32_t points) { return dim3(round_up(points, kSweepTile) / kPointsAtOnce); };
  launch_dependent(launch, pack_groups_kernel, {dim3(args.groups.count), kGroupThreads}, args);
  launch_dependent(launch, project_points_kernel<true>, {blocks(args.groups.count), kAxes}, args);
  if (args.groups.tiles != nullptr && args.projection.centroids != nullptr)
    launch_dependent(launch, project_points_kernel<false>, {blocks(args.groups.cells * kCellPlaces), kAxes}, args);
}

}  // namespace flashkmeans::kernels
