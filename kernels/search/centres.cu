// Projected rows against the groups' projected centres. A quad's threads take turns at the groups.
#include "common/dependent_launch.cuh"
#include "search/projected_rows.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 128;
/// A group is not probed if its centre has this many times the squared distance of the nearest.
constexpr float kHopeless = 2;

__device__ __forceinline__ int32_t own_slot() { return static_cast<int32_t>(blockIdx.x * kThreads + threadIdx.x); }

/// Calls `visit(group, half the squared distances of the quad's rows)` for this thread's groups, padding too.
template <int kSteps, class Visit>
__device__ __forceinline__ void over_centres(const SearchArgs& args, float half_square, Visit visit) {
  const ProjectedRows<kSteps> rows(args.arrays.projected, own_slot() / kWarp);
  float offsets[4];
#pragma unroll
  for (int row = 0; row < 4; ++row) offsets[row] = of_quad_row(half_square, row);
#pragma unroll 2
  for (int32_t sixteen = 0; 16 * sixteen < args.groups.count; ++sixteen) {
    float scores[4][4];
#pragma unroll
    for (int i = 0; i < 16; ++i) scores[i / 4][i % 4] = offsets[i / 4];
    rows.multiply(args.projection.centres, sixteen, scores);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      visit(16 * sixteen + 4 * i + quad_thread(), Quad<float>{scores[0][i], scores[1][i], scores[2][i], scores[3][i]});
  }
}

/// Each thread finds its nearest group, which gives a row four to choose from.
template <int kSteps>
__global__ __launch_bounds__(kThreads, 3) void nearest_groups_kernel(const __grid_constant__ SearchArgs args,
                                                                     int probes, NearestGroup* out) {
  ptx::take_turn();
  const int32_t count = args.slots.count();
  if (own_slot() - lane_number() >= count) return;
  NearestGroup nearest[4] = {{0, INFINITY}, {0, INFINITY}, {0, INFINITY}, {0, INFINITY}};
  const ProjectedNorms& norms = args.arrays.contests[own_slot()].norms;
  const float left_out = args.projection.centres_have_remainders ? 0 : norms.remainder;
  over_centres<kSteps>(args, fmaf(-left_out / 2, left_out, norms.half_square),
                       [&](int32_t group, const Quad<float>& scores) {
#pragma unroll
                         for (int row = 0; row < 4; ++row) {
                           if (scores.at[row] < nearest[row].half_square) nearest[row] = {group, scores.at[row]};
                         }
                       });
#pragma unroll
  for (int row = 0; row < 4; ++row) {
    const auto [group, own] = nearest[row];
    int rank = 0;
    float least = own;
#pragma unroll
    for (int thread = 0; thread < 4; ++thread) {
      const float other = of_quad_row(own, thread);
      rank += other < own || (other == own && thread < quad_thread()) ? 1 : 0;
      least = fminf(least, other);
    }
    const int32_t slot = own_slot() - quad_thread() + row;
    if (slot >= count || rank >= probes || (rank > 0 && !(own < kHopeless * least))) continue;
    const int32_t real = lesser(group, args.groups.count - 1);
    if (out != nullptr) {
      out[slot] = {real, own};
    } else {
      atomicOr(args.arrays.probed + real * args.arrays.words() + slot / kWarp, 1U << slot % kWarp);
    }
  }
}

template <int kSteps>
__global__ __launch_bounds__(kThreads, 4) void mark_balls_kernel(const __grid_constant__ SearchArgs args,
                                                                 float accumulation) {
  ptx::take_turn();
  if (own_slot() - lane_number() >= args.slots.count()) return;
  const Contest contest = args.arrays.contests[own_slot()];
  float reaches[4];
#pragma unroll
  for (int row = 0; row < 4; ++row) reaches[row] = of_quad_row(contest.reach, row);
  const float start = contest.norms.half_square - projected_slack(contest.reach, contest.norms, accumulation);
  over_centres<kSteps>(args, start, [&](int32_t group, const Quad<float>& scores) {
    const float radius = __ldg(args.groups.radii + group);
    uint32_t slots = 0;
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      const float reach = reaches[row] + radius;
      // The half is widened for the share of the slack that the radius adds.
      const bool is_marked = !(scores.at[row] > 0.501F * reach * reach) && reaches[row] >= 0;
      slots |= (__ballot_sync(kWholeWarp, is_marked) >> quad_thread() & 0x11111111U) << row;
    }
    if (lane_number() < 4 && slots != 0 && group < args.groups.count)
      args.arrays.marked[group * args.arrays.words() + own_slot() / kWarp] = slots;
  });
}

void launch_nearest_groups(const Launch& launch, const SearchArgs& args, int probes, NearestGroup* out) {
  with_steps<1, 2, 4, 8>(args.projection.depth / 16, [&]<class Steps>(Steps) {
    launch_dependent(launch, nearest_groups_kernel<Steps::value>, {dim3(ceil_div(args.slots.most, kThreads)), kThreads},
                     args, probes, out);
  });
}

}  // namespace

void find_nearest_groups(const Launch& launch, const SearchArgs& args, NearestGroup* out) {
  launch_nearest_groups(launch, args, 1, out);
}

void choose_probes(const Launch& launch, const SearchArgs& args, int probes) {
  launch_nearest_groups(launch, args, probes, nullptr);
}

void mark_balls(const Launch& launch, const SearchArgs& args) {
  launch_dependent(launch, mark_balls_kernel<kBallDepth / 16>, {dim3(ceil_div(args.slots.most, kThreads)), kThreads},
                   args, sweep_accumulation(args.projection));
}

}  // namespace flashkmeans::kernels
