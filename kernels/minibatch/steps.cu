// Runs the steps of base/minibatch: an item for each thread, or for each warp.
#include "common/dependent_launch.cuh"
#include "minibatch/minibatch.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 128;
constexpr unsigned kAllLanes = 0xffffffffU;

struct WarpLanes {
  [[nodiscard]] __device__ static int lane() { return static_cast<int>(threadIdx.x) % kLanes; }
  [[nodiscard]] __device__ static bool leads() { return lane() == 0; }
  __device__ static void meet() { __syncwarp(); }

  template <class Body>
  __device__ __forceinline__ static void each(int count, Body body) {
#pragma unroll 1
    for (int i = lane(); i < count; i += kLanes) body(i);
  }

  template <class Term>
  __device__ __forceinline__ static auto sum(int count, Term term) {
    decltype(term(0)) total = 0;
    each(count, [&](int i) { total += term(i); });
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<decltype(total), int>) {
      return __reduce_add_sync(kAllLanes, total);
    } else
#endif
    {
#pragma unroll
      for (int width = kLanes / 2; width > 0; width /= 2) total += __shfl_xor_sync(kAllLanes, total, width);
      return total;
    }
  }

  template <class Term>
  __device__ __forceinline__ static float largest(int count, Term term) {
    float most = 0;
    each(count, [&](int i) { most = fmaxf(most, term(i)); });
#if __CUDA_ARCH__ >= 800
    return __int_as_float(__reduce_max_sync(kAllLanes, __float_as_int(most)));
#else
    for (int width = kLanes / 2; width > 0; width /= 2) most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, width));
    return most;
#endif
  }
};

/// Left to itself, ptxas spills a few registers to fit one more block.
template <class Step>
constexpr int kBlocksAtOnce =
    std::is_same_v<Step, minibatch::UpdateClusters> || std::is_same_v<Step, minibatch::MoveCentres> ? 5 : 8;

template <class Step>
__global__ __launch_bounds__(kThreads, kBlocksAtOnce<Step>) void step_kernel(int64_t items,
                                                                             const __grid_constant__ Step step) {
  ptx::take_turn();
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if constexpr (minibatch::kTakesLanes<Step>) {
    if (thread / kLanes < items) step(thread / kLanes, WarpLanes{});
  } else {
    for (int64_t item = thread; item < items; item += int64_t{gridDim.x} * kThreads) step(item);
  }
}

}  // namespace

void run_step(const Launch& launch, int64_t items, const minibatch::Step& step) {
  std::visit(
      [&]<class Step>(const Step& own) {
        const int64_t blocks = minibatch::kTakesLanes<Step>
                                   ? ceil_div<int64_t>(items, kThreads / kLanes)
                                   : lesser<int64_t>(ceil_div<int64_t>(items, kThreads), 1 << 20);
        launch_dependent(launch, step_kernel<Step>, {dim3(blocks), kThreads}, items, own);
      },
      step);
}

}  // namespace flashkmeans::kernels
