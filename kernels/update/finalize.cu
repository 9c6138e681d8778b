// New centroids from exact sums. A warp takes one cluster, and its lanes are the 32 partial sums of
// base/distance.hpp. The last block of a problem to finish closes the iteration.
#include "common/dependent_launch.cuh"
#include "prepare/pack.cuh"
#include "update/finalize.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

__device__ __forceinline__ const int64_t* sums_of(const FinalizeArgs& args, int32_t problem, int32_t k) {
  return args.sums + args.layout.cluster_word(problem, k);
}

__global__ __launch_bounds__(kThreads) void find_empty_kernel(const __grid_constant__ FinalizeArgs args) {
  ptx::take_turn();
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto problem = static_cast<int32_t>(index / args.layout.clusters);
  const auto k = static_cast<int32_t>(index % args.layout.clusters);
  if (problem >= args.packing.problems || k < args.frozen || args.layout.mass(sums_of(args, problem, k)) != 0) return;
  atomicCAS(reinterpret_cast<int*>(&args.status[problem].state), static_cast<int>(RunState::running),
            static_cast<int>(RunState::needs_refill));
}

/// `round_exact` for one or two limbs: their sum is cut into two parts that float64 holds exactly.
__device__ __forceinline__ double round_two(const FixedPoint& format, int64_t low, int64_t high) {
  constexpr int kCut = 53;
  const __int128 sum = (static_cast<__int128>(high) << format.width) + low;
  const auto top = static_cast<double>(static_cast<int64_t>(sum >> kCut));
  const auto bottom = static_cast<double>(static_cast<int64_t>(sum) & ((int64_t{1} << kCut) - 1));
  return ldexp(fma(top, 0x1p53, bottom), format.lowest);
}

/// Plain sums have no weights and at most two limbs, and give centroids of any length. Their code is far shorter.
template <bool kPlain>
__device__ __forceinline__ void move_centroid(const FinalizeArgs& args, int32_t problem, int32_t k) {
  const SumLayout& layout = args.layout;
  const int64_t index = int64_t{problem} * layout.clusters + k;
  const int64_t* sums = sums_of(args, problem, k);
  const double* origin = args.origins + int64_t{problem} * layout.dims;
  double* centroid = args.centroids + index * layout.dims;
  const double mass = kPlain ? static_cast<double>(sums[layout.count_word()]) : layout.mass(sums);
  const bool unit = !kPlain && args.unit;
  const auto mean_at = [&](int j) { return round_exact(layout.values, sums + j, layout.dims) / mass; };
  const bool moves = mass != 0 && k >= args.frozen;
  const double divisor = moves && unit ? warp_unit_divisor(layout.dims, mean_at) : 1.0;
  const auto add_square = [](double& sum, double difference) { sum = fma(difference, difference, sum); };
  double shift = 0;
  double from_origin = 0;
  double from_centroid = 0;
  bool differs = false;
  constexpr int kInFlight = 4;
  for (int first = static_cast<int>(threadIdx.x) % kWarp; first < layout.dims; first += kInFlight * kWarp) {
    double olds[kInFlight];
    double starts[kInFlight];
    int64_t limbs[kInFlight][2];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int j = lesser(first + i * kWarp, layout.dims - 1);
      olds[i] = centroid[j];
      starts[i] = origin[j];
      limbs[i][0] = sums[j];
      limbs[i][1] = layout.values.limbs == 2 ? sums[layout.dims + j] : 0;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int j = first + i * kWarp;
      if (mass == 0 || j >= layout.dims) break;
      const double mean =
          kPlain || layout.values.limbs <= 2 ? round_two(layout.values, limbs[i][0], limbs[i][1]) / mass : mean_at(j);
      const double fresh = !moves ? olds[i] : unit ? mean / divisor : mean;
      add_square(shift, fresh - olds[i]);
      add_square(from_origin, mean - starts[i]);
      add_square(from_centroid, mean - fresh);
      differs |= fresh != olds[i];
      if (bits_as<uint64_t>(fresh) != bits_as<uint64_t>(olds[i])) centroid[j] = fresh;
    }
  }
  shift = lane_sum(shift);
  const double explained = mass * (lane_sum(from_origin) - lane_sum(from_centroid));
  differs = __any_sync(kWholeWarp, differs);
  if (threadIdx.x % kWarp != 0) return;
  args.terms[index] = {shift, explained};
  if (args.drifts == nullptr) return;
  // The rows' bounds know nothing of a centroid that the filter left out as a repeat.
  const Frames& frames = args.packing.frames;
  const float moved =
      __double2float_ru(sqrt(shift) * frames.scales[problem] * (1 + 0x1p-20)) + frames.terms[problem].absolute_residual;
  args.drifts[index] = args.packing.twins[index] != 0 ? INFINITY : differs ? moved : 0;
}

/// `ordered_sum` of both members of `count` terms, `stride` apart, which other blocks wrote.
__device__ __forceinline__ double2 warp_ordered_sum(const double2* terms, int count, int stride) {
  double2 sum = {};
#pragma unroll 8
  for (int i = static_cast<int>(threadIdx.x) % kWarp; i < count; i += kWarp) {
    const double2 term = __ldcg(terms + int64_t{i} * stride);
    sum.x += term.x;
    sum.y += term.y;
  }
  return {lane_sum(sum.x), lane_sum(sum.y)};
}

template <bool kPlain>
__global__ __launch_bounds__(kThreads, 2) void finalize_kernel(const __grid_constant__ FinalizeArgs args,
                                                               int problem_blocks) {
  __shared__ CentroidExtremes extremes;
  if (threadIdx.x == 0) extremes = {};
  __syncthreads();
  const int32_t clusters = args.layout.clusters;
  const int32_t problem = static_cast<int32_t>(blockIdx.x) / problem_blocks;
  const int warp = static_cast<int>(threadIdx.x) / kWarp;
  const int32_t k = static_cast<int32_t>(blockIdx.x) % problem_blocks * kWarps + warp;
  ptx::take_turn();
  RunStatus status = args.status[problem];
  const int64_t changes = sums_of(args, problem, 0)[args.layout.changes_word()];
  if (status.state != RunState::running) return;
  if (k < clusters) move_centroid<kPlain>(args, problem, k);
  __syncwarp();
  if (args.packs && k < clusters) {
    PackArgs packing = args.packing;  // Spelling out what it lacks removes the code for that.
    packing.twin_table = nullptr;
    packing.rounded = nullptr;
    packing.sizes = nullptr;
    packing.plan = nullptr;
    pack_centroid(packing, problem, k, clusters, extremes);
  }
  __syncthreads();
  const Frames& frames = args.packing.frames;
  if (__syncthreads_or(threadIdx.x == 0 && arrives_last(frames.reductions[problem], extremes, problem_blocks)) == 0)
    return;

  if (threadIdx.x == kThreads - 1) close_reduction(frames, problem);
  double2* terms = args.terms + int64_t{problem} * clusters;
  const int runs = ceil_div(clusters, kClusterRun);
  double2 total = {};
  for (int run = warp; run < runs; run += kWarps) {
    total = warp_ordered_sum(terms + run * kClusterRun, lesser(kClusterRun, clusters - run * kClusterRun), 1);
    if (threadIdx.x % kWarp == 0) terms[run * kClusterRun] = total;
  }
  __syncthreads();
  if (warp != 0) return;
  if (runs > 1) total = warp_ordered_sum(terms, runs, kClusterRun);
  if (threadIdx.x != 0) return;
  close_iteration(status, args.history + int64_t{problem} * kHistoryDepth, {total.x, total.y, changes}, args.max_iter,
                  args.most_explained);
  args.status[problem] = status;
}

}  // namespace

void finalize(const Launch& launch, const FinalizeArgs& args) {
  const int32_t problems = args.packing.problems;
  if (args.halt_on_empty) {
    const int64_t blocks = ceil_div<int64_t>(int64_t{problems} * args.layout.clusters, kThreads);
    launch_dependent(launch, find_empty_kernel, {dim3(blocks), kThreads}, args);
  }
  const int problem_blocks = ceil_div(args.layout.clusters, kWarps);
  const bool plain = args.layout.values.limbs <= 2 && args.layout.weights.limbs == 0 && !args.unit;
  launch_dependent(launch, plain ? finalize_kernel<true> : finalize_kernel<false>,
                   {dim3(problems * problem_blocks), kThreads}, args, problem_blocks);
}

}  // namespace flashkmeans::kernels
