#pragma once

#include "common/lane_group.cuh"

namespace flashkmeans::kernels {

/// A bit for each row of a span, in shared memory. Even if few rows need work, most warps have one, so a block first
/// marks and lists them, and then gives its threads one each.
template <int kMostRows>
class RowMarks {
 public:
  /// The whole warp calls it together, with consecutive places from a multiple of 32, and such a multiple to add.
  __device__ __forceinline__ void mark(unsigned place, unsigned offset, bool marked) {
    const unsigned word = __ballot_sync(kWholeWarp, marked);
    if (threadIdx.x % kWarp == 0) words_[place / kWarp + offset / kWarp] = word;
  }

  /// Between two barriers, the whole block appends the marked places to a list that grows in the direction of `step`.
  __device__ __forceinline__ void list(int rows, int16_t* places, int step, int* count) const {
#pragma unroll 1
    for (auto index = static_cast<int>(threadIdx.x); index * kWarp < rows; index += static_cast<int>(blockDim.x)) {
      unsigned word = words_[index];
      if (word == 0) continue;
      int16_t* next = places + step * atomicAdd(count, __popc(word));
#pragma unroll 1
      for (; word != 0; word &= word - 1, next += step)
        *next = static_cast<int16_t>(index * kWarp + __ffs(static_cast<int>(word)) - 1);
    }
  }

 private:
  unsigned words_[kMostRows / kWarp];
};

}  // namespace flashkmeans::kernels
