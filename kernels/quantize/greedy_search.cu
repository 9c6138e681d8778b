// Greedy residual codes with all levels in one kernel, so that a row is read once and its residual never stored.
//
// A warp keeps the float32 residuals of 16 rows in registers: four lanes share two rows, and each has 8 adjacent
// columns of every 32. The block passes a level's fp16 codewords through shared memory, 128 at a time between two
// barriers, and `mma.sync` scores them. Each lane keeps its three least scores. Where the bound leaves several
// codewords, the four lanes measure them in float32. If that leaves a doubt too, the whole warp rebuilds the row's
// float64 residual and measures them again.
//
// The bound. Codeword c scores |c|^2/2 - r.c. Let a and b be at least |r| and |c|, each plus 2^-10 for fp16's
// subnormals, and let the float32 residual lie within `drift` of r. Rounding both to fp16 costs (2^-10 a + drift) b.
// Accumulating costs at most 2^-16 (b^2/2 + a b), as docs/bound.md has it, and the place that is kept in a score's low
// bits 2^-13 of the same. What is left of 2^-12 covers the rounding of float64 distances. If j has the least score, the
// nearest codeword is no longer than 2a + |c_j|, and scores at most both their errors above j.
// A float32 distance d has 36 roundings in its square and a codeword no longer than a + d that was rounded once, so it
// is within 2^-18 d + 2^-23 a + drift.
#include "base/arena.hpp"
#include "ptx/async.cuh"
#include "ptx/mma.cuh"
#include "quantize/lanes.cuh"
#include "quantize/quantize.hpp"

namespace flashkmeans::kernels {
namespace {

using quantize::Codebooks;
using quantize::GreedySearch;
using quantize::Labels;

constexpr int kGreedyThreads = 192;
constexpr int kWarpRows = 16;
constexpr int kQuad = 4;
constexpr int kOwnDims = 8;  // Of every 32.
constexpr int kMostChunks = 4;
constexpr int kTile = 8;  // Codewords in one product.
constexpr int kTilesAtOnce = 2;
constexpr int kStaged = 128;
constexpr uint32_t kPlaceMask = 1023;
constexpr int kMostCodewords = (kPlaceMask + 1) * kQuad;
constexpr double kHalfScale = 128;  // Leaves fp16 room for rows that are far longer than any codeword.
constexpr float kAbsent = 0x1p100F;

/// The codewords in the frame, padded with zeros to whole tiles and chunks.
struct Packed {
  Packed(const Codebooks& books, void* memory)
      : chunks(ceil_div(books.dims, kLanes)), clusters(round_up(books.clusters, kTile * kTilesAtOnce)) {
    Arena arena(memory);
    const int64_t codewords = int64_t{books.count} * clusters;
    longest = arena.take<float>(books.count);
    half_squares = arena.take<float>(codewords);
    floats = arena.take<float>(codewords * chunks * kLanes);
    negated = arena.take<uint16_t>(codewords * chunks * kLanes);
    bytes = arena.used();
  }

  int32_t chunks;
  int32_t clusters;
  float* longest;  ///< The largest of each codebook's `half_squares`.
  float* half_squares;
  float* floats;
  uint16_t* negated;  ///< By tile, chunk, codeword and column, which is the order of a warp's loads.
  size_t bytes;
};

__global__ __launch_bounds__(kLanes) void pack_codewords_kernel(const __grid_constant__ GreedySearch search,
                                                                const __grid_constant__ Packed packed) {
  const Codebooks& books = search.books;
  const int64_t index = blockIdx.x;
  const auto book = static_cast<int32_t>(index / packed.clusters);
  const auto code = static_cast<int32_t>(index % packed.clusters);
  const bool is_real = code < books.size(book);
  const double square = WholeWarp::sum_of_squares(packed.chunks * kLanes, [&](int j) {
    double value = 0;
    if (is_real && j < books.dims)
      value =
          (books.codeword(book, code)[j] - (book == 0 ? search.frame.centre[j] : 0)) * search.frame.scale * kHalfScale;
    packed.floats[index * packed.chunks * kLanes + j] = static_cast<float>(value);
    packed.negated[((index / kTile * packed.chunks + j / kLanes) * kTile + index % kTile) * kLanes + j % kLanes] =
        __half_as_ushort(__float2half_rn(-static_cast<float>(value)));
    return value;
  });
  if (!WholeWarp::leads()) return;
  const auto half_square = static_cast<float>(square / 2);
  packed.half_squares[index] = is_real ? half_square : kAbsent;
  atomicMax(reinterpret_cast<int*>(packed.longest + book), bits_as<int>(half_square));
}

/// One lane's least scores of one row. The low bits of each say which of the lane's codewords it is.
struct Least {
  float first = kAbsent;
  float second = kAbsent;
  float third = kAbsent;

  __device__ __forceinline__ void add(float score, uint32_t place) {
    const auto key = bits_as<float>((bits_as<uint32_t>(score) & ~kPlaceMask) | place);
    third = fminf(third, fmaxf(second, key));
    second = fminf(second, fmaxf(first, key));
    first = fminf(first, key);
  }
};

__device__ __forceinline__ uint32_t place_in(float key) { return bits_as<uint32_t>(key) & kPlaceMask; }
__device__ __forceinline__ int32_t code_at(uint32_t place, int member) {
  return static_cast<int32_t>(place / 2 * kTile + 2 * member + place % 2);
}

__device__ __forceinline__ float length_above(float square) { return 1.001F * sqrtf(square) + 0x1p-10F; }

__device__ __forceinline__ float score_error(float a, float drift, float b) {
  return 1.01F * b * (a * (0x1p-10F + 0x1p-12F) + drift + 0x1p-13F * b);
}

/// The codewords of one lane that a limit does not rule out.
struct Rivals {
  __device__ __forceinline__ Rivals(const Least& least, float limit, int32_t size)
      : first(least.first),
        second(least.second),
        count(!(least.third > limit) ? 2 * ceil_div(size, int{kTile}) : (second <= limit) + (first <= limit)),
        is_all(!(least.third > limit)) {}

  [[nodiscard]] __device__ int32_t code(int index, int member) const {
    return code_at(is_all ? index : place_in(index == 0 ? first : second), member);
  }

  float first;
  float second;
  int count;  ///< With padding.
  bool is_all;
};

template <int kChunks>
using Residual = float[kChunks][kOwnDims];

/// Calls `body(the residual's value, the codeword's)` for each of the lane's columns.
template <int kChunks, class Body>
__device__ __forceinline__ void beside_codeword(Residual<kChunks>& rest, const float* codebook, int32_t code,
                                                Body body) {
  const auto* codeword = reinterpret_cast<const float4*>(codebook + code * kChunks * kLanes);
#pragma unroll
  for (int i = 0; i < 2 * kChunks; ++i) {
    const float4 values = codeword[(i / 2 * kQuad + WholeWarp::lane() % kQuad) * 2 + i % 2];
    float* own = rest[i / 2] + i % 2 * 4;
    body(own[0], values.x);
    body(own[1], values.y);
    body(own[2], values.z);
    body(own[3], values.w);
  }
}

/// Each row's four lanes measure its rivals in float32, all rows at once. Returns the nearest, or -1 if the row has
/// none or the next is within twice the `error` that does not grow with the distance.
template <int kChunks>
__device__ __forceinline__ int32_t compare_rivals(Residual<kChunks>& rest, const float* codebook, int32_t size,
                                                  Rivals rivals, float error) {
  const int member = WholeWarp::lane() % kQuad;
  float least = INFINITY;
  float next = INFINITY;
  int32_t nearest = -1;
  while (const unsigned waiting = __ballot_sync(kWholeWarp, rivals.count > 0)) {
    const int turn = __ffs(static_cast<int>(waiting >> (WholeWarp::lane() - member) & 15U)) - 1;
    const int32_t code = __shfl_sync(kWholeWarp, rivals.code(rivals.count - 1, member), turn, kQuad);
    rivals.count -= member == turn ? 1 : 0;
    const bool is_real = turn >= 0 && code < size;
    float square = 0;
    if (is_real) {
      beside_codeword(rest, codebook, code,
                      [&](float own, float other) { square = fmaf(own - other, own - other, square); });
    }
    square += __shfl_xor_sync(kWholeWarp, square, 1);
    square += __shfl_xor_sync(kWholeWarp, square, 2);
    if (!is_real) continue;
    next = fminf(next, fmaxf(least, square));
    nearest = square < least ? code : nearest;
    least = fminf(least, square);
  }
  return sqrtf(next) * (1 - 0x1p-17F) > sqrtf(least) + 2.02F * error ? nearest : -1;
}

/// By the whole warp, the nearest in float64 of the codewords that the four lanes from `leader` on could not rule out.
template <int kChunks>
__device__ __forceinline__ int32_t settle_row(const Codebooks& books, const RowBlock& rows, const Labels& labels,
                                              int32_t book, int64_t row, int leader, const Least& least, float limit) {
  const int lane = WholeWarp::lane();
  double rest[kChunks] = {};
  const auto each_column = [&](auto body) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (chunk * kLanes + lane < books.dims) body(rest[chunk], chunk * kLanes + lane);
    }
  };
  quantize::with_row(rows, row,
                     [&](const auto* values) { each_column([&](double& own, int j) { own = to_double(values[j]); }); });
  for (int32_t earlier = 0; earlier < book; ++earlier) {
    const double* codeword = books.codeword(earlier, labels.of(earlier)[row]);
    each_column([&](double& own, int j) { own -= codeword[j]; });
  }

  const int32_t size = books.size(book);
  double nearest_distance = bits_as<double>(0x7ff0000000000000ULL);
  int32_t nearest = 0;
  limit = __shfl_sync(kWholeWarp, limit, leader);
#pragma unroll 1
  for (int member = 0; member < kQuad; ++member) {
    const auto of_member = [&](float own) { return __shfl_sync(kWholeWarp, own, leader + member); };
    const Rivals rivals({of_member(least.first), of_member(least.second), of_member(least.third)}, limit, size);
#pragma unroll 1
    for (int i = 0; i < rivals.count; ++i) {
      const int32_t code = rivals.code(i, member);
      if (code >= size) continue;
      const double* codeword = books.codeword(book, code);
      double sum = 0;
      each_column([&](double& own, int j) { sum = fma(own - codeword[j], own - codeword[j], sum); });
      const double distance = WholeWarp::fold(sum);
      if (distance < nearest_distance || (distance == nearest_distance && code < nearest)) {
        nearest_distance = distance;
        nearest = code;
      }
    }
  }
  return nearest;
}

template <int kChunks>
__global__ __launch_bounds__(kGreedyThreads, 2) void greedy_search_kernel(const __grid_constant__ GreedySearch search,
                                                                          const __grid_constant__ Packed packed,
                                                                          const __grid_constant__ RowBlock rows,
                                                                          const __grid_constant__ Labels labels) {
  __shared__ uint4 staged[kStaged / kTile * kChunks * kLanes];
  __shared__ float2 staged_starts[kStaged / 2];
  const Codebooks& books = search.books;
  const auto thread = static_cast<int>(threadIdx.x);
  const int lane = WholeWarp::lane();
  const int member = lane % kQuad;
  const int64_t warp_row = (int64_t{blockIdx.x} * kGreedyThreads + thread) / kLanes * kWarpRows;
  const auto row_of = [&](int any_lane, int half) { return warp_row + half * (kWarpRows / 2) + any_lane / kQuad; };

  Residual<kChunks> rest[2];
  float drift[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    quantize::with_row(rows, lesser<int64_t>(row_of(lane, half), rows.rows - 1), [&](const auto* values) {
#pragma unroll
      for (int i = 0; i < kChunks * kOwnDims; ++i) {
        const int j = i / kOwnDims * kLanes + member * kOwnDims + i % kOwnDims;
        rest[half][i / kOwnDims][i % kOwnDims] =
            j < books.dims ? static_cast<float>((to_double(values[j]) - search.frame.centre[j]) *
                                                (search.frame.scale * kHalfScale))
                           : 0;
      }
    });
  }

  for (int32_t book = 0; book < books.count; ++book) {
    const int64_t first_codeword = int64_t{book} * packed.clusters;
    uint4 operands[2 * kChunks];
#pragma unroll
    for (int step = 0; step < 2 * kChunks; ++step) {
      const auto pair = [&](int half, int dim) {
        const float* values = rest[half][step / 2] + step % 2 * 4 + dim;
        return bits_as<uint32_t>(__floats2half2_rn(values[0], values[1]));
      };
      operands[step] = {pair(0, 0), pair(1, 0), pair(0, 2), pair(1, 2)};
    }

    Least least[2];
    const int32_t size = round_up(books.size(book), kTile * kTilesAtOnce);
    for (int32_t done = 0; done < size; done += kStaged) {
      const int tiles = lesser(int{kStaged}, size - done) / kTile;
      const auto* from = reinterpret_cast<const uint4*>(packed.negated + (first_codeword + done) * kChunks * kLanes);
      __syncthreads();
      for (int i = thread; i < tiles * kChunks * kLanes; i += kGreedyThreads)
        ptx::stage(ptx::shared_address(staged + i), from + i);
      if (thread < tiles * kQuad)
        staged_starts[thread] = reinterpret_cast<const float2*>(packed.half_squares + first_codeword + done)[thread];
      ptx::wait_for_staging();
      __syncthreads();
#pragma unroll 1
      for (int first_tile = 0; first_tile < tiles; first_tile += kTilesAtOnce) {
#pragma unroll
        for (int offset = 0; offset < kTilesAtOnce; ++offset) {
          const int tile = first_tile + offset;
          const float2 start = staged_starts[tile * kQuad + member];
          float scores[4] = {start.x, start.y, start.x, start.y};
#pragma unroll
          for (int chunk = 0; chunk < kChunks; ++chunk) {
            const uint4 codewords = staged[(tile * kChunks + chunk) * kLanes + lane];
            ptx::mma<false>(scores, operands[2 * chunk], codewords.x, codewords.y);
            ptx::mma<false>(scores, operands[2 * chunk + 1], codewords.z, codewords.w);
          }
#pragma unroll
          for (int i = 0; i < 4; ++i) least[i / 2].add(scores[i], 2 * (done / kTile + tile) + i % 2);
        }
      }
    }

    const float longest = length_above(2 * packed.longest[book]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float square = 0;
#pragma unroll
      for (int i = 0; i < kChunks * kOwnDims; ++i)
        square = fmaf(rest[half][i / kOwnDims][i % kOwnDims], rest[half][i / kOwnDims][i % kOwnDims], square);
      float best = least[half].first;
      int32_t code = code_at(place_in(best), member);
#pragma unroll
      for (int step = 1; step < kQuad; step *= 2) {
        square += __shfl_xor_sync(kWholeWarp, square, step);
        const float other = __shfl_xor_sync(kWholeWarp, best, step);
        const int32_t other_code = __shfl_xor_sync(kWholeWarp, code, step);
        if (other < best || (other == best && other_code < code)) {
          best = other;
          code = other_code;
        }
      }
      drift[half] += 0x1p-23F * length_above(square);
      const float a = length_above(square) + drift[half];
      // Past these, fp16 overflows or float64's squares underflow. A limit that is NaN rules nothing out.
      const bool is_bounded = a < 60000 && search.frame.scale < 0x1p400;
      float limit = bits_as<float>(0x7fc00000U);
      if (is_bounded) {
        const float b = length_above(2 * packed.half_squares[first_codeword + code]);
        limit = best + score_error(a, drift[half], b) + score_error(a, drift[half], fminf(longest, 2 * a + b));
      }
      const auto in_quad = [&](bool holds) { return __ballot_sync(kWholeWarp, holds) >> (lane - member) & 15U; };
      const int contenders =
          __popc(in_quad(!(least[half].first > limit))) + __popc(in_quad(least[half].second <= limit));
      const bool is_real = row_of(lane, half) < rows.rows;
      if (!is_real) code = 0;
      const bool is_contested = is_real && contenders > 1;
      const float* codebook = packed.floats + first_codeword * kChunks * kLanes;
      Rivals rivals(least[half], limit, books.size(book));
      if (!is_contested || !is_bounded) rivals.count = 0;
      const int32_t winner = compare_rivals(rest[half], codebook, books.size(book), rivals, drift[half] + 0x1p-23F * a);
      if (winner >= 0) code = winner;
      for (unsigned open = __ballot_sync(kWholeWarp, is_contested && winner < 0 && member == 0); open != 0;
           open &= open - 1) {
        const int leader = __ffs(static_cast<int>(open)) - 1;
        const int32_t nearest =
            settle_row<kChunks>(books, rows, labels, book, row_of(leader, half), leader, least[half], limit);
        if (lane - member == leader) code = nearest;
      }
      if (is_real && member == 0) labels.of(book)[row_of(lane, half)] = code;

      beside_codeword(rest[half], codebook, code, [](float& own, float other) { own -= other; });
      drift[half] += 0x1p-23F * longest;
    }
  }
}

template <int kChunks>
void launch_greedy(const Launch& launch, const GreedySearch& search, const RowBlock& rows, const Labels& labels) {
  const Packed packed(search.books, search.scratch);
  if constexpr (kChunks < kMostChunks) {
    if (packed.chunks > kChunks) return launch_greedy<kChunks + 1>(launch, search, rows, labels);
  }
  const int blocks = ceil_div(rows.rows, kGreedyThreads / kLanes * kWarpRows);
  greedy_search_kernel<kChunks><<<blocks, kGreedyThreads, 0, launch.stream>>>(search, packed, rows, labels);
}

}  // namespace

size_t greedy_search_scratch(const Codebooks& books) {
  const bool fits = books.width == books.dims && books.dims <= kMostChunks * kLanes && books.clusters <= kMostCodewords;
  return fits ? Packed(books, nullptr).bytes : 0;
}

void prepare_greedy_search(const Launch& launch, const GreedySearch& search) {
  const Packed packed(search.books, search.scratch);
  cudaMemsetAsync(packed.longest, 0, sizeof(float) * search.books.count, launch.stream);
  pack_codewords_kernel<<<search.books.count * packed.clusters, kLanes, 0, launch.stream>>>(search, packed);
}

void search_greedily(const Launch& launch, const GreedySearch& search, const RowBlock& rows, const Labels& labels) {
  launch_greedy<1>(launch, search, rows, labels);
}

}  // namespace flashkmeans::kernels
