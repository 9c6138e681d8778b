// Prepares rows of which no statistics are wanted, at the speed of memory: up to eight lanes share a row, and each
// takes pieces of eight values.
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "prepare/round_rows.hpp"
#include "prepare/rounding.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kPieceValues = 8;

template <class T>
struct alignas(lesser<size_t>(16, kPieceValues * sizeof(T))) Piece {
  uint32_t words[kPieceValues * sizeof(T) / 4];
};

template <class T>
struct Values {
  T at[kPieceValues];
};

template <class T>
constexpr int kInFlight = sizeof(T) == 4 ? 1 : 2;

template <class T>
__global__ __launch_bounds__(kThreads, 4) void round_rows_kernel(const __grid_constant__ PrepareRowsArgs args,
                                                                 const SpanGrid grid, const int width) {
  ptx::take_turn();
  const RowBlock& rows = args.rows;
  const RowSpan span = grid.span(rows, static_cast<int32_t>(blockIdx.x));
  const int pieces = rows.dims / kPieceValues;
  const int lane = static_cast<int>(threadIdx.x) & (width - 1);
  const int shift = __ffs(width) - 1;
  const auto* centre =
      reinterpret_cast<const Piece<float>*>(args.frames.float_centres) + int64_t{span.problem} * pieces;
  const auto scale = static_cast<float>(args.frames.scales[span.problem]);
#pragma unroll 1
  for (int32_t turn = span.begin; turn < span.end; turn += kThreads >> shift) {
    const int32_t row = turn + (static_cast<int>(threadIdx.x) >> shift);
    const bool present = row < span.end;
    const T* values = rows.row<T>(span.problem, row);
    RoundingSums sums;
#pragma unroll 1
    for (int first = lane; present && first < pieces; first += kInFlight<T> * width) {
      Piece<T> stored[kInFlight<T>];
#pragma unroll
      for (int part = 0; part < kInFlight<T>; ++part)
        stored[part] = reinterpret_cast<const Piece<T>*>(values)[lesser(first + part * width, pieces - 1)];
#pragma unroll
      for (int part = 0; part < kInFlight<T>; ++part) {
        const int piece = first + part * width;
        if (piece >= pieces) break;
        const auto own = bits_as<Values<T>>(stored[part]);
        const auto middle = bits_as<Values<float>>(centre[piece]);
        float shifted[2][4];
#pragma unroll
        for (int i = 0; i < kPieceValues; ++i) shifted[i / 4][i % 4] = (to_float(own.at[i]) - middle.at[i]) * scale;
        if (args.copy == nullptr) {
          sums.square += RoundingSums::squares(shifted[0]) + RoundingSums::squares(shifted[1]);
          continue;
        }
        const uint2 low = sums.round(shifted[0]);
        const uint2 high = sums.round(shifted[1]);
        reinterpret_cast<uint4*>(args.copy)[int64_t{row} * pieces + piece] = {low.x, low.y, high.x, high.y};
      }
    }
    sums = {lane_sum(sums.square, lesser(width, LaneGroup::kWidest)),
            lane_sum(sums.residual, lesser(width, LaneGroup::kWidest))};
    __syncwarp();
    if (present && lane == 0 && !write_norms(args, row, sums))
      report_if_invalid<T>(rows, span.problem, row, args.counters);
  }
}

}  // namespace

bool can_round_rows(const PrepareRowsArgs& args) {
  const RowBlock& rows = args.rows;
  return args.scatter == nullptr && rows.type != DType::f64 && rows.divisors == nullptr &&
         (args.counters == nullptr || rows.weights == nullptr) &&
         (rows.dims | rows.row_stride | rows.problem_skew) % kPieceValues == 0 &&
         reinterpret_cast<uintptr_t>(rows.values) % 16 == 0;
}

void round_rows(const Launch& launch, const PrepareRowsArgs& args) {
  with_element(args.rows.type, [&]<class T>(T) {
    if constexpr (sizeof(T) < 8) {
      const int width = lesser(LaneGroup::kWidest, lanes_for(ceil_div(args.rows.dims, kPieceValues * kInFlight<T>)));
      const int at_once = kThreads / width;
      const SpanGrid grid = SpanGrid::over(args.rows, at_once, 4 * at_once, 16 * launch.multiprocessors);
      launch_dependent(launch, round_rows_kernel<T>, {grid.blocks(args.rows), kThreads}, args, grid, width);
    }
  });
}

}  // namespace flashkmeans::kernels
