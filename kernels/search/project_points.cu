// Projects the groups' centres and the centroids. It is done in float64, so that only the last rounding counts.
#include "common/dependent_launch.cuh"
#include "prepare/centroid_reduction.cuh"
#include "search/projected_rows.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kPointsAtOnce = 8;
constexpr int kSlabDims = 128;
constexpr int kMostColumns = 256;

enum class Points { centres, centroids, codes };

/// A point's projection, as a warp holds it.
struct Projected {
  const double* along;
  double remainder;
  bool is_scored;
};

/// Where the bytes of a point go. A thread of the sweep sees one cell of a tile, but takes turns at the centres.
class PointBytes {
 public:
  __device__ __forceinline__ PointBytes(uint4* tiles, int32_t point, int steps, bool is_centre, bool for_wgmma)
      : tile_(reinterpret_cast<std::byte*>(tiles) + int64_t{point / kSweepTile} * kSweepTile * 32 * steps),
        column_(is_centre ? tile_column(point % 4, point % kSweepTile / 4)
                          : tile_column(point % kSweepTile / kCellPlaces, point % kCellPlaces)),
        steps_(steps),
        for_wgmma_(for_wgmma && !is_centre) {}

  template <class Value>
  __device__ __forceinline__ void set(int index, Value value) const {
    *reinterpret_cast<Value*>(tile_ + projected_offset(column_, index * sizeof(Value), steps_, for_wgmma_)) = value;
  }

 private:
  std::byte* tile_;
  int column_;
  int steps_;
  bool for_wgmma_;
};

template <bool kCentres>
__device__ __forceinline__ void write_halves(const PackGroupsArgs& args, int32_t point, const Projected& projected) {
  const Projection& projection = args.projection;
  const double remainder = !kCentres || projection.centres_have_remainders ? projected.remainder : 0;
  const auto rounded = [&](int column) {
    return __double2half(!projected.is_scored ? 0 : column == kRemainderColumn ? -remainder : -projected.along[column]);
  };
  double square = 0;
  for (int column = lane_number(); column < projection.depth; column += kWarp) {
    const double value = __half2float(rounded(column));
    square = fma(value, value, square);
  }
  square = lane_sum(square);
  const __half2 bias = split_downwards(projected.is_scored ? __double2float_rd(square / 2) : kOutOfReach);
  // A centre's score takes no limit.
  const __half2 factors = kCentres ? __floats2half2_rn(0, 0) : __floats2half2_rn(kHighFactor, 1);
  const PointBytes bytes(kCentres ? projection.centres : projection.centroids, point, projection.depth / 16, kCentres,
                         args.for_wgmma);
  for (int column = lane_number(); column < projection.depth; column += kWarp) {
    const __half2 leading = column < 2 ? bias : factors;
    bytes.set(column, column >= kRemainderColumn ? rounded(column)
                      : column % 2 == 0          ? __low2half(leading)
                                                 : __high2half(leading));
  }
}

__device__ __forceinline__ void write_code(const PackGroupsArgs& args, int32_t point, const Projected& projected) {
  const Codes& codes = args.codes;
  const CodeColumns columns = codes.columns;
  const PointBytes bytes(codes.centroids, point, columns.depth / 32, false, args.for_wgmma);
  int32_t square = 0;
  double residual = 0;
  for (int column = columns.first_remainder() + lane_number(); column < columns.depth; column += kWarp) {
    const double steps = column < columns.first_axis()
                             ? columns.of_remainder(projected.remainder * codes.steps_per_unit)
                             : projected.along[column] * codes.steps_per_unit;
    const double clamped = projected.is_scored ? fmin(fmax(steps, -1.0 * kLargestCode), 1.0 * kLargestCode) : 0;
    const auto code = static_cast<int32_t>(rint(clamped));
    square += code * code;
    residual = fma(clamped - code, clamped - code, residual);
    bytes.set(code_byte(column), static_cast<int8_t>(-code));
  }
  square = lane_sum(square);
  residual = lane_sum(residual);
  if (lane_number() < columns.first_remainder()) {
    const int of_square = projected.is_scored ? columns.of_square(lane_number(), square) : kLargestCode;
    bytes.set(code_byte(lane_number()), static_cast<int8_t>(of_square));
  }
  const float length = __double2float_ru(sqrt(residual));
  if (lane_number() == 0 && length > __ldcg(codes.residual)) raise(*codes.residual, length);
}

template <int kColumns>
struct Shared {
  alignas(16) double values[kSlabDims][kPointsAtOnce];
  double along[kPointsAtOnce][kColumns];
  double squares[kPointsAtOnce];
};

/// A thread takes a column of the eight points from `first`.
template <Points kPoints, int kColumns>
__device__ __forceinline__ void project(const PackGroupsArgs& args, int32_t first, Shared<kColumns>& shared) {
  constexpr bool kCentres = kPoints == Points::centres;
  auto& [values, along, squares] = shared;
  const SearchFrame& frame = args.projection.frame;
  const Axes& axes = kPoints == Points::codes ? args.codes.axes : args.projection.axes;
  const auto column = static_cast<int>(threadIdx.x);
  const int warp = column / kWarp;
  const int warps = static_cast<int>(blockDim.x) / kWarp;
  const auto source_of = [&](int i) -> const double* {
    const int32_t point = !kCentres ? args.scored_member(first + i) : first + i < args.groups.count ? first + i : -1;
    if (point < 0) return nullptr;
    return kCentres ? args.groups.frame.centres + int64_t{point} * padded_dims(args.dims)
                    : args.centroids + int64_t{point} * args.dims;
  };
  const double scale = kCentres ? args.groups.to_global : frame.scale;
  double own_along[kPointsAtOnce] = {};
  for (int base = 0; base < args.dims; base += kSlabDims) {
    const int slab = lesser(kSlabDims, args.dims - base);
    for (int i = warp; i < kPointsAtOnce; i += warps) {
      const double* source = source_of(i);
      double square = 0;
#pragma unroll
      for (int j = lane_number(); j < kSlabDims; j += kWarp) {
        values[j][i] = source != nullptr && j < slab ? fma(source[base + j], scale, -frame.centres[base + j]) : 0;
        square = fma(values[j][i], values[j][i], square);
      }
      square = lane_sum(square);
      if (lane_number() == 0) squares[i] = base == 0 ? square : squares[i] + square;
    }
    __syncthreads();
#pragma unroll 32
    for (int j = 0; j < (axes.has(column) ? slab : 0); ++j) {
      const double axis = axes.at(base + j, column);
#pragma unroll
      for (int i = 0; i < kPointsAtOnce; ++i) own_along[i] = fma(values[j][i], axis, own_along[i]);
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kPointsAtOnce; ++i) along[i][column] = own_along[i];
  __syncthreads();
  for (int i = warp; i < kPointsAtOnce; i += warps) {
    double explained = 0;
    for (int other = lane_number(); other < warps * kWarp; other += kWarp)
      explained = fma(along[i][other], along[i][other], explained);
    const bool is_present = source_of(i) != nullptr;
    const Projected projected = {along[i], sqrt(fmax(0.0, squares[i] - lane_sum(explained))),
                                 is_present && squares[i] < 2.0 * kFarthestRival * kFarthestRival};
    if constexpr (kPoints == Points::codes) {
      write_code(args, first + i, projected);
    } else {
      write_halves<kCentres>(args, first + i, projected);
    }
    if (kCentres && !projected.is_scored && lane_number() == 0)
      args.groups.radii[first + i] = is_present ? INFINITY : 0;
  }
}

/// The first `centres` points are the groups' centres, which are too few to keep the card busy alone.
template <Points kPoints>
__global__ __launch_bounds__(kMostColumns) void project_points_kernel(const __grid_constant__ PackGroupsArgs args,
                                                                      int32_t centres) {
  __shared__ Shared<kPoints == Points::codes ? kMostColumns : kSlabDims> shared;
  ptx::take_turn();
  const int32_t first = static_cast<int32_t>(blockIdx.x) * kPointsAtOnce;
  first < centres ? project<Points::centres>(args, first, shared) : project<kPoints>(args, first - centres, shared);
}

}  // namespace

void project_points(const Launch& launch, const PackGroupsArgs& args) {
  const bool is_coded = args.codes.centroids != nullptr;
  const int32_t centres = round_up(args.groups.count, kSweepTile);
  const int32_t places =
      is_coded || args.projection.centroids != nullptr ? round_up(args.groups.cells * kCellPlaces, kSweepTile) : 0;
  launch_dependent(
      launch, is_coded ? project_points_kernel<Points::codes> : project_points_kernel<Points::centroids>,
      {dim3((centres + places) / kPointsAtOnce), greater(is_coded ? args.codes.columns.depth : 0, kSlabDims)}, args,
      centres);
}

}  // namespace flashkmeans::kernels
