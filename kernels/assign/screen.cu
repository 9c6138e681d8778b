// Skipping by drift bounds. A row keeps its label if an upper bound on the distance to its own centroid stays under
// lower bounds on the distances to its runner-up and to all others. The first two are cheap to measure again. The few
// centroids that moved far are scored afresh, so the third only loses the largest drift of the rest.
#include "assign/assign.hpp"
#include "assign/rounded_distance.cuh"
#include "common/dependent_launch.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsEach = 4;
constexpr int kSpanRows = kThreads * kRowsEach;

/// Whether the own centroid is nearer than all others by more than float64 rounding and underflow can undo.
__device__ __forceinline__ bool decides(const SkipBounds& bounds, const BoundTerms& terms) {
  const float own = fmaf(bounds.own, 1 + 0x1p-20F, terms.absolute_residual);
  return own < bounds.runner_up && own < bounds.rest;
}

/// What a row's bounds are moved on with.
struct RowNews {
  SkipState state;
  int32_t label;
  int32_t nearest_mover;  // Or `kUnsure`.
  float2 mover_scores;
  float own_drift;
  float runner_up_drift;
};

__device__ __forceinline__ SkipBounds moved_bounds(const SkipArgs& args, const SkipPlan& plan, const BoundTerms& terms,
                                                   const RowNews& news) {
  const SkipBounds before = news.state.known_bounds(args.clusters);
  SkipBounds bounds = {__fadd_ru(before.own, news.own_drift), __fsub_rd(before.runner_up, news.runner_up_drift),
                       __fsub_rd(before.rest, plan.rest_drift)};
  if (plan.movers == 0) return bounds;

  const RowBound bound(terms, news.state.norms.unpack());
  const float nearest = bound.lower(news.mover_scores.x);
  const bool own_leads = news.nearest_mover == news.label;
  const bool runner_up_leads = news.nearest_mover == news.state.norms.runner_up(args.clusters);
  const float others = own_leads || runner_up_leads ? bound.lower(news.mover_scores.y) : nearest;
  if (own_leads) bounds.own = bound.upper(__int_as_float(__float_as_int(news.mover_scores.x) | args.group_mask));
  if (news.runner_up_drift > plan.rest_drift)
    bounds.runner_up = fmaxf(bounds.runner_up, runner_up_leads ? nearest : others);
  bounds.rest = fminf(bounds.rest, others);
  return bounds;
}

/// A row that may pass once its own centroid and its runner-up are measured.
struct alignas(16) Doubtful {
  union {
    int2 centroids;
    float2 squares;
  };
  int32_t row;
  float rest;
};

__global__ __launch_bounds__(kThreads, 4) void screen_kernel(const __grid_constant__ SkipArgs args) {
  __shared__ Doubtful doubtful[kSpanRows];
  __shared__ int32_t failed[kSpanRows];
  __shared__ int doubtful_count;
  __shared__ int failed_count;
  __shared__ int list_start;
  ptx::take_turn();
  if (is_passed_over(args.status, 0) || args.plan->active == 0) return;
  const int thread = static_cast<int>(threadIdx.x);
  const BoundTerms terms = args.terms[0];
  const SkipPlan plan = {1, args.plan->movers, args.plan->rest_drift, 0};
  const auto conclude = [&](int32_t row, const SkipBounds& bounds) {
    if (decides(bounds, terms)) {
      args.states.whole(row).bounds = PackedBounds::pack(bounds);
      args.against_movers.picks[row] = kUnchanged;
    } else {
      failed[atomicAdd(&failed_count, 1)] = row;
    }
  };

  for (int32_t first = static_cast<int32_t>(blockIdx.x) * kSpanRows; first < args.rows.rows;
       first += static_cast<int32_t>(gridDim.x) * kSpanRows) {
    if (thread == 0) doubtful_count = failed_count = 0;
    __syncthreads();
    RowNews rows[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const int32_t row = lesser(first + i * kThreads + thread, args.rows.rows - 1);
      rows[i].state = args.states.whole(row);
      rows[i].label = args.labels[row];
      rows[i].nearest_mover = plan.movers > 0 ? args.against_movers.picks[row] : kUnsure;
      rows[i].mover_scores = plan.movers > 0 ? args.against_movers.scores[row] : float2{};
    }
#pragma unroll
    for (RowNews& news : rows) {
      const int32_t runner_up = news.state.norms.runner_up(args.clusters);
      const int32_t pick = news.nearest_mover;
      news.own_drift = args.drifts[news.label];
      news.runner_up_drift = runner_up >= 0 ? args.drifts[runner_up] : 0;
      news.nearest_mover = pick >= 0 && pick < plan.movers ? args.movers[pick] : kUnsure;
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const int32_t row = first + i * kThreads + thread;
      if (row >= args.rows.rows) break;
      const RowNews& news = rows[i];
      const SkipBounds bounds = moved_bounds(args, plan, terms, news);
      const float slack = news.nearest_mover == news.label ? 0 : kDriftsRegained * news.own_drift;
      if (decides(bounds, terms) || !(bounds.rest > bounds.own - slack)) {
        conclude(row, bounds);
      } else {
        const int32_t runner_up = news.state.norms.runner_up(args.clusters);
        const int2 centroids = {news.label, runner_up >= 0 ? runner_up : news.label};
        doubtful[atomicAdd(&doubtful_count, 1)] = {{centroids}, row, bounds.rest};
      }
    }
    __syncthreads();
    const int count = doubtful_count;
    for (int base = 0; base + thread / kWarp * kWarp / kDistanceLanes < count; base += kThreads / kDistanceLanes) {
      Doubtful& entry = doubtful[lesser(base + thread / kDistanceLanes, count - 1)];
      const float2 squares = rounded_squares(args, entry.row, entry.centroids);
      __syncwarp();
      if (thread % kDistanceLanes == 0 && base + thread / kDistanceLanes < count) entry.squares = squares;
    }
    __syncthreads();
    for (int index = thread; index < count; index += kThreads) {
      const Doubtful entry = doubtful[index];
      const PackedNorms norms = args.states.norms(entry.row);
      const RowBound bound(terms, norms.unpack());
      const float runner_up =
          norms.runner_up(args.clusters) >= 0 ? bound.lower_from_distance(sqrtf(entry.squares.y)) : INFINITY;
      conclude(entry.row, {bound.upper_from_distance(sqrtf(entry.squares.x)), runner_up, entry.rest});
    }
    __syncthreads();
    if (thread == 0) list_start = atomicAdd(&args.plan->listed, failed_count);
    __syncthreads();
    for (int index = thread; index < failed_count; index += kThreads) args.list[list_start + index] = failed[index];
    __syncthreads();
  }
}

}  // namespace

void screen_rows(const Launch& launch, const SkipArgs& args) {
  const int blocks = lesser(ceil_div(args.rows.rows, kSpanRows), 32 * launch.multiprocessors);
  launch_dependent(launch, screen_kernel, {dim3(blocks), kThreads}, args);
}

}  // namespace flashkmeans::kernels
