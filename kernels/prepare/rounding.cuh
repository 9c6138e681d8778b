// Rounds a row to fp16 in the filter's frame, and measures what that does to it.
#pragma once

#include "common/lane_group.cuh"
#include "prepare/prepare.hpp"

namespace flashkmeans::kernels {

/// One lane's share of a row's sums.
struct RoundingSums {
  float square = 0;    ///< |x'|^2
  float residual = 0;  ///< |x - x'|^2; not finite if a value does not fit in fp16.

  __device__ __forceinline__ static float squares(const float (&values)[4]) {
    return fmaf(values[3], values[3], fmaf(values[2], values[2], fmaf(values[1], values[1], values[0] * values[0])));
  }

  /// Takes four values in the filter's frame, and returns them in fp16.
  __device__ __forceinline__ uint2 round(const float (&values)[4]) {
    const __half2 low = __floats2half2_rn(values[0], values[1]);
    const __half2 high = __floats2half2_rn(values[2], values[3]);
    const float kept[4] = {__low2float(low), __high2float(low), __low2float(high), __high2float(high)};
    square += squares(kept);
    residual += squares({values[0] - kept[0], values[1] - kept[1], values[2] - kept[2], values[3] - kept[3]});
    return {bits_as<uint32_t>(low), bits_as<uint32_t>(high)};
  }
};

/// From the sums of a whole row. Unless it was `rounded`, the filter reads the row itself.
__device__ __forceinline__ RowNorms norms_of(RoundingSums sums, bool rounded) {
  // Beside the measured residual: centring in float32, and squares that underflow.
  const float residual = fmaf(sqrtf(sums.residual), 1.002F, fmaf(sqrtf(sums.square), 0x1p-22F, 0x1p-50F));
  return residual < INFINITY ? RowNorms{sums.square / 2, rounded ? residual : 0} : RowNorms{0, INFINITY};
}

/// For a row that does not fit in fp16, of any type but float64.
template <class T>
__device__ __forceinline__ void report_if_invalid(const RowBlock& rows, int32_t problem, int32_t row,
                                                  SurveyCounters* counters) {
  if (counters == nullptr) return;
  const T* values = rows.row<T>(problem, row);
  bool finite = true;
#pragma unroll 1
  for (int j = 0; j < rows.dims; ++j) finite &= fabsf(to_float(values[j])) < INFINITY;
  if (!finite) report_row(&counters->bad_row, rows.first_row + row);
}

/// Returns whether the row fits in fp16. If not, its copy is cleared.
__device__ __forceinline__ bool write_norms(const PrepareRowsArgs& args, int32_t row, RoundingSums sums) {
  const RowNorms norms = norms_of(sums, args.copy != nullptr);
  const bool fits = norms.residual < INFINITY;
  args.states.norms(row) = PackedNorms::pack(norms);
  // A row that does not fit must not feed infinities to the filter.
  const int pieces = args.copy != nullptr && !fits ? ceil_div(args.rows.dims, 8) : 0;
#pragma unroll 1
  for (int piece = 0; piece < pieces; ++piece) reinterpret_cast<uint4*>(args.copy)[int64_t{row} * pieces + piece] = {};
  return fits;
}

}  // namespace flashkmeans::kernels
