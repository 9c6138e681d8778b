// Runs the steps of base/quantize: an item for each thread, or for each warp.
#include "quantize/lanes.cuh"
#include "quantize/quantize.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kStepThreads = 256;
constexpr int kStepBlocksForEachSm = 32;

template <class Step>
constexpr int kItemsInABlock = quantize::kStepTakesWarp<Step> ? kStepThreads / kLanes : kStepThreads;

template <class Step>
__global__ __launch_bounds__(kStepThreads, 2) void quantizer_step_kernel(int64_t items, int32_t parts,
                                                                         const __grid_constant__ Step step) {
  constexpr int kItems = kItemsInABlock<Step>;
  using Lanes = std::conditional_t<quantize::kStepTakesWarp<Step>, WholeWarp, LoneThread>;
  for (int64_t item = int64_t{blockIdx.x} * kItems + threadIdx.x / (kStepThreads / kItems); item < items;
       item += int64_t{gridDim.x} * kItems) {
    step(item / parts, static_cast<int32_t>(item % parts), Lanes{});
  }
}

}  // namespace

void run_quantizer_step(const Launch& launch, int64_t rows, int32_t parts, const quantize::Step& step) {
  std::visit(
      [&]<class Step>(const Step& own) {
        const auto blocks = static_cast<unsigned>(lesser<int64_t>(ceil_div<int64_t>(rows * parts, kItemsInABlock<Step>),
                                                                  launch.multiprocessors * kStepBlocksForEachSm));
        quantizer_step_kernel<Step><<<blocks, kStepThreads, 0, launch.stream>>>(rows * parts, parts, own);
      },
      step);
}

}  // namespace flashkmeans::kernels
