// Small copies and clearings as one kernel, which unlike a copy engine starts while the kernel before it ends.
#include "common/dependent_launch.cuh"
#include "common/transfer.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kWordsEach = 4;
constexpr int kBlockWords = kThreads * kWordsEach;

__global__ __launch_bounds__(kThreads) void transfer_kernel(const __grid_constant__ Transfers transfers) {
  ptx::take_turn();
  const Transfer& own = transfers.at[blockIdx.y];
  const auto* from = static_cast<const uint64_t*>(own.from);
  const int64_t first = int64_t{blockIdx.x} * kBlockWords + threadIdx.x;
  const int64_t left = own.bytes / 8 - first;
  uint64_t words[kWordsEach];
#pragma unroll
  for (int i = 0; i < kWordsEach; ++i)
    words[i] = from != nullptr && i * kThreads < left ? from[first + i * kThreads] : 0;
#pragma unroll
  for (int i = 0; i < kWordsEach; ++i) {
    if (i * kThreads < left) static_cast<uint64_t*>(own.to)[first + i * kThreads] = words[i];
  }
}

}  // namespace

void transfer(const Launch& launch, const Transfers& transfers) {
  int64_t longest = 0;
  for (int i = 0; i < transfers.count; ++i) longest = greater(longest, transfers.at[i].bytes / 8);
  const dim3 blocks(ceil_div<int64_t>(longest, kBlockWords), transfers.count);
  launch_dependent(launch, transfer_kernel, {blocks, kThreads}, transfers);
}

}  // namespace flashkmeans::kernels
