// The filter for up to 256 centroids of up to 128 dimensions, on every card. Here the epilogue or memory is the limit.
//
// Tile: a warp takes 32 rows and all centroids, which stay in shared memory. The loop has no barriers.
// Since all of a row's groups are scored at once, each minimum is final when it is made. The integer unit is the
// busiest, so the minima are held against the threshold on the floating-point unit. A row's offset only has to keep its
// scores from being negative, so a block uses one for all of its rows, and products start straight from the biases.
#include "assign/fragments.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/mma.cuh"
#include "ptx/scheduling.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 128;
constexpr int kOwnRows = 4;  // A thread's rows are 8 apart. Lane t of a quad answers for its row t.
constexpr int kLongestSpan = 4096;

template <int kTileGroups, int kTileDepth>
struct Tiles {
  static constexpr int kGroups = kTileGroups;
  static constexpr int kDepth = kTileDepth;
  static constexpr int kChunks = ceil_div(kDepth, 32);
  static constexpr int kWords = lesser(kDepth, 32) / 8;  // Of a chunk, for each thread.
  static constexpr int kOperandBytes = TileFormat{kGroupCentroids, kDepth}.operand_bytes();
  static constexpr int kBytes = TileFormat{kGroupCentroids, kDepth}.bytes();
  static constexpr int kPartsAtOnce = kDepth <= (kGroups == 1 ? 64 : 8) ? 4 : 2;

  static constexpr int kBlocksAtOnce = kDepth > (kGroups == 1 ? 64 : 16) ? 2 : kGroups == 1 && kDepth <= 16 ? 4 : 3;

  struct alignas(4 * kWords) Piece {
    uint32_t words[kWords];
  };

  uint4 packed[kGroups * kBytes / sizeof(uint4)];
  float4 starts[kGroups][kColumns / 2][4];  // For each thread: two biases with the offset, once for each row.

  [[nodiscard]] __device__ const std::byte* tile(int group) const {
    return reinterpret_cast<const std::byte*>(packed) + group * kBytes;
  }

  /// The whole block calls it together. Returns the offset: twice the largest of its threads' `half_square`s.
  __device__ __forceinline__ float fill(const FilterArgs& args, int32_t problem, float half_square) {
    constexpr int kVectors = sizeof(packed) / sizeof(uint4);
    __shared__ float largest[kThreads / kWarp];
    const auto thread = static_cast<int>(threadIdx.x);
    const uint4* from = reinterpret_cast<const uint4*>(args.tiles) + int64_t{problem} * kVectors;
#pragma unroll
    for (int i = 0; i < kVectors; i += kThreads) {
      if (i + thread < kVectors) packed[i + thread] = from[i + thread];
    }
    half_square = lane_max(half_square);
    if (thread % kWarp == 0) largest[thread / kWarp] = half_square;
    __syncthreads();
    const float offset = 2 * fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3]));
    if (const int group = thread / kWarp, part = thread % kWarp / 4; group < kGroups) {
      const float2 bias =
          reinterpret_cast<const float2*>(tile(group) + kOperandBytes)[part / 2 * 8 + thread % 4 * 2 + part % 2];
      starts[group][part][thread % 4] = {bias.x + offset, bias.y + offset, bias.x + offset, bias.y + offset};
    }
    __syncthreads();
    return offset;
  }
};

/// A thread's part of its rows, as it is loaded.
template <class Tiles>
struct LoadedRows {
  typename Tiles::Piece pieces[kOwnRows][Tiles::kChunks];
  PackedNorms own_norms;

  __device__ __forceinline__ static bool has(const FilterArgs& args, int chunk) {
    return (4 * chunk + static_cast<int>(threadIdx.x) % 4) * 2 * Tiles::kWords < args.rows.dims;
  }

  /// Rows past the span's end repeat its last.
  __device__ __forceinline__ void load(const FilterArgs& args, RowSpan span, int32_t first) {
    const int thread = static_cast<int>(threadIdx.x) % 4;
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
      const auto* row = reinterpret_cast<const typename Tiles::Piece*>(
                            args.rows.row<Half>(span.problem, lesser(first + 8 * r, span.end - 1))) +
                        thread;
#pragma unroll
      for (int chunk = 0; chunk < Tiles::kChunks; ++chunk) {
        pieces[r][chunk] = row[has(args, chunk) ? 4 * chunk : -thread];
      }
    }
    own_norms = args.states.norms(lesser(first + 8 * thread, span.end - 1));
  }
};

/// The same with zeros for padding, and two rows' words in turn, as the tensor cores take them.
template <class Tiles>
struct Fragments {
  uint32_t words[kOwnRows / 2][Tiles::kChunks][2 * Tiles::kWords];
  RowNorms own_norms;

  __device__ __forceinline__ Fragments(const FilterArgs& args, const LoadedRows<Tiles>& rows)
      : own_norms(rows.own_norms.unpack()) {
#pragma unroll
    for (int chunk = 0; chunk < Tiles::kChunks; ++chunk) {
      const bool present = rows.has(args, chunk);
#pragma unroll
      for (int r = 0; r < kOwnRows; ++r) {
#pragma unroll
        for (int i = 0; i < Tiles::kWords; ++i)
          words[r / 2][chunk][2 * i + r % 2] = present ? rows.pieces[r][chunk].words[i] : 0;
      }
    }
  }
};

/// Eight centroids times two of a thread's rows.
template <int kWords>
__device__ __forceinline__ void multiply(float* scores, const uint32_t* rows, const uint32_t (&centroids)[kWords]) {
  if constexpr (kWords == 1) {
    ptx::mma_k8(scores, rows[0], rows[1], centroids[0]);
  } else {
#pragma unroll
    for (int i = 0; i < kWords; i += 2, rows += 4)
      ptx::mma<false>(scores, {rows[0], rows[1], rows[2], rows[3]}, centroids[i], centroids[i + 1]);
  }
}

/// The least of 1, 2 or 4 values.
template <int kCount, class Value>
__device__ __forceinline__ int least_of(Value value) {
  if constexpr (kCount == 4) return min(__vimin3_s32(value(0), value(1), value(2)), value(3));
  return min(value(0), value(kCount - 1));
}

/// For each of a thread's rows: its 16 column minima, then its group minima.
template <class Tiles>
using Minima = int[kOwnRows][kColumns + Tiles::kGroups];

template <class Tiles>
__device__ __forceinline__ void score(Minima<Tiles>& minima, const Fragments<Tiles>& rows, const Tiles& tiles,
                                      int dims) {
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
#pragma unroll
  for (int part = 0; part < kColumns / 2; ++part) {
    if (part % Tiles::kPartsAtOnce == 0) ptx::end_block(dims, part);
    float scores[Tiles::kGroups][2 * kOwnRows];
#pragma unroll
    for (int group = 0; group < Tiles::kGroups; ++group) {
      const float4 start = tiles.starts[group][part][lane % 4];
#pragma unroll
      for (int i = 0; i < 2 * kOwnRows; i += 4) {
        scores[group][i] = start.x;
        scores[group][i + 1] = start.y;
        scores[group][i + 2] = start.z;
        scores[group][i + 3] = start.w;
      }
#pragma unroll
      for (int chunk = 0; chunk < Tiles::kChunks; ++chunk) {
        const auto centroids =
            reinterpret_cast<const typename Tiles::Piece*>(tiles.tile(group))[(8 * chunk + part) * kWarp + lane];
#pragma unroll
        for (int r = 0; r < kOwnRows; r += 2)
          multiply(&scores[group][2 * r], rows.words[r / 2][chunk], centroids.words);
      }
    }
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
      const auto at = [&](int group, int i) { return __float_as_int(scores[group][2 * r + i]); };
#pragma unroll
      for (int group = 0; group < Tiles::kGroups; ++group) {
        int& least = minima[r][kColumns + group];
        least = part == 0 ? min(at(group, 0), at(group, 1)) : __vimin3_s32(least, at(group, 0), at(group, 1));
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        minima[r][2 * part + i] = least_of<Tiles::kGroups>([&](int group) { return at(group, i); });
        ptx::pin(minima[r][2 * part + i]);  // Or the compiler keeps all scores until `publish`.
      }
    }
  }
}

/// A mask of the minima under `steep_limit / steepness`. That is at least 2^-60, so each step gives exactly 0 or 1.
template <int kCount>
__device__ __forceinline__ int mask_under(const int (&minima)[kCount], float steep_limit, float steepness) {
  float mask = 0x1p23F;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float under = __saturatef(fmaf(__int_as_float(minima[i]), -steepness, steep_limit));
    mask = fmaf(under, static_cast<float>(1 << i), mask);
  }
  return __float_as_int(mask) - __float_as_int(0x1p23F);
}

template <class Tiles, class Threshold>
__device__ __forceinline__ void publish(const FilterArgs& args, const Minima<Tiles>& minima, Threshold threshold,
                                        int32_t first, int32_t end) {
  constexpr float kSteepness = 0x1p84F;
  const int thread = static_cast<int>(threadIdx.x) % 4;
  int least[kOwnRows];
#pragma unroll
  for (int r = 0; r < kOwnRows; ++r)
    least[r] = least_of<Tiles::kGroups>([&](int group) { return minima[r][kColumns + group]; });
  const float best = __int_as_float(max(0, across_quad(least, [](int a, int b) { return min(a, b); })));
  const float steep_limit = fmaxf(threshold(best), 0x1p-60F) * (kSteepness * (1 + 0x1p-22F));

  // A vote has a one in its top byte and the thread's number, above the mask.
  int masks[kOwnRows];
  int votes[kOwnRows];
#pragma unroll
  for (int r = 0; r < kOwnRows; ++r) {
    masks[r] = mask_under(minima[r], __shfl_sync(kWholeWarp, steep_limit, r, 4), kSteepness);
    votes[r] = masks[r] != 0 ? masks[r] + (1 << 26 | thread << 22) : 0;
  }
  const int vote = across_quad(votes, [](int a, int b) { return a + b; });
  const bool sure = vote >> 26 == 1 && __popc(vote & 0xfffff) == 2;
  const auto column = static_cast<unsigned>(31 - __clz(vote & 0xffff));
  const int pick = centroid_at(15 - __clz(vote & 0xf0000), vote >> 22 & 3, static_cast<int>(column % kColumns));
  const bool present = first + 8 * thread < end;
  if (present) args.out.picks[first + 8 * thread] = sure ? pick : kUnsure;

  const unsigned unsure = __ballot_sync(kWholeWarp, present && !sure) >> threadIdx.x % kWarp / 4 * 4;
  uint32_t* candidates = args.out.candidates + int64_t{first} * 4 + thread;
#pragma unroll
  for (int r = 0; r < kOwnRows; ++r) {
    if ((unsure >> r & 1) != 0) candidates[32 * r] = masks[r];
  }
}

template <class Tiles>
__global__ __launch_bounds__(kThreads,
                             Tiles::kBlocksAtOnce) void filter_few_kernel(const __grid_constant__ FilterArgs args,
                                                                          const SpanGrid grid) {
  __shared__ Tiles tiles;
  __shared__ BoundTerms terms;
  ptx::take_turn();
  const RowSpan span = grid.span(args.rows, static_cast<int32_t>(blockIdx.x));
  if (span.begin >= span.end || is_passed_over(args.status, span.problem)) return;
  const int place = static_cast<int>(threadIdx.x / kWarp * kWarp + threadIdx.x % kWarp / 4);
  LoadedRows<Tiles> rows;
  rows.load(args, span, span.begin + place);
  if (threadIdx.x == 0) terms = args.terms[span.problem];
  const float offset = tiles.fill(args, span.problem, rows.own_norms.half_square);

#pragma unroll 1
  for (int32_t first = span.begin; first < span.end; first += kThreads) {
    const Fragments<Tiles> fragments(args, rows);

    Minima<Tiles> minima;
    score(minima, fragments, tiles, args.rows.dims);
    ptx::end_block(args.rows.dims, kColumns);
    rows.load(args, span, first + kThreads + place);
    ptx::end_block(args.rows.dims, kColumns + 1);
    const auto threshold = [&](float best) {
      return RowBound(terms, fragments.own_norms).shifted_threshold(best, offset, fragments.own_norms.half_square);
    };
    publish<Tiles>(args, minima, threshold, first + place, span.end);
  }
}

template <int kGroups, int kDepth = 8>
void launch_depth(const Launch& launch, const FilterArgs& args) {
  if constexpr (2 * kGroups * kDepth <= kFewGroupDims) {
    if (args.format.depth > kDepth) return launch_depth<kGroups, 2 * kDepth>(launch, args);
  }
  using Chosen = Tiles<kGroups, kDepth>;
  const SpanGrid grid =
      SpanGrid::in_waves(args.rows, kThreads, kLongestSpan, Chosen::kBlocksAtOnce * launch.multiprocessors);
  launch_dependent(launch, filter_few_kernel<Chosen>, {grid.blocks(args.rows), kThreads}, args, grid);
}

}  // namespace

void filter_few(const Launch& launch, const FilterArgs& args) {
  (args.problem_tiles == 1   ? launch_depth<1>
   : args.problem_tiles == 2 ? launch_depth<2>
                             : launch_depth<4>)(launch, args);
}

}  // namespace flashkmeans::kernels
