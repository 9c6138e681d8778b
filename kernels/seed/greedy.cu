// Greedy k-means++ as base/greedy_seeding.hpp defines it, two launches a step: one scores every row against the
// step's trials, and one keeps the best trial and draws the next ones.
#include "base/arena.hpp"
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "seed/greedy.hpp"

namespace flashkmeans::kernels {
namespace {

struct GreedyArgs {
  RowBlock rows;
  GreedyDraw draw;
  int32_t leaves;       // Of the largest problem.
  double* nearest;      // [trial][row]: the squared distance to the nearest pick, if that trial is taken.
  double* leaf_masses;  // [problem][trial][leaf]
  double* points;       // [problem][trial][dimension]
  int32_t* trial_rows;  // [problem][trial]
  int32_t* winners;     // [problem]: the trial that the last step took.
  int32_t* picks;

  [[nodiscard]] __device__ int trials_at(int step) const { return step < greater(1, draw.given) ? 1 : draw.trials; }
  [[nodiscard]] __device__ int64_t slot(int32_t problem, int trial) const {
    return int64_t{problem} * draw.trials + trial;
  }
  [[nodiscard]] __device__ double mass(int32_t row, double distance) const {
    return rows.weights != nullptr ? rows.weights[row] * distance : distance;
  }
};

GreedyArgs lay_out(const RowBlock& rows, const GreedyDraw& draw, Arena& arena) {
  const int32_t leaves = ceil_div(rows.longest, kMassFanOut);
  const int64_t slots = int64_t{rows.problems} * draw.trials;
  return {rows,
          draw,
          leaves,
          arena.take<double>(int64_t{rows.rows} * draw.trials),
          arena.take<double>(slots * leaves),
          arena.take<double>(slots * rows.dims),
          arena.take<int32_t>(slots),
          arena.take<int32_t>(rows.problems),
          nullptr};
}

/// A block takes a leaf, and a lane group one of its rows. Step -1 gives every row the distance 1.
template <class Access>
__global__ __launch_bounds__(kMassFanOut* LaneGroup::kWidest,
                             Access::kBlocksAtOnce) void greedy_score_kernel(const __grid_constant__ GreedyArgs args,
                                                                             int step) {
  __shared__ double masses[kMaxTrials][kMassFanOut + 1];
  ptx::take_turn();
  const RowBlock& rows = args.rows;
  const int32_t problem = static_cast<int32_t>(blockIdx.x) / args.leaves;
  const int32_t leaf = static_cast<int32_t>(blockIdx.x) % args.leaves;
  const int32_t first = rows.begin(problem) + leaf * kMassFanOut;
  if (first >= rows.end(problem)) return;
  const LaneGroup lanes(rows.dims);
  const int place = static_cast<int>(threadIdx.x) / lanes.width;
  const bool present = first + place < rows.end(problem);
  const int32_t row = present ? first + place : first;
  const double before = step > 0 && present ? args.nearest[int64_t{args.winners[problem]} * rows.rows + row] : INFINITY;
  const int trials = args.trials_at(step);
  __syncwarp();
  for (int trial = 0; trial < trials; ++trial) {
    const double distance =
        step < 0 ? 1.0
                 : lesser(before, lanes.distance<Access>(rows, problem, row,
                                                         args.points + args.slot(problem, trial) * rows.dims));
    if (lanes.lane != 0) continue;
    if (present) args.nearest[int64_t{trial} * rows.rows + row] = distance;
    masses[trial][place] = present ? args.mass(row, distance) : 0;
  }
  __syncthreads();
  const auto trial = static_cast<int>(threadIdx.x);
  if (trial >= trials) return;
  double total = 0;
  for (int i = 0; i < kMassFanOut; ++i) total += masses[trial][i];
  args.leaf_masses[args.slot(problem, trial) * args.leaves + leaf] = total;
}

/// `descend` over the masses that the warp's lanes hold.
__device__ __forceinline__ int descend_lanes(double& target, double mass) {
  return descend(kMassFanOut, target, [=](int child) { return __shfl_sync(kWholeWarp, mass, child); });
}

/// A block takes a problem, and a warp one trial. Concludes step - 1 and draws for `step`.
template <class T>
__global__ __launch_bounds__(kMaxTrials* kWarp) void greedy_draw_kernel(const __grid_constant__ GreedyArgs args,
                                                                        int step) {
  __shared__ double nodes[kMaxTrials][kMassFanOut];
  __shared__ double totals[kMaxTrials];
  ptx::take_turn();
  const RowBlock& rows = args.rows;
  const auto problem = static_cast<int32_t>(blockIdx.x);
  const int trial = static_cast<int>(threadIdx.x) / kWarp;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const int32_t begin = rows.begin(problem);
  const int32_t count = rows.end(problem) - begin;
  const auto leaf_mass = [&](int of_trial, int leaf) {
    return leaf * kMassFanOut < count ? args.leaf_masses[args.slot(problem, of_trial) * args.leaves + leaf] : 0;
  };
  if (trial < args.trials_at(step - 1)) {
    double node = 0;
#pragma unroll 16
    for (int i = 0; i < kMassFanOut; ++i) node += leaf_mass(trial, lane * kMassFanOut + i);
    nodes[trial][lane] = node;
    double total = 0;
    for (int i = 0; i < kMassFanOut; ++i) total += __shfl_sync(kWholeWarp, node, i);
    if (lane == 0) totals[trial] = total;
  }
  __syncthreads();
  int winner = 0;
  for (int other = 1; other < args.trials_at(step - 1); ++other)
    winner = totals[other] < totals[winner] ? other : winner;
  const int32_t last_pick = step > 0 ? args.trial_rows[args.slot(problem, winner)] : begin;
  __syncthreads();
  if (threadIdx.x == 0 && step > 0) {
    args.picks[int64_t{problem} * args.draw.picks + step - 1] = last_pick;
    args.winners[problem] = winner;
  }
  if (step == args.draw.picks || trial >= args.trials_at(step)) return;

  int32_t row = step < args.draw.given ? begin + step : last_pick;
  if (step >= args.draw.given && totals[winner] != 0) {
    double target = args.draw.random.uniform(static_cast<uint64_t>(step) * kMaxTrials + trial) * totals[winner];
    const int node = descend_lanes(target, nodes[winner][lane]);
    const int leaf = node * kMassFanOut + descend_lanes(target, leaf_mass(winner, node * kMassFanOut + lane));
    const int32_t own = begin + leaf * kMassFanOut + lane;
    const double mass = own < begin + count ? args.mass(own, args.nearest[int64_t{winner} * rows.rows + own]) : 0;
    row = begin + leaf * kMassFanOut + descend_lanes(target, mass);
  }
  if (lane == 0) args.trial_rows[args.slot(problem, trial)] = row;
  const T* values = rows.row<T>(problem, row);
  double* point = args.points + args.slot(problem, trial) * rows.dims;
  for (int j = lane; j < rows.dims; j += kWarp) point[j] = to_double(values[j]) / Access<T, false>::divisor(rows, row);
}

}  // namespace

size_t greedy_scratch(const RowBlock& rows, const GreedyDraw& draw) {
  Arena arena;
  lay_out(rows, draw, arena);
  return arena.used();
}

void seed_greedily(const Launch& launch, const RowBlock& rows, const GreedyDraw& draw, int32_t* picks, void* scratch) {
  Arena arena(scratch);
  GreedyArgs args = lay_out(rows, draw, arena);
  args.picks = picks;
  const int threads = kMassFanOut * LaneGroup::width_for(rows.dims);
  with_access(rows, args.points, [&]<class Access>(Access) {
    for (int step = 0; step <= draw.picks; ++step) {
      launch_dependent(launch, greedy_score_kernel<Access>, {dim3(rows.problems * args.leaves), threads}, args,
                       step - 1);
      launch_dependent(launch, greedy_draw_kernel<typename Access::T>, {dim3(rows.problems), draw.trials * kWarp}, args,
                       step);
    }
  });
}

}  // namespace flashkmeans::kernels
