// Exact cluster sums. The sorted entries are cut into equal pieces, so one giant cluster costs no more than many small
// ones. A crew of up to 32 lanes takes a piece and 128 columns, four to a lane. It splits values into their limbs
// and adds those in float64, which is exact because a piece is short.
#include <climits>

#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "update/update.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kCrewColumns = 4 * kWarp;
constexpr int kShortestPiece = 16;
constexpr int kLongestPieceBits = 12;

struct SumArgs {
  RowBlock rows;
  Entries entries;
  SumLayout layout;
  const RunStatus* status;
  int64_t* sums;
  int crew_lanes;
  int longest_piece;
};

/// `kLimbs` limbs from `low` of four columns, over a run of entries with one key.
template <int kLimbs, bool kMayPair>
struct Run {
  uint32_t key;
  int32_t rows = 0;
  double parts[kLimbs][4] = {};

  /// Four neighbouring lanes trade parts, so that each holds every fourth of their 16 columns.
  __device__ __forceinline__ void interleave() {
    const unsigned quad = 0xfU << (threadIdx.x % kWarp & ~3U);
    const auto trade = [&](double& low, double& high, int bit) {
      const bool upper = (threadIdx.x & bit) != 0;
      const double other = __shfl_xor_sync(quad, upper ? low : high, bit);
      low = upper ? other : low;
      high = upper ? high : other;
    };
#pragma unroll
    for (double (&four)[4] : parts) {
      trade(four[0], four[1], 1);
      trade(four[2], four[3], 1);
      trade(four[0], four[2], 2);
      trade(four[1], four[3], 2);
    }
  }

  /// A crew hands its run to an earlier one of the warp that has the same key and limbs. With few clusters, their
  /// atomics would queue for the same words. Which lanes happen to be here together changes no total.
  __device__ __forceinline__ void merge_crews(int crew_lanes, int most_pieces, int low) {
    const unsigned here = __activemask();
    const auto lane = static_cast<int>(threadIdx.x % kWarp);
#pragma unroll 1
    for (int step = crew_lanes; step < kWarp && 2 * step <= most_pieces * crew_lanes; step *= 2) {
      const uint64_t own = uint64_t{key} << 32 | static_cast<uint32_t>(low);
      const bool is_same = __shfl_xor_sync(here, own, step) == own && (here >> (lane ^ step) & 1) != 0;
      if (!__any_sync(here, is_same)) return;
      const auto hand_over = [&](auto& total) {
        const auto other = __shfl_xor_sync(here, total, step);
        if (is_same) total = (lane & step) == 0 ? total + other : 0;
      };
      hand_over(rows);
#pragma unroll
      for (int i = 0; i < 4 * kLimbs; ++i) hand_over(parts[i / 4][i % 4]);
    }
  }

  __device__ __forceinline__ void flush(const SumArgs& args, int column, int low, int step = 1) {
    const SumLayout& layout = args.layout;
    const auto above = static_cast<int32_t>(key / layout.clusters);
    const bool paired = kMayPair && args.entries.paired;
    const int32_t problem = paired ? 0 : above;
    int64_t* joined = args.sums + layout.cluster_word(problem, static_cast<int32_t>(key % layout.clusters));
    int64_t* left = args.sums + layout.cluster_word(0, above);
    const auto move = [&](int64_t word, int64_t digit) {
      add_to(joined + word, digit);
      if (paired) add_to(left + word, -digit);
    };
    const bool wanted = !is_passed_over(args.status, problem);
#pragma unroll
    for (int limb = 0; limb < kLimbs; ++limb) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (wanted && parts[limb][i] != 0) {
          move(int64_t{low + limb} * layout.dims + column + i * step,
               take_digit(parts[limb][i], layout.values.rounder(low + limb)));
        }
        parts[limb][i] = 0;
      }
    }
    if (wanted && column == 0 && low == 0 && rows != 0) move(layout.count_word(), rows);
    rows = 0;
  }
};

__device__ __forceinline__ Entry entry_at(const SumArgs& args, int32_t index) {
  if (args.entries.at != nullptr) return args.entries.at[index];
  return {static_cast<uint32_t>(index), static_cast<uint32_t>(args.rows.problem_of(index))};
}

/// Entries past `end` repeat the last one.
template <int kCount>
__device__ __forceinline__ void load_entries(Entry (&entries)[kCount], const SumArgs& args, int32_t first,
                                             int32_t end) {
  if (args.entries.at != nullptr && first + kCount <= end) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const uint4 two = *reinterpret_cast<const uint4*>(args.entries.at + first + i);
      entries[i] = Entry{two.x, two.y};
      entries[i + 1] = Entry{two.z, two.w};
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) entries[i] = entry_at(args, lesser(first + i, end - 1));
  }
}

/// Plain access also means no weights, and exactly `kLimbs` limbs. The sums of `most_pieces` are still exact.
template <class Access, int kLimbs>
__device__ __forceinline__ void sum_piece(const SumArgs& args, int32_t begin, int32_t end, int column, int low,
                                          int most_pieces) {
  using T = typename Access::T;
  constexpr bool kPlain = Access::kPlain;
  constexpr int kInFlight = (kPlain ? 8 : 4) / (sizeof(T) == 8 ? 2 : 1);
  const RowBlock& rows = args.rows;
  const FixedPoint& format = args.layout.values;
  Run<kLimbs, kPlain> run = {entry_at(args, begin).key};
  for (int32_t first = begin; first < end; first += kInFlight) {
    Entry entries[kInFlight];
    Quad<T> stored[kInFlight];
    load_entries(entries, args, first, end);
    const auto load = [&](int i, int32_t problem) {
      stored[i] = Access::load(rows.row<T>(problem, static_cast<int32_t>(entries[i].row & ~kLeaves)), column,
                               kPlain ? INT_MAX : rows.dims);
    };
    if (rows.problem_skew == 0) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) load(i, 0);
    } else {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) load(i, static_cast<int32_t>(entries[i].key / args.layout.clusters));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i >= end) break;
      if (entries[i].key != run.key) run.flush(args, column, low);
      run.key = entries[i].key;
      const auto row = static_cast<int32_t>(entries[i].row & ~kLeaves);
      const double sign = __hiloint2double(static_cast<int>((entries[i].row & kLeaves) | 0x3ff00000U), 0);
      run.rows += static_cast<int32_t>(entries[i].row) >> 31 | 1;
      const Quad<double> values = Access::widen(stored[i], Access::divisor(rows, row));
      if constexpr (kPlain) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          double rest = values.at[j];
          if constexpr (kLimbs == 2) run.parts[1][j] = fma(take_part(rest, format.rounder(1)), sign, run.parts[1][j]);
          run.parts[0][j] = fma(rest, sign, run.parts[0][j]);
        }
      } else {
        const double weight = rows.weights != nullptr ? rows.weights[row] * sign : sign;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          double rest = values.at[j] * weight;
          for (int limb = format.limbs - 1; limb >= low + kLimbs; --limb) take_part(rest, format.rounder(limb));
#pragma unroll
          for (int limb = kLimbs - 1; limb >= 0; --limb) {
            if (low + limb < format.limbs) run.parts[limb][j] += take_part(rest, format.rounder(low + limb));
          }
        }
      }
    }
  }
  run.merge_crews(args.crew_lanes, most_pieces, low);
  // All pieces of a giant cluster end at once, and atomics are quicker where neighbouring lanes share a sector.
  const bool interleaves = kPlain && rows.dims % 16 == 0;
  if (interleaves) run.interleave();
  run.flush(args, interleaves ? column / 16 * 16 + column / 4 % 4 : column, low, interleaves ? 4 : 1);
}

template <class Access, int kLimbs>
constexpr int kBlocksAtOnce =
    Access::kPlain && kLimbs == 1 && (sizeof(typename Access::T) == 1 || std::is_same_v<typename Access::T, Half>) ? 3
                                                                                                                   : 2;

template <class Access, int kLimbs>
__global__ __launch_bounds__(kThreads, kBlocksAtOnce<Access, kLimbs>) void sum_entries_kernel(
    const __grid_constant__ SumArgs args) {
  ptx::take_turn();
  const int32_t count = args.entries.count != nullptr ? *args.entries.count : args.rows.rows;
  const int crews = static_cast<int>(gridDim.x) * kThreads / args.crew_lanes;
  const int thread = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  const int slabs = ceil_div(args.rows.dims, kCrewColumns);
  const int32_t at_once = greater(1, crews / slabs);
  const int32_t rounds = greater(1, ceil_div(ceil_div(count, at_once), args.longest_piece));
  const int piece = greater(kShortestPiece, round_up(ceil_div(ceil_div(count, at_once), rounds), 8));
  for (int64_t task = thread / args.crew_lanes; task < int64_t{ceil_div(count, piece)} * slabs; task += crews) {
    const auto begin = static_cast<int32_t>(task / slabs * piece);
    const int column = static_cast<int>(task % slabs) * kCrewColumns + thread % args.crew_lanes * 4;
    for (int low = 0; column < args.rows.dims && low < (Access::kPlain ? 1 : args.layout.values.limbs); low += kLimbs) {
      sum_piece<Access, kLimbs>(args, begin, lesser(begin + piece, count), column, low, args.longest_piece / piece);
    }
  }
}

template <class Access, int kLimbs>
void launch_sums(const Launch& launch, const SumArgs& args) {
  launch_dependent(launch, sum_entries_kernel<Access, kLimbs>,
                   {dim3(kBlocksAtOnce<Access, kLimbs> * launch.multiprocessors), kThreads}, args);
}

/// The clusters' weights: a thread takes a piece and one limb.
__global__ __launch_bounds__(kThreads) void sum_weights_kernel(const __grid_constant__ SumArgs args) {
  constexpr int kPiece = 32;
  const int32_t count = args.entries.count != nullptr ? *args.entries.count : args.rows.rows;
  const SumLayout& layout = args.layout;
  const auto limb = static_cast<int>(blockIdx.y);
  for (auto begin = static_cast<int32_t>(blockIdx.x * kThreads + threadIdx.x) * kPiece; begin < count;
       begin += static_cast<int32_t>(gridDim.x) * kThreads * kPiece) {
    const int32_t end = lesser(begin + kPiece, count);
    int64_t total = 0;
    for (int32_t index = begin; index < end; ++index) {
      const auto [entry, key] = entry_at(args, index);
      double rest = args.rows.weights[entry & ~kLeaves] * ((entry & kLeaves) != 0 ? -1 : 1);
      for (int higher = layout.weights.limbs - 1; higher > limb; --higher)
        take_digit(rest, layout.weights.rounder(higher));
      total += take_digit(rest, layout.weights.rounder(limb));
      if (index + 1 < end && entry_at(args, index + 1).key == key) continue;
      const auto problem = static_cast<int32_t>(key / layout.clusters);
      int64_t* sums = args.sums + layout.cluster_word(problem, static_cast<int32_t>(key % layout.clusters));
      if (!is_passed_over(args.status, problem)) add_to(sums + layout.weight_word() + limb, total);
      total = 0;
    }
  }
}

/// 0 if the rows need the general kernel.
template <class Access>
int plain_limbs(const RowBlock& rows, const SumLayout& layout) {
  const int most = sizeof(typename Access::T) > 1 ? 2 : 1;
  return Access::kPlain && rows.weights == nullptr && layout.values.limbs <= most ? layout.values.limbs : 0;
}

}  // namespace

bool can_sum_pairs(const RowBlock& rows, const SumLayout& layout) {
  bool plain = false;
  with_access(rows, nullptr, [&]<class Quickest>(Quickest) { plain = plain_limbs<Quickest>(rows, layout) > 0; });
  return plain && rows.problems == 1 && rows.problem_skew == 0;
}

void sum_entries(const Launch& launch, const RowBlock& rows, Entries entries, const SumLayout& layout,
                 const RunStatus* status, int64_t* sums) {
  const int longest_piece = 1 << lesser(kLongestPieceBits, FixedPoint::kRounderBits - layout.values.width);
  const SumArgs args = {rows, entries, layout, status, sums, lanes_for(ceil_div(rows.dims, 4)), longest_piece};
  with_access(rows, nullptr, [&]<class Quickest>(Quickest) {
    using T = typename Quickest::T;
    const int limbs = plain_limbs<Quickest>(rows, layout);
    if (limbs == 1) return launch_sums<Access<T, true>, 1>(launch, args);
    if constexpr (sizeof(T) > 1) {
      if (limbs == 2) return launch_sums<Access<T, true>, 2>(launch, args);
    }
    launch_sums<Access<T, false>, 3>(launch, args);
  });
  if (rows.weights != nullptr && layout.weights.limbs > 0) {
    sum_weights_kernel<<<dim3(3 * launch.multiprocessors, layout.weights.limbs), kThreads, 0, launch.stream>>>(args);
  }
}

}  // namespace flashkmeans::kernels
