// Sketches rows with mma.sync. Each of eight warps has 32 rows, and the axes pass through two shared buffers.
// The tensor cores sum only a chunk of dimensions at a time, since their error grows with the accumulator.
#include "assign/fragments.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/async.cuh"
#include "ptx/mma.cuh"
#include "ptx/scheduling.cuh"
#include "sketch/sketch.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kEights = kSketchColumns / 8;

/// Of a thread's two rows: [eight][2 * row + column].
using Components = float[kEights][4];

__device__ __forceinline__ void add_chunk(Components (&sums)[2], const uint4 (&values)[4], const uint4* pieces,
                                          int chunks) {
  uint4 fragments[2][2];
  to_fragments(values[0], values[1], fragments[0]);
  to_fragments(values[2], values[3], fragments[1]);
#pragma unroll
  for (int eight = 0; eight < kEights; ++eight) {
    if (eight % 4 == 0) ptx::end_block(chunks, eight);
    float products[2][4] = {};
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const uint4 axes = pieces[(2 * eight + part) * kWarp];
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) ptx::mma<false>(products[pair], fragments[pair][0], axes.x, axes.y);
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) ptx::mma<false>(products[pair], fragments[pair][1], axes.z, axes.w);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i / 4][eight][i % 4] += products[i / 4][i % 4];
  }
}

/// By the row's four threads. `row` is negative past the end.
__device__ __forceinline__ void write_sketch(const SketchRowsArgs& args, const Components& sums, int of_pair,
                                             int32_t row, int chunks) {
  const int thread = static_cast<int>(threadIdx.x) % 4;
  const RowNorms norms = args.states.norms(greater(row, 0)).unpack();
  float columns[2 * kEights];
  float explained = 0;
#pragma unroll
  for (int i = 0; i < 2 * kEights; ++i) {
    columns[i] = sums[i / 2][2 * of_pair + i % 2] / kAxisScale;
    explained = fmaf(columns[i], columns[i], explained);
  }
  const float error = components_error(sqrtf(2 * norms.half_square) + args.terms->folded_centre, chunks);
  const __half remainder =
      __float2half_ru(remainder_bound(norms, lane_sum(explained, 4), error, args.terms->accumulation));
  if (thread == 3) columns[2 * kEights - 1] = __half2float(remainder);

  uint32_t words[kEights];
  float square = 0;
  float residual = 0;
#pragma unroll
  for (int i = 0; i < kEights; ++i) {
    const __half2 two = __floats2half2_rn(columns[2 * i], columns[2 * i + 1]);
    const float2 kept = __half22float2(two);
    const float2 lost = {columns[2 * i] - kept.x, columns[2 * i + 1] - kept.y};
    square += fmaf(kept.x, kept.x, kept.y * kept.y);
    residual += fmaf(lost.x, lost.x, lost.y * lost.y);
    words[i] = bits_as<uint32_t>(two);
  }
  square = lane_sum(square, 4);
  residual = (sqrtf(lane_sum(residual, 4)) + error + norms.residual) * 1.002F;
  if (row < 0) return;
  const bool fits = residual < INFINITY;
#pragma unroll
  for (int i = 0; i < kEights; i += 4) {
    args.sketches[int64_t{row} * kEights + i + thread] =
        fits ? uint4{words[i], words[i + 1], words[i + 2], words[i + 3]} : uint4{};
  }
  if (thread != 0) return;
  args.norms[row] = PackedNorms::pack(fits ? RowNorms{square / 2, residual} : RowNorms{0, INFINITY})
                        .with_runner_up(fits ? __half_as_ushort(remainder) : 0);
}

__global__ __launch_bounds__(kThreads, 1) void sketch_rows_kernel(const __grid_constant__ SketchRowsArgs args) {
  __shared__ uint4 stages[2][kSketchChunkPieces];
  ptx::take_turn();
  const auto thread = static_cast<int>(threadIdx.x);
  const bool is_listed = args.skip != nullptr && args.skip->active != 0;
  const int32_t count = is_listed ? args.skip->listed : args.rows.rows;
  const int32_t first = static_cast<int32_t>(blockIdx.x) * kThreads;
  if (first >= count) return;
  const auto place = [&](int i) { return first + thread / kWarp * kWarp + thread % kWarp / 4 + 8 * i; };
  const auto row_at = [&](int i) {
    return is_listed ? args.list[lesser(place(i), count - 1)] : lesser(place(i), count - 1);
  };
  const uint4* rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) rows[i] = reinterpret_cast<const uint4*>(args.rows.row<Half>(0, row_at(i)));

  uint4 next[4];
  const auto request = [&](int chunk) {
#pragma unroll
    for (int i = 0; i < kSketchChunkPieces; i += kThreads)
      ptx::stage(ptx::shared_address(&stages[chunk % 2][i + thread]),
                 args.axes.operands + chunk * kSketchChunkPieces + i + thread);
    // Past the end of a row the axes are 0.
    const int piece = lesser(4 * chunk + thread % 4, args.rows.dims / 8 - 1);
#pragma unroll
    for (int i = 0; i < 4; ++i) next[i] = __ldg(rows[i] + piece);
  };
  const int chunks = ceil_div(args.rows.dims, kChunkDepth);
  request(0);
  Components sums[2];
#pragma unroll
  for (int i = 0; i < 8 * kEights; ++i) {
    const int eight = i / 4 % kEights;
    sums[i / 4 / kEights][eight][i % 4] =
        -kAxisScale * __ldg(args.axes.folded_centre + sketch_column(eight, thread % 4 * 2 + i % 2));
  }
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const uint4 values[4] = {next[0], next[1], next[2], next[3]};
    ptx::wait_for_staging();
    __syncthreads();
    if (chunk + 1 < chunks) request(chunk + 1);
    add_chunk(sums, values, stages[chunk % 2] + thread % kWarp, chunks);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) write_sketch(args, sums[i / 2], i % 2, place(i) < count ? row_at(i) : -1, chunks);
}

}  // namespace

void sketch_rows(const Launch& launch, const SketchRowsArgs& args) {
  launch_dependent(launch, sketch_rows_kernel, {dim3(ceil_div(args.rows.rows, kThreads)), kThreads}, args);
}

}  // namespace flashkmeans::kernels
