// Rounds a centroid to fp16 and packs it into the filter's tiles.
#pragma once

#include "common/lane_group.cuh"
#include "prepare/centroid_reduction.cuh"
#include "prepare/prepare.hpp"

namespace flashkmeans::kernels {

constexpr uint64_t kFreeSlot = ~uint64_t{0};

__device__ __forceinline__ std::byte* tile_of(const PackArgs& args, int32_t problem, int32_t place) {
  return args.tiles + (int64_t{problem} * args.problem_tiles + place / args.format.centroids) * args.format.bytes();
}

__device__ __forceinline__ float& bias_of(const PackArgs& args, int32_t problem, int32_t place) {
  return args.format.bias(tile_of(args, problem, 0), place);
}

/// Puts a packed centroid in a hash table, where a slot holds half of the hash above the centroid's number.
/// Whenever two equal centroids meet there, the later one is left out. The whole warp calls it together.
__device__ __forceinline__ void exclude_twins(const PackArgs& args, int32_t problem, int32_t k, uint64_t hash) {
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const double* centroids = args.centroids + int64_t{problem} * args.clusters * args.dims;
  auto* table = reinterpret_cast<unsigned long long*>(args.twin_table) + int64_t{problem} * args.twin_slots;
  const uint64_t own = hash >> 32 << 32 | static_cast<uint32_t>(k);
  if (lane == 0) __threadfence();  // Another warp may overwrite this centroid's bias from here on.
  for (;; ++hash) {
    unsigned long long* slot = table + (hash & (args.twin_slots - 1));
    const uint64_t holder = __shfl_sync(kWholeWarp, lane == 0 ? atomicCAS(slot, kFreeSlot, own) : 0, 0);
    if (holder == kFreeSlot) return;
    if ((holder ^ own) >> 32 != 0) continue;
    bool same = true;
    for (int j = lane; j < args.dims; j += kWarp)
      same &= centroids[int64_t{k} * args.dims + j] == centroids[int64_t{static_cast<int32_t>(holder)} * args.dims + j];
    if (!__all_sync(kWholeWarp, same)) continue;
    if (lane != 0) return;
    const int32_t later = greater(k, static_cast<int32_t>(atomicMin(slot, own)));
    __threadfence();
    bias_of(args, problem, later) = kExcludedScore;
    args.twins[int64_t{problem} * args.clusters + later] = 1;
    return;
  }
}

/// By a whole warp. Places from `count` on are padding. `extremes` are the thread block's.
__device__ __forceinline__ void pack_centroid(const PackArgs& args, int32_t problem, int32_t place, int32_t count,
                                              CentroidExtremes& extremes) {
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const bool present = place < count;
  const int32_t k = present && args.plan != nullptr ? args.movers[place] : place;
  const int64_t index = int64_t{problem} * args.clusters + k;
  const double* centroid = args.centroids + index * args.dims;
  const double* centre = args.frames.centres + int64_t{problem} * args.dims;
  const double scale = args.frames.scales[problem];
  std::byte* tile = tile_of(args, problem, place);
  const int in_tile = place % args.format.centroids;
  const auto operands = [&](int pair) { return reinterpret_cast<uint32_t*>(tile + args.format.offset(in_tile, pair)); };
  const int rounded_pairs = round_up(args.dims, 8) / 2;

  double square = 0;
  double folded = 0;
  double residual = 0;
  double raw_square = 0;
  uint64_t hash = 0;
  constexpr int kPairsEach = 2;
  for (int first = lane; first < args.format.depth / 2; first += kPairsEach * kWarp) {
    const auto dim_at = [&](int i) { return 2 * (first + i / 2 * kWarp) + i % 2; };
    double values[2 * kPairsEach];
    double middles[2 * kPairsEach];
#pragma unroll
    for (int i = 0; i < 2 * kPairsEach; ++i) {
      values[i] = present && dim_at(i) < args.dims ? centroid[dim_at(i)] : 0;
      middles[i] = present && dim_at(i) < args.dims ? centre[dim_at(i)] : 0;
    }
    uint32_t bits[kPairsEach] = {};
#pragma unroll
    for (int i = 0; i < 2 * kPairsEach; ++i) {
      const double exact = (values[i] - middles[i]) * scale;
      const __half rounded = __double2half(exact);
      const double kept = __half2float(rounded);
      square = fma(kept, kept, square);
      folded = fma(kept, middles[i], folded);
      residual = fma(exact - kept, exact - kept, residual);
      bits[i / 2] |= static_cast<uint32_t>(__half_as_ushort(rounded)) << 16 * (i % 2);
      if (args.twin_table != nullptr) hash += RandomStream{bits_as<uint64_t>(values[i])}.bits(dim_at(i));
      raw_square = fma(values[i], values[i], raw_square);
      if (present && args.floats.values != nullptr && dim_at(i) < args.dims)
        args.floats.values[index * args.dims + dim_at(i)] = to_float(values[i]);
    }
#pragma unroll
    for (int i = 0; i < kPairsEach; ++i) {
      const int pair = first + i * kWarp;
      if (pair < args.format.depth / 2) *operands(pair) = bits[i] ^ 0x80008000U;
      if (present && args.rounded != nullptr && pair < rounded_pairs)
        reinterpret_cast<uint32_t*>(args.rounded)[index * rounded_pairs + pair] = bits[i];
    }
  }
  square = lane_sum(square);
  folded = args.in_place ? lane_sum(folded) : 0;
  residual = lane_sum(residual);
  if (present && args.floats.norms != nullptr) {
    const float norm = __double2float_ru(sqrt(lane_sum(raw_square)));
    if (lane == 0) args.floats.norms[index] = norm;
  }
  const bool far = !(square < INFINITY);
  for (int pair = lane; far && pair < args.format.depth / 2; pair += kWarp) *operands(pair) = 0;

  if (lane == 0) {
    const bool scored = present && !far;
    if (present && args.twin_table != nullptr) args.twins[index] = 0;
    const float bias = scored ? static_cast<float>(square / 2 + folded) : kExcludedScore;
    const float norm = scored ? sqrtf(static_cast<float>(square)) : 0;
    bias_of(args, problem, place) = bias;
    if (args.sizes != nullptr) {
      args.sizes[int64_t{problem} * args.problem_tiles * args.format.centroids + place] = {
          bias, scored ? norm * (1 + 0x1p-18F) + kSmallestNormal : 0};
    }
    if (far) raise(extremes.any_far, 1);
    if (scored) cover_centroid(extremes, square, residual, args.frames.terms[problem].absolute_residual);
  }
  if (present && args.twin_table != nullptr) exclude_twins(args, problem, k, lane_sum(hash));
}

}  // namespace flashkmeans::kernels
