// The warp-wide matrix product of sm_75 and later: 16 rows times 8 centroids, 16 dimensions a step.
#pragma once

#include <cstdint>

namespace flashkmeans::kernels::ptx {

/// Four 8 x 8 matrices from shared memory, as fragments. Lane 8 m + i points to row i of matrix m.
__device__ __forceinline__ uint4 load_matrices(const uint4* row) {
  uint4 fragments;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(fragments.x), "=r"(fragments.y), "=r"(fragments.z), "=r"(fragments.w)
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
  return fragments;
}

__device__ __forceinline__ void mma_k8(float* d, uint32_t first_row, uint32_t second_row, uint32_t b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(first_row), "r"(second_row), "r"(b));
}

/// sm_75 has no others.
__device__ constexpr bool takes_half_steps([[maybe_unused]] bool asked) {
#if __CUDA_ARCH__ >= 800
  return asked;
#else
  return true;
#endif
}

template <bool kHalfSteps>
__device__ __forceinline__ void mma(float* d, uint4 a, uint32_t b_low, uint32_t b_high) {
  if constexpr (takes_half_steps(kHalfSteps)) {
    mma_k8(d, a.x, a.y, b_low);
    mma_k8(d, a.z, a.w, b_high);
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
  }
}

}  // namespace flashkmeans::kernels::ptx
