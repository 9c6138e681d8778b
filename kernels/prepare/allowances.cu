// Where rows lie far from all centroids, a score's error grows with its centroid's length, and one long centroid would
// loosen every row's bound. So each bias is lowered by what a typical row needs for that centroid. docs/bound.md has
// the proof, which holds for any slope.
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "prepare/prepare.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 512;
constexpr int kSampledRows = 128;
constexpr int kTypicalRank = kSampledRows * 7 / 8;

/// A block takes a problem.
__global__ __launch_bounds__(kThreads) void allowances_kernel(const __grid_constant__ FilterArgs args, int32_t clusters,
                                                              std::byte* tiles) {
  __shared__ float squares[kSampledRows];
  __shared__ float total_length;
  __shared__ RowNorms typical;
  ptx::take_turn();
  const auto problem = static_cast<int32_t>(blockIdx.x);
  const auto thread = static_cast<int>(threadIdx.x);
  const int32_t begin = args.rows.begin(problem);
  const int32_t rows = args.rows.end(problem) - begin;
  if (rows == 0 || is_passed_over(args.status, problem)) return;
  const RowNorms own =
      args.states.norms(begin + static_cast<int32_t>(int64_t{rows} * (thread % kSampledRows) / kSampledRows)).unpack();
  if (thread < kSampledRows) squares[thread] = own.half_square;
  if (thread == 0) total_length = 0;
  __syncthreads();

  const CentroidSize* sizes = args.allowances.sizes + int64_t{problem} * args.problem_tiles * args.format.centroids;
  float length = 0;
  for (int k = thread; k < clusters; k += kThreads) length += sizes[k].length;
  length = lane_sum(length);
  if (thread % kWarp == 0) atomicAdd(&total_length, length);
  if (thread < kSampledRows) {
    int rank = 0;
    for (int other = 0; other < kSampledRows; ++other)
      rank += squares[other] < own.half_square || (squares[other] == own.half_square && other < thread) ? 1 : 0;
    if (rank == kTypicalRank) typical = own;
  }
  __syncthreads();

  const float slope = RowBound(args.terms[problem], typical).useful_slope(total_length / static_cast<float>(clusters));
  if (thread == 0) args.allowances.slopes[problem] = slope;
  for (int k = thread; k < clusters; k += kThreads) {
    float& bias = args.format.bias(tiles + int64_t{problem} * args.problem_tiles * args.format.bytes(), k);
    if (bias < kExcludedScore) bias = fmaf(-slope, sizes[k].length, sizes[k].bias);
  }
}

}  // namespace

void set_allowances(const Launch& launch, const FilterArgs& args, int32_t clusters, std::byte* tiles) {
  launch_dependent(launch, allowances_kernel, {dim3(args.rows.problems), kThreads}, args, clusters, tiles);
}

}  // namespace flashkmeans::kernels
