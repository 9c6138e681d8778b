// Hopper's instructions for rows that are read as they are stored, in fp16 or bfloat16.
#pragma once

#include <type_traits>

#include "base/element.hpp"
#include "ptx/mma.cuh"
#include "ptx/wgmma.cuh"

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

/// `multiply_tile` for 64 centroids.
template <class T, int kSteps>
__device__ __forceinline__ void multiply_tile_of(float (&d)[32], const uint4 (&a)[kSteps], uint32_t tile) {
  if constexpr (std::is_same_v<T, Half>) {
    multiply_tile(d, a, tile);
  } else {
    const uint64_t descriptor = tile_descriptor(tile, 64);
    pin(d);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#define FK_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {"
          "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"
          "%28,%29,%30,%31"
          "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
          : FK_4(0), FK_4(4), FK_4(8), FK_4(12), FK_4(16), FK_4(20), FK_4(24), FK_4(28)
          : "r"(a[step].x), "r"(a[step].y), "r"(a[step].z), "r"(a[step].w),
            "l"(descriptor + static_cast<uint64_t>(step * 128)));
#undef FK_4
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    wait_for_product(d);
  }
}

/// Into the L2 cache. The address and the size are multiples of 16.
__device__ __forceinline__ void prefetch_bulk(const void* memory, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(memory), "r"(bytes));
}

}  // namespace flashkmeans::kernels::ptx
