// Distances between single rows and centroids as the filter sees them, without the tensor cores.
#pragma once

#include "common/lane_group.cuh"

namespace flashkmeans::kernels {

constexpr int kDistanceLanes = 8;

/// |x' - c'|^2 for two centroids, by `kDistanceLanes` lanes. `args` has `rows`, `rounded` and
/// `folded_centre` as `SkipArgs` does.
template <class Args>
__device__ __forceinline__ float2 rounded_squares(const Args& args, int32_t row, int2 centroids) {
  const auto* values = reinterpret_cast<const uint4*>(args.rows.template row<Half>(0, row));
  const auto* a = reinterpret_cast<const uint4*>(args.rounded + int64_t{centroids.x} * args.rows.dims);
  const auto* b = reinterpret_cast<const uint4*>(args.rounded + int64_t{centroids.y} * args.rows.dims);
  float2 sums = {};
  constexpr int kInFlight = 2;
  const int pieces = args.rows.dims / 8;
#pragma unroll 1
  for (int first = static_cast<int>(threadIdx.x) % kDistanceLanes; first < pieces;
       first += kInFlight * kDistanceLanes) {
    uint4 x[kInFlight] = {};
    uint4 of_a[kInFlight] = {};
    uint4 of_b[kInFlight] = {};
    uint4 centre[kInFlight] = {};
#pragma unroll
    for (int part = 0; part < kInFlight; ++part) {
      const int piece = first + part * kDistanceLanes;
      if (piece >= pieces) break;
      x[part] = values[piece];
      of_a[part] = a[piece];
      of_b[part] = b[piece];
      if (args.folded_centre != nullptr) centre[part] = reinterpret_cast<const uint4*>(args.folded_centre)[piece];
    }
    const auto minus = [](float2 two, uint32_t two_others) {
      const float2 other = __half22float2(bits_as<__half2>(two_others));
      return float2{two.x - other.x, two.y - other.y};
    };
    const auto add_squares = [](float2 two, float sum) { return fmaf(two.x, two.x, fmaf(two.y, two.y, sum)); };
    const auto add = [&](uint32_t two_values, uint32_t two_middles, uint32_t two_of_a, uint32_t two_of_b) {
      const float2 centred = minus(__half22float2(bits_as<__half2>(two_values)), two_middles);
      sums = {add_squares(minus(centred, two_of_a), sums.x), add_squares(minus(centred, two_of_b), sums.y)};
    };
#pragma unroll
    for (int part = 0; part < kInFlight; ++part) {
      add(x[part].x, centre[part].x, of_a[part].x, of_b[part].x);
      add(x[part].y, centre[part].y, of_a[part].y, of_b[part].y);
      add(x[part].z, centre[part].z, of_a[part].z, of_b[part].z);
      add(x[part].w, centre[part].w, of_a[part].w, of_b[part].w);
    }
  }
  return {lane_sum(sums.x, kDistanceLanes), lane_sum(sums.y, kDistanceLanes)};
}

}  // namespace flashkmeans::kernels
