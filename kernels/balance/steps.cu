// Runs the steps of base/balance: an item for each thread, or for each warp.
#include "balance/steps.hpp"
#include "quantize/lanes.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksForEachSm = 32;

struct TicketingThread : LoneThread {
  __device__ static int64_t take_ticket(int64_t* counter) {
    return static_cast<int64_t>(atomicAdd(reinterpret_cast<unsigned long long*>(counter), 1ULL));
  }
};

template <class Step>
constexpr int kItemsInABlock = balance::kStepTakesWarp<Step> ? kThreads / kLanes : kThreads;

template <class Step>
__global__ __launch_bounds__(kThreads, 2) void balance_step_kernel(int64_t items, const __grid_constant__ Step step) {
  constexpr int kItems = kItemsInABlock<Step>;
  using Lanes = std::conditional_t<balance::kStepTakesWarp<Step>, WholeWarp, TicketingThread>;
  for (int64_t item = int64_t{blockIdx.x} * kItems + threadIdx.x / (kThreads / kItems); item < items;
       item += int64_t{gridDim.x} * kItems) {
    step(item, Lanes{});
  }
}

}  // namespace

void run_balance_step(const Launch& launch, int64_t items, const balance::Step& step) {
  std::visit(
      [&]<class Step>(const Step& own) {
        const auto blocks = static_cast<unsigned>(
            lesser<int64_t>(ceil_div<int64_t>(items, kItemsInABlock<Step>), launch.multiprocessors * kBlocksForEachSm));
        balance_step_kernel<Step><<<blocks, kThreads, 0, launch.stream>>>(items, own);
      },
      step.any());
}

}  // namespace flashkmeans::kernels
