#pragma once

#include "common/lane_group.cuh"
#include "update/update.hpp"

namespace flashkmeans::kernels {

/// A thread block's account of the rows of its span that join a cluster, in shared memory.
class MoveLog {
 public:
  /// A barrier must follow.
  __device__ __forceinline__ void clear(const Moves& moves) {
    if (threadIdx.x == 0) noted_ = changes_ = 0;
    if (moves.placed != nullptr && blockIdx.x == 0 && threadIdx.x == 0) *moves.placed = 0;
    for (unsigned k = threadIdx.x; k < shared_counters(moves); k += blockDim.x) counters_[k] = 0;
  }

  /// `left` is negative for a row that was in no cluster.
  __device__ __forceinline__ void record(const Moves& moves, int32_t problem, int32_t row, int32_t left,
                                         int32_t joined) {
    if (moves.direct) {
      direct_[atomicAdd(&noted_, 1)] = {row, left, joined};
    } else if (moves.counters != nullptr) {
      if (!moves.keys.paired) count(moves, problem, left);
      count(moves, problem, moves.keys.of_joining(left, joined));
    }
  }

  /// The whole block calls it together, each thread with the number of labels that it changed.
  template <class T>
  __device__ __forceinline__ void finish(const Moves& moves, const RowBlock& rows, int32_t problem, int changes) {
    if (moves.sums == nullptr) return;
    changes = lane_sum(changes);
    if (threadIdx.x % kWarp == 0 && changes != 0) atomicAdd(&changes_, changes);
    __syncthreads();
    if (threadIdx.x == 0 && changes_ != 0)
      add_to(moves.sums + moves.layout.cluster_word(problem, moves.layout.clusters), changes_);
    for (unsigned k = threadIdx.x; k < shared_counters(moves); k += blockDim.x) {
      const int both = counters_[k];
      int32_t* counter = moves.counters + problem * moves.keys.per_problem() + k;
      if ((both & 0xffff) != 0) atomicAdd(counter, both & 0xffff);
      if (both >> 16 != 0) atomicAdd(counter + kSharedCounters, both >> 16);
    }
    const int lanes = lanes_for(rows.dims);
    for (int index = static_cast<int>(threadIdx.x) / lanes; index < noted_;
         index += static_cast<int>(blockDim.x) / lanes)
      move<T>(moves, rows, problem, direct_[index], lanes);
  }

 private:
  /// Each word counts two keys, this far apart.
  static constexpr int kSharedCounters = ChangeKeys::kFew / 2;
  static_assert(Moves::kMostRows < 1 << 15);

  struct Move {
    int32_t row;
    int32_t left;
    int32_t joined;
  };

  __device__ __forceinline__ static unsigned shared_counters(const Moves& moves) {
    return moves.counters != nullptr && moves.keys.are_few() ? lesser(moves.keys.per_problem(), kSharedCounters) : 0;
  }

  __device__ __forceinline__ void count(const Moves& moves, int32_t problem, int32_t key) {
    if (moves.keys.are_few()) {
      atomicAdd(&counters_[static_cast<unsigned>(key) % kSharedCounters], key < kSharedCounters ? 1 : 1 << 16);
    } else {
      atomicAdd(&moves.counters[problem * moves.keys.per_problem() + key], 1);
    }
  }

  /// By `lanes` neighbouring threads.
  template <class T>
  __device__ __forceinline__ static void move(const Moves& moves, const RowBlock& rows, int32_t problem, Move one,
                                              int lanes) {
    const SumLayout& layout = moves.layout;
    int64_t* joined = moves.sums + layout.cluster_word(problem, one.joined);
    int64_t* left = moves.sums + layout.cluster_word(problem, one.left);
    const auto shift = [&](int64_t word, int64_t digit) {
      if (digit != 0) add_to(joined + word, digit);
      if (digit != 0 && one.left >= 0) add_to(left + word, -digit);
    };
    const auto shift_value = [&](const FixedPoint& format, double value, int64_t word, int64_t stride) {
#pragma unroll 1
      for (int limb = format.limbs - 1; limb >= 0; --limb)
        shift(word + limb * stride, take_digit(value, format.rounder(limb)));
    };
    const int lane = static_cast<int>(threadIdx.x) % lanes;
    const double weight = rows.weights != nullptr ? rows.weights[one.row] : 1.0;
    const T* values = rows.row<T>(problem, one.row);
#pragma unroll 1
    for (int first = lane; first < rows.dims; first += 4 * lanes) {
      Quad<T> stored = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i * lanes < rows.dims) stored.at[i] = values[first + i * lanes];
      }
      const Quad<double> wide = Access<T, false>::widen(stored, Access<T, false>::divisor(rows, one.row));
#pragma unroll
      for (int i = 0; i < 4; ++i) shift_value(layout.values, wide.at[i] * weight, first + i * lanes, rows.dims);
    }
    if (lane != 0) return;
    shift_value(layout.weights, weight, layout.weight_word(), 1);
    shift(layout.count_word(), 1);
  }

  union {
    int32_t counters_[kSharedCounters];
    Move direct_[Moves::kMostDirectRows];
  };
  int noted_;
  int changes_;
};

}  // namespace flashkmeans::kernels
