// Projects rows on the axes. The products are already laid out as the fragments of the next multiplication.
#include "common/dependent_launch.cuh"
#include "search/projected_rows.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 128;

template <class T>
__global__ __launch_bounds__(kThreads, 2) void project_kernel(const __grid_constant__ SearchArgs args) {
  ptx::take_turn();
  const int32_t count = args.slots.count();
  const auto slot = static_cast<int32_t>(blockIdx.x * kThreads + threadIdx.x);
  if (slot - lane_number() >= count) return;
  const Projection& projection = args.projection;
  const int steps = projection.depth / 16;
  const int32_t own_row = args.slots.row(lesser(slot, count - 1));
  RowReader<T> reader(args.rows, own_row, projection.frame.scale, centre_of<T>(projection.frame, 0, args.rows.dims));
  prefetch_row<T>(args.rows, own_row);
  RowProducts products = {};
  const float square = multiply_rows(reader, args.rows.dims, projection.axis_tiles, ceil_div(steps, 2), products);

  float sums[4] = {};
#pragma unroll
  for (int index = 0; index < kThreadScores; ++index) {
#pragma unroll
    for (int row = 0; row < 4; ++row) sums[row] = fmaf(products.at(row, index), products.at(row, index), sums[row]);
  }
  const float remainder = sqrtf(fmaxf(0.0F, square - quad_total(sums)));
#pragma unroll
  for (int row = 0; row < 4; ++row) {
    const float of_row = of_quad_row(remainder, row);
    if (quad_thread() == kRemainderColumn / 2) products.at(row, 0) = of_row;
    sums[row] = 0;
  }
#pragma unroll
  for (int step = 0; step < kThreadScores / 4; ++step) {
    if (step >= steps) break;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto pair = [&](int row, int index) {
        const uint32_t halves = two_halves(products.at(row, index), products.at(row, index + 1));
        sums[row] = add_squares(halves, sums[row]);
        return index == 0 && quad_thread() == 0 ? two_halves(kHighFactor, 1) : halves;
      };
      fragment_of(args, slot / kWarp, half, step, lane_number()) = {
          pair(2 * half, 4 * step), pair(2 * half + 1, 4 * step), pair(2 * half, 4 * step + 2),
          pair(2 * half + 1, 4 * step + 2)};
    }
  }
  const ProjectedNorms norms = projected_norms(quad_total(sums) / 2, square, remainder, projection.depth,
                                               projection.frame.accumulation, projection.frame.absolute_residual);
  args.arrays.contests[slot] = {INFINITY, INFINITY, 0, -1, norms};
}

__global__ __launch_bounds__(kThreads) void set_reaches_kernel(const __grid_constant__ SearchArgs args,
                                                               float accumulation) {
  ptx::take_turn();
  const int32_t count = args.slots.count();
  const auto slot = static_cast<int32_t>(blockIdx.x * kThreads + threadIdx.x);
  if (slot - lane_number() >= count) return;
  Contest contest = args.arrays.contests[slot];
  const float distance = contest.upper * args.headroom;
  const float reach = projected_reach(distance, contest.norms);
  const bool goes_on = slot < count && contest.entries < Contest::kGivenUp &&
                       contest.norms.length + reach < kFarthestRival && contest.norms.half_square < INFINITY;
  contest.rest = fminf(contest.rest, distance);
  contest.reach = goes_on ? reach : -1;
  if (!goes_on) contest.entries = Contest::kGivenUp;
  args.arrays.contests[slot] = contest;
  // Columns 2 and 3 belong to the quad's second thread.
  uint4& fragment = fragment_of(args, slot / kWarp, quad_thread() / 2, 0, lane_number() / 4 * 4 + 1);
  (slot % 2 == 0 ? fragment.x : fragment.y) =
      bits_as<uint32_t>(split_downwards(goes_on ? sweep_limit(reach, contest.norms, accumulation) : kOutOfReach));
}

}  // namespace

void project_rows(const Launch& launch, const SearchArgs& args) {
  with_element(args.rows.type, [&]<class T>(T) {
    launch_dependent(launch, project_kernel<T>, {dim3(ceil_div(args.slots.most, kThreads)), kThreads}, args);
  });
}

void set_reaches(const Launch& launch, const SearchArgs& args) {
  launch_dependent(launch, set_reaches_kernel, {dim3(ceil_div(args.slots.most, kThreads)), kThreads}, args,
                   sweep_accumulation(args.projection));
}

}  // namespace flashkmeans::kernels
