// Hopper's warpgroup matrix product: 64 rows in registers times a tile in shared memory, 16 dimensions a step.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/element.hpp"

namespace flashkmeans::kernels::ptx {

/// Describes an unswizzled tile of `centroids` whose slices of 8 dimensions follow each other.
__device__ __forceinline__ uint64_t tile_descriptor(uint32_t address, int centroids) {
  constexpr uint64_t kNextEightCentroids = 128 / 16;
  return (address & 0x3ffffU) >> 4 | static_cast<uint64_t>(centroids) << 16 | kNextEightCentroids << 32;
}

#define FK_8(i)                                                                                         \
  "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3]), "+f"(d[(i) + 4]), "+f"(d[(i) + 5]), \
      "+f"(d[(i) + 6]), "+f"(d[(i) + 7])
#define FK_32(i) FK_8(i), FK_8((i) + 8), FK_8((i) + 16), FK_8((i) + 24)

#define FK_TYPED(shape, types, sums, operands, ...)                                                      \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32." types " {" sums "}, " operands ", 1, 1, 0;" \
               : __VA_ARGS__                                                                             \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(kAdds ? 1 : 0))
#define FK_WGMMA(shape, ...)                                                      \
  if constexpr (std::is_same_v<T, Half>) FK_TYPED(shape, "f16.f16", __VA_ARGS__); \
  if constexpr (std::is_same_v<T, BFloat16>) FK_TYPED(shape, "bf16.bf16", __VA_ARGS__)

template <bool kAdds = true, class T = Half>
__device__ __forceinline__ void wgmma(float (&d)[16], uint4 a, uint64_t b) {
  FK_WGMMA("m64n32k16", "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15", "{%16,%17,%18,%19}, %20, %21", FK_8(0),
           FK_8(8));
}

template <bool kAdds = true, class T = Half>
__device__ __forceinline__ void wgmma(float (&d)[32], uint4 a, uint64_t b) {
  FK_WGMMA("m64n64k16",
           "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"
           "%28,%29,%30,%31",
           "{%32,%33,%34,%35}, %36, %37", FK_32(0));
}

template <bool kAdds = true, class T = Half>
__device__ __forceinline__ void wgmma(float (&d)[64], uint4 a, uint64_t b) {
  FK_WGMMA("m64n128k16",
           "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"
           "%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,"
           "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63",
           "{%64,%65,%66,%67}, %68, %69", FK_32(0), FK_32(32));
}

template <bool kAdds = true, class T = Half>
__device__ __forceinline__ void wgmma(float (&d)[96], uint4 a, uint64_t b) {
  FK_WGMMA("m64n192k16",
           "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"
           "%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,"
           "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,"
           "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95",
           "{%96,%97,%98,%99}, %100, %101", FK_32(0), FK_32(32), FK_32(64));
}

template <bool kAdds = true, class T = Half>
__device__ __forceinline__ void wgmma(float (&d)[128], uint4 a, uint64_t b) {
  FK_WGMMA("m64n256k16",
           "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"
           "%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,"
           "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,"
           "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,"
           "%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,"
           "%124,%125,%126,%127",
           "{%128,%129,%130,%131}, %132, %133", FK_32(0), FK_32(32), FK_32(64), FK_32(96));
}

#undef FK_WGMMA
#undef FK_TYPED
#undef FK_8
#define FK_8(i)                                                                                         \
  "+r"(d[i]), "+r"(d[(i) + 1]), "+r"(d[(i) + 2]), "+r"(d[(i) + 3]), "+r"(d[(i) + 4]), "+r"(d[(i) + 5]), \
      "+r"(d[(i) + 6]), "+r"(d[(i) + 7])

/// Of 8-bit integers, 32 a step.
template <bool kAdds = true>
__device__ __forceinline__ void wgmma(int32_t (&d)[64], uint4 a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {"
      "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"
      "%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,"
      "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
      "}, {%64,%65,%66,%67}, %68, %69;"
      : FK_32(0), FK_32(32)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(kAdds ? 1 : 0));
}

#undef FK_32
#undef FK_8

/// Keeps the compiler from moving uses of the accumulators across this point.
template <int kCount>
__device__ __forceinline__ void pin(float (&d)[kCount]) {
#pragma unroll
  for (float& value : d) asm volatile("" : "+f"(value)::"memory");
}

template <int kCount>
__device__ __forceinline__ void pin(int32_t (&d)[kCount]) {
#pragma unroll
  for (int32_t& value : d) asm volatile("" : "+r"(value)::"memory");
}

/// Starts to add `kSteps` steps of the product to `d`. A tile may have more `centroids` than `d` takes.
template <class T = Half, int kCount, int kSteps>
__device__ __forceinline__ void start_product(float (&d)[kCount], const uint4 (&a)[kSteps], uint32_t tile,
                                              int centroids = 2 * kCount) {
  const uint64_t descriptor = tile_descriptor(tile, centroids);
  pin(d);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < kSteps; ++step)
    wgmma<true, T>(d, a[step], descriptor + static_cast<uint64_t>(step * 2 * centroids));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <class Score, int kCount>
__device__ __forceinline__ void wait_for_product(Score (&d)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(d);
}

template <class T = Half, int kCount, int kSteps>
__device__ __forceinline__ void multiply_tile(float (&d)[kCount], const uint4 (&a)[kSteps], uint32_t tile,
                                              int centroids = 2 * kCount) {
  start_product<T>(d, a, tile, centroids);
  wait_for_product(d);
}

/// An unswizzled tile, made of 8 centroids x 16 bytes. The strides between those count 16 bytes.
struct SharedTile {
  uint32_t address;
  int next_slice;
  int next_eight;
};

/// Adds the product with any such tile to `d`, or replaces it, and waits for that.
template <bool kAdds, class Score, int kCount, int kSteps>
__device__ __forceinline__ void multiply_tile(Score (&d)[kCount], const uint4 (&a)[kSteps], const SharedTile& tile) {
  const auto descriptor = [&](int step) {
    return ((tile.address & 0x3ffffU) / 16 + (2 * step + (1 << 16)) * tile.next_slice) |
           static_cast<uint64_t>(tile.next_eight) << 32;
  };
  pin(d);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  wgmma<kAdds>(d, a[0], descriptor(0));
#pragma unroll
  for (int step = 1; step < kSteps; ++step) wgmma(d, a[step], descriptor(step));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  wait_for_product(d);
}

}  // namespace flashkmeans::kernels::ptx
