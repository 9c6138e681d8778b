#pragma once

#include "assign/epilogue.cuh"
#include "assign/raw_rows.hpp"
#include "common/quads.cuh"
#include "prepare/rounding.cuh"

namespace flashkmeans::kernels {

/// Adds four values of a row to its sums, and leaves them as the tensor cores take them.
template <class T>
__device__ __forceinline__ void prepare_words(uint32_t& low, uint32_t& high, float4 centre, float scale,
                                              RoundingSums& sums) {
  const auto stored = bits_as<Quad<T>>(uint2{low, high});
  const float shifted[4] = {to_float(stored.at[0]) - centre.x, to_float(stored.at[1]) - centre.y,
                            to_float(stored.at[2]) - centre.z, to_float(stored.at[3]) - centre.w};
  if constexpr (std::is_same_v<T, Half>) {
    sums.square += RoundingSums::squares(shifted);
  } else {
    const uint2 rounded = sums.round({shifted[0] * scale, shifted[1] * scale, shifted[2] * scale, shifted[3] * scale});
    low = rounded.x;
    high = rounded.y;
  }
}

/// Prepares the fragments of a thread's two rows, which `to_fragments` made of their stored values, and fills in the
/// rows' norms. The whole warp calls it together.
template <class T, int kSteps>
__device__ __forceinline__ void prepare_fragments(const FilterArgs& args, const RawRows& raw, int32_t problem,
                                                  uint4 (&fragments)[kSteps], OwnRow& own, float (&offsets)[2]) {
  const int thread = static_cast<int>(threadIdx.x) % 4;
  const int dims = args.rows.dims;
  const float4* centre = reinterpret_cast<const float4*>(raw.centres + int64_t{problem} * dims) + 2 * thread;
  const auto scale = static_cast<float>(raw.scales[problem]);
  RoundingSums sums[2];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const bool present = step + 2 < kSteps || 8 * (step / 2 * 4 + thread) < dims;
    const float4 middle = present ? centre[step / 2 * 8 + step % 2] : float4{};
    prepare_words<T>(fragments[step].x, fragments[step].z, middle, scale, sums[0]);
    prepare_words<T>(fragments[step].y, fragments[step].w, middle, scale, sums[1]);
  }
  const bool odd = own_of_two() != 0;
  constexpr bool kRounded = !std::is_same_v<T, Half>;
  const RowNorms norms = norms_of(
      {quad_total({sums[0].square, sums[1].square}), kRounded ? quad_total({sums[0].residual, sums[1].residual}) : 0},
      kRounded);
  own.norms = PackedNorms::pack(norms);
  const float other_offset = __shfl_xor_sync(kWholeWarp, norms.half_square, 1);
  offsets[0] = odd ? other_offset : norms.half_square;
  offsets[1] = odd ? norms.half_square : other_offset;
  const bool writes = thread < 2 && own.index >= 0 && blockIdx.y == 0;
  if (writes) args.states.norms(own.index) = own.norms;

  const bool is_far = !(norms.residual < INFINITY);
  const unsigned far = __ballot_sync(kWholeWarp, is_far);
  if (far == 0) return;
  if (writes && is_far) report_if_invalid<T>(args.rows, problem, own.index, raw.counters);
  const unsigned own_far = far >> threadIdx.x % kWarp / 4 * 4;
#pragma unroll
  for (uint4& fragment : fragments) {
    if ((own_far & 1) != 0) fragment.x = fragment.z = 0;
    if ((own_far & 2) != 0) fragment.y = fragment.w = 0;
  }
}

}  // namespace flashkmeans::kernels
