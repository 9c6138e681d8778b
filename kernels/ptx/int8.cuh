// Products of 8-bit tiles in shared memory. A tile is rows of 128 bytes, whose 16-byte pieces are swizzled by row.
#pragma once

#include <cstdint>

#include "ptx/async.cuh"

namespace flashkmeans::kernels::ptx {

constexpr int kCodeRowBytes = 128;

__device__ __forceinline__ uint32_t swizzled(int row, int piece) {
  return row * kCodeRowBytes + ((piece ^ (row % 8)) << 4);
}

/// Writes zeros unless `present`. Cards before sm_80 copy at once.
__device__ __forceinline__ void stage_piece(uint32_t to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
  copy_async_16(to, from, present);
#else
  const uint4 piece = present ? *static_cast<const uint4*>(from) : uint4{};
  asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(to), "r"(piece.x), "r"(piece.y), "r"(piece.z), "r"(piece.w)
               : "memory");
#endif
}

template <class EightBytes>
__device__ __forceinline__ void stage_pair(EightBytes* to, const EightBytes* from) {
#if __CUDA_ARCH__ >= 800
  copy_async_8(shared_address(to), from);
#else
  *to = *from;
#endif
}

__device__ __forceinline__ void close_stage() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all but this thread's latest `kPending` stages.
template <int kPending>
__device__ __forceinline__ void wait_for_stages() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

__device__ __forceinline__ uint4 load_matrices(uint32_t address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(address)
               : "memory");
  return m;
}

__device__ __forceinline__ void mma_int8(int32_t* d, uint4 a, uint32_t b_low, uint32_t b_high) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
#else
  const auto quarter = [](int32_t* two, uint32_t rows, uint32_t columns) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(two[0]), "+r"(two[1])
        : "r"(rows), "r"(columns));
  };
  quarter(d, a.x, b_low);
  quarter(d + 2, a.y, b_low);
  quarter(d, a.z, b_high);
  quarter(d + 2, a.w, b_high);
#endif
}

/// Each warp multiplies its 16 of the 128 `rows` by the 128 `columns`.
__device__ __forceinline__ void multiply_codes_by_warp(int32_t (&d)[64], uint32_t rows, uint32_t columns, bool adds) {
  const int lane = static_cast<int>(threadIdx.x) % 32;
#pragma unroll
  for (int32_t& value : d) value = adds ? value : 0;
#pragma unroll 1
  for (int piece = 0; piece < 8; piece += 2) {
    const uint4 a =
        load_matrices(rows + swizzled(static_cast<int>(threadIdx.x) / 32 * 16 + lane % 16, piece + lane / 16));
#pragma unroll
    for (int pair = 0; pair < 8; ++pair) {
      const uint4 b = load_matrices(columns + swizzled(16 * pair + lane % 8 + lane / 16 * 8, piece + lane / 8 % 2));
      mma_int8(d + 8 * pair, a, b.x, b.y);
      mma_int8(d + 8 * pair + 4, a, b.z, b.w);
    }
  }
}

/// The same without tensor cores.
__device__ __forceinline__ void multiply_codes_plainly(int32_t (&d)[64], uint32_t rows, uint32_t columns, bool adds) {
  const auto thread = static_cast<int>(threadIdx.x);
  const auto load = [](uint32_t address) {
    int32_t four;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(four) : "r"(address) : "memory");
    return four;
  };
#pragma unroll
  for (int32_t& value : d) value = adds ? value : 0;
#pragma unroll 1
  for (int word = 0; word < kCodeRowBytes / 4; ++word) {
    const auto at = [&](int row) { return swizzled(row, word / 4) + word % 4 * 4; };
    const int row = thread / 32 * 16 + thread % 32 / 4;
    const int32_t own[2] = {load(rows + at(row)), load(rows + at(row + 8))};
#pragma unroll
    for (int column = 0; column < 32; ++column) {
      const int32_t other = load(columns + column / 2 * 8 * kCodeRowBytes + at(thread % 4 * 2 + column % 2));
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        int32_t& sum = d[column / 2 * 4 + 2 * r + column % 2];
        sum = __dp4a(own[r], other, sum);
      }
    }
  }
}

#define FK_8(i)                                                                                         \
  "+r"(d[i]), "+r"(d[(i) + 1]), "+r"(d[(i) + 2]), "+r"(d[(i) + 3]), "+r"(d[(i) + 4]), "+r"(d[(i) + 5]), \
      "+r"(d[(i) + 6]), "+r"(d[(i) + 7])

/// The same with Hopper's instruction. Tiles start on multiples of 1024 bytes.
__device__ __forceinline__ void multiply_codes_by_warpgroup([[maybe_unused]] int32_t (&d)[64],
                                                            [[maybe_unused]] uint32_t rows,
                                                            [[maybe_unused]] uint32_t columns,
                                                            [[maybe_unused]] bool adds) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const auto describe = [](uint32_t address) {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62 | uint64_t{8 * kCodeRowBytes / 16} << 32 | uint64_t{1} << 16;
    return (address & 0x3ffffU) >> 4 | kSwizzled;
  };
  const auto pin = [&] {
#pragma unroll
    for (int32_t& value : d) asm volatile("" : "+r"(value)::"memory");
  };
  const uint64_t a = describe(rows + threadIdx.x / 128 * 64 * kCodeRowBytes);
  const uint64_t b = describe(columns);
  pin();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    asm volatile(
        "{\n.reg .pred adds;\nsetp.ne.s32 adds, %66, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"
        "%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,"
        "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
        "}, %64, %65, adds;\n}"
        : FK_8(0), FK_8(8), FK_8(16), FK_8(24), FK_8(32), FK_8(40), FK_8(48), FK_8(56)
        : "l"(a + 2 * step), "l"(b + 2 * step), "r"(adds || step > 0 ? 1 : 0));
  }
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin();
#endif
}

#undef FK_8

}  // namespace flashkmeans::kernels::ptx
