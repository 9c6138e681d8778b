// A warpgroup takes 64 cases through one product of each kind.
#include "probe/probe.hpp"
#include "ptx/int8.cuh"
#include "ptx/mma.cuh"
#include "ptx/wgmma.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 2 * kProbeRows;
constexpr int kCodeTileWords = 128 * ptx::kCodeRowBytes / 4;
constexpr int kHalfTileWords = 64 * kProbeDepth / 2;
static_assert(ProbeCase::kCodeDepth == ptx::kCodeRowBytes);

__device__ ProbeAnswer device_answers[kProbeCases];

template <class T, int kCount>
__device__ __forceinline__ void start_rows(T (&sums)[kCount], T first_row, T second_row) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] = i % 4 < 2 ? first_row : second_row;
}

__device__ __forceinline__ uint32_t shortened(uint32_t halves) {
  const auto of_half = [&](int shift) { return ProbeCase::shortened({static_cast<uint16_t>(halves >> shift)}).bits; };
  return of_half(0) | uint32_t{of_half(16)} << 16;
}

__global__ __launch_bounds__(kThreads) void probe_kernel() {
  __shared__ __align__(1024) uint32_t tiles[2 * kCodeTileWords + 2 * kHalfTileWords];
  const auto thread = static_cast<int>(threadIdx.x);
  const int index = static_cast<int>(blockIdx.x) * kProbeRows + thread / 32 * 16 + thread % 32 / 4;
  const ProbeCase first(index);
  const ProbeCase second(index + 8);
  const uint32_t factors = first.factor().bits * 0x10001U;
  for (int word = thread; word < 2 * kCodeTileWords + 2 * kHalfTileWords; word += kThreads)
    tiles[word] = word < kCodeTileWords                        ? first.row_codes()
                  : word < 2 * kCodeTileWords                  ? first.column_codes()
                  : word < 2 * kCodeTileWords + kHalfTileWords ? factors
                                                               : shortened(factors);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  ptx::fence_async_proxy();
#endif
  __syncthreads();

  const auto pair = [&](const ProbeCase& row, int place) {
    return row.value(place + thread % 4 * 2).bits | uint32_t{row.value(place + thread % 4 * 2 + 1).bits} << 16;
  };
  const uint4 rows[1] = {{pair(first, 0), pair(second, 0), pair(first, 8), pair(second, 8)}};
  const uint32_t row_codes = ptx::shared_address(tiles);
  const uint32_t column_codes = ptx::shared_address(tiles + kCodeTileWords);
  // Of the four threads that share two rows, one answers for each.
  const auto own = [&](auto of_first, auto of_second) { return thread % 2 == 0 ? of_first : of_second; };
  ProbeAnswer answer = {};

  float sums[4];
  start_rows(sums, first.start(), second.start());
  ptx::mma<false>(sums, rows[0], factors, factors);
  answer.mma = own(sums[0], sums[2]);
  start_rows(sums, first.start(), second.start());
  ptx::mma<true>(sums, rows[0], factors, factors);
  answer.mma_k8 = own(sums[0], sums[2]);
  int32_t products[64];
  start_rows(products, ProbeCase::kCodeStart, ProbeCase::kCodeStart);
  ptx::multiply_codes_by_warp(products, row_codes, column_codes, first.adds_codes());
  answer.codes_by_mma = own(products[0], products[2]);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  float tile_sums[32];
  start_rows(tile_sums, first.start(), second.start());
  ptx::multiply_tile(tile_sums, rows, ptx::shared_address(tiles + 2 * kCodeTileWords));
  answer.wgmma = own(tile_sums[0], tile_sums[2]);
  start_rows(products, ProbeCase::kCodeStart, ProbeCase::kCodeStart);
  ptx::multiply_codes_by_warpgroup(products, row_codes, column_codes, first.adds_codes());
  answer.codes_by_wgmma = own(products[0], products[2]);
  const uint4 short_rows[1] = {
      {shortened(rows[0].x), shortened(rows[0].y), shortened(rows[0].z), shortened(rows[0].w)}};
  float short_sums[32];
  start_rows(short_sums, first.start(), second.start());
  ptx::multiply_tile<BFloat16>(short_sums, short_rows,
                               ptx::shared_address(tiles + 2 * kCodeTileWords + kHalfTileWords));
  answer.wgmma_bf16 = own(short_sums[0], short_sums[2]);
#endif
  if (thread % 4 < 2) device_answers[index + thread % 2 * 8] = answer;
}

}  // namespace

cudaError_t probe_tensor_cores(const Launch& launch, ProbeAnswer* answers) {
  probe_kernel<<<kProbeCases / kProbeRows, kThreads, 0, launch.stream>>>();
  cudaError_t status = cudaGetLastError();
  if (status == cudaSuccess)
    status = cudaMemcpyFromSymbolAsync(answers, device_answers, sizeof(ProbeAnswer) * kProbeCases, 0,
                                       cudaMemcpyDeviceToHost, launch.stream);
  return status == cudaSuccess ? cudaStreamSynchronize(launch.stream) : status;
}

}  // namespace flashkmeans::kernels
