#pragma once

#include "assign/epilogue.cuh"
#include "assign/schedule.cuh"

namespace flashkmeans::kernels {

/// Turns a thread's eight consecutive values of each of its two rows into the fragments of two steps.
__device__ __forceinline__ void to_fragments(uint4 first_row, uint4 second_row, uint4* steps) {
  steps[0] = {first_row.x, second_row.x, first_row.y, second_row.y};
  steps[1] = {first_row.z, second_row.z, first_row.w, second_row.w};
}

/// The first of this thread's two rows within a tile, where a warp has 16. The second is 8 further on.
__device__ __forceinline__ int first_place() { return static_cast<int>(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4); }

struct PairOfRows {
  int32_t rows[2];
  float offsets[2];
  OwnRow own;
};

template <int kRows>
__device__ __forceinline__ PairOfRows load_pair(const FilterArgs& args, const RowTiles<kRows>& work, int place) {
  const int32_t first = work.row(place);
  const int32_t second = work.row(place + 8);
  const PackedNorms first_norms = args.states.norms(first);
  const PackedNorms second_norms = args.states.norms(second);
  const bool odd = threadIdx.x % 2 != 0;
  const int32_t own = odd ? second : first;
  return {{first, second},
          {first_norms.half_square, second_norms.half_square},
          {work.has(odd ? place + 8 : place) ? own : -1, odd ? second_norms : first_norms}};
}

}  // namespace flashkmeans::kernels
