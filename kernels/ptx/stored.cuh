// Hopper's instructions for rows that are read where they are stored.
#pragma once

#include <type_traits>

#include "base/element.hpp"
#include "ptx/mma.cuh"

namespace flashkmeans::kernels::ptx {

template <class T>
__device__ __forceinline__ void mma_of(float* d, uint4 a, uint32_t b_low, uint32_t b_high) {
  if constexpr (std::is_same_v<T, Half>) {
    mma<false>(d, a, b_low, b_high);
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
  }
}

/// Of two pairs, rounded to their type.
template <class T>
__device__ __forceinline__ uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  if constexpr (std::is_same_v<T, Half>) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

/// Of memory that the kernel does not write.
__device__ __forceinline__ uint4 load_evicting_first(const uint4* memory) {
  uint64_t policy = 0;
  uint4 words;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm("ld.global.nc.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
      : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
      : "l"(memory), "l"(policy));
  return words;
}

/// Into the L2 cache. The address and the size are multiples of 16.
__device__ __forceinline__ void prefetch_bulk(const void* memory, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(memory), "r"(bytes));
}

}  // namespace flashkmeans::kernels::ptx
