// Chooses each problem's centre and scale from a sample of its rows. They only affect speed, and medians of means
// keep an outlier from spoiling that.
#include <cfloat>

#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "prepare/prepare.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kSamples = 5;
constexpr int kSampleRows = 16;
constexpr int kColumnsAtOnce = 128;
/// The widest column's typical deviation lands near 2^4, far from both ends of fp16's range.
constexpr int kTypicalExponent = 4;

__device__ __forceinline__ double median(const double (&values)[kSamples][kColumnsAtOnce], int column) {
  const auto at = [&](int sample) { return values[sample][column]; };
  const double a = fmax(fmin(at(0), at(1)), fmin(at(2), at(3)));
  const double b = fmin(fmax(at(0), at(1)), fmax(at(2), at(3)));
  return fmax(fmin(a, b), fmin(fmax(a, b), at(4)));
}

/// A nearby centre that the rows' own type, or fp16 for rows read in place, can be shifted by cheaply.
template <class T>
__device__ __forceinline__ double usable_centre(double centre, bool in_place) {
  if constexpr (sizeof(T) == 1) return rint(centre);
  if constexpr (sizeof(T) == 8) return centre;
  return in_place ? __half2float(__double2half(centre)) : static_cast<float>(centre);
}

template <class T>
__global__ __launch_bounds__(kSamples* kColumnsAtOnce) void choose_frames_kernel(
    const __grid_constant__ FrameArgs args) {
  __shared__ double means[kSamples][kColumnsAtOnce];
  __shared__ double deviations[kSamples][kColumnsAtOnce];
  __shared__ const T* sampled[kSampleRows][kSamples];
  __shared__ unsigned widest_key;
  __shared__ unsigned fallback_key;
  __shared__ float centre_square;
  ptx::take_turn();
  const RowBlock& rows = args.rows;
  const auto problem = static_cast<int32_t>(blockIdx.x);
  const int32_t begin = rows.begin(problem);
  const int32_t count = rows.end(problem) - begin;
  const int sample = static_cast<int>(threadIdx.x) / kColumnsAtOnce;
  const int column = static_cast<int>(threadIdx.x) % kColumnsAtOnce;
  if (threadIdx.x == 0) {
    widest_key = fallback_key = 0;
    centre_square = 0;
  }
  if (column < kSampleRows) {
    const int64_t place = int64_t{count} * (column * kSamples + sample) / (kSamples * kSampleRows);
    sampled[column][sample] = rows.row<T>(problem, begin + static_cast<int32_t>(place));
  }
  __syncthreads();
  const T* first_row = rows.row<T>(problem, begin);
  const double divisor =
      args.unit_rows && count > 0 ? warp_unit_divisor(rows.dims, [&](int j) { return to_double(first_row[j]); }) : 1.0;

  for (int dim = column; dim < round_up(rows.dims, kColumnsAtOnce); dim += kColumnsAtOnce) {
    const bool present = dim < rows.dims && count > 0;
    double values[kSampleRows];
    double mean = 0;
#pragma unroll
    for (int i = 0; i < kSampleRows; ++i) values[i] = present ? to_double(sampled[i][sample][dim]) : 0;
#pragma unroll
    for (double& value : values) {
      if (!is_valid_value(value)) value = 0;
      mean += args.centred ? value / kSampleRows : 0;
    }
    double deviation = 0;
#pragma unroll
    for (const double value : values) deviation += fabs(value - mean) / kSampleRows;
    __syncthreads();
    means[sample][column] = mean;
    deviations[sample][column] = deviation;
    __syncthreads();
    if (sample != 0) continue;

    // A centre that the sample cannot tell from zero would only lengthen the centroids.
    const double spread = median(deviations, column);
    const double middle = median(means, column);
    const double centre = fabs(middle) < 0.5 * spread ? 0 : usable_centre<T>(middle, args.in_place);
    atomicMax(&widest_key, magnitude_key(spread));
    atomicMax(&fallback_key, magnitude_key(fabs(centre) + deviation));
    const float square = lane_sum(static_cast<float>(centre * centre));  // A float's atomic add is a loop.
    if (args.in_place && column % kWarp == 0) atomicAdd(&centre_square, square);
    if (dim >= rows.dims) continue;
    const int64_t at = int64_t{problem} * rows.dims + dim;
    args.frames.centres[at] = centre;
    args.frames.float_centres[at] = static_cast<float>(centre);
    args.frames.half_centres[at] = __half_as_ushort(__double2half(centre));
    args.origins[at] = present ? to_double(first_row[dim]) / divisor : 0;
  }
  __syncthreads();
  if (threadIdx.x != 0) return;

  const unsigned key = widest_key != 0 ? widest_key : fallback_key;
  const int limit = sizeof(T) == 8 ? 1000 : 120;
  int exponent = key == 0 ? 0 : kTypicalExponent - (static_cast<int>(key >> 20) - 1023);
  exponent = args.in_place ? 0 : args.unit_rows ? 8 : greater(-limit, lesser(exponent, args.centred ? limit : 14));
  const auto dims = static_cast<float>(rows.dims);
  const float underflow = fmaxf(FLT_MIN, ldexpf(dims, greater(-200, lesser(200, 2 * exponent - 1074))));
  args.frames.scales[problem] = ldexp(1.0, exponent);
  args.frames.terms[problem] = {{},
                                args.accumulation,
                                1.01F * sqrtf(centre_square),
                                1.01F * (sqrtf(dims) * 0x1p-25F + sqrtf(2 * underflow)),
                                underflow};
  args.frames.reductions[problem] = {};
}

}  // namespace

void choose_frames(const Launch& launch, const FrameArgs& args) {
  with_element(args.rows.type, [&]<class T>(T) {
    launch_dependent(launch, choose_frames_kernel<T>, {dim3(args.rows.problems), kSamples * kColumnsAtOnce}, args);
  });
}

}  // namespace flashkmeans::kernels
