// Product codes in one kernel, which also finds invalid values and writes the codes where they belong.
//
// A thread block keeps one codebook in shared memory, behind its only barrier, and takes that slice of a span of rows.
// Neighbouring blocks take the other slices of the same rows, so memory is read once. A warp scores 32 rows at a time;
// four lanes share four of them. They see a row's scores as a grid of 8 groups by 32 columns, and keep each column's
// largest and the two best groups. One group and one column over the limit name the code. Otherwise a lane measures
// their crossings in float64, or all codewords if the row is too far out for fp16.
//
// The bound. Narrow slices lie close to many codewords, so each value is split into two fp16 parts, and only the
// product of the low ones is left out. The frame is centred on a codeword, and c scores O + x.c - |c|^2/2. So the best
// score is positive, where floats order as integers do. Let a and b be |x| and |c|, each plus 1 for fp16's subnormals.
// No term or partial sum of a score exceeds S = O + a^2/2 + b^2. Each `mma` costs at most 2^-19 S, as docs/bound.md has
// it, and the splitting and the rounding of float64 distances less than that together. Neither the nearest codeword nor
// the one that scores best does worse than the centre, so b is at most 2.01 a for both. A second O covers the ones.
#include "assign/bound.hpp"
#include "base/arena.hpp"
#include "ptx/async.cuh"
#include "ptx/mma.cuh"
#include "quantize/lanes.cuh"
#include "quantize/quantize.hpp"

namespace flashkmeans::kernels {
namespace {

using quantize::Codebooks;
using quantize::ProductOutputs;
using quantize::ProductSearch;

constexpr int kThreads = 128;
constexpr int kMostSpanRows = 32 * kThreads;
constexpr int kQuad = 4;
constexpr int kChunkDims = 8;
constexpr int kMostChunks = 4;
constexpr int kTile = 8;  // Codewords in one product.
constexpr int kGroups = 8;
constexpr int kColumns = 32;
constexpr int kOwnColumns = kColumns / kQuad;
constexpr int kMostCodewords = kGroups * kColumns;
constexpr int kLengthExponent = 10;  // Of the longest codeword in the frame.
constexpr float kOffset = 0x1p10F;
constexpr float kAbsent = -0x1p100F;

template <int kChunks>
constexpr int kBlocksAtOnce = kChunks == 1   ? 4
                              : kChunks == 2 ? 3
                                             : 2;

struct SliceFrame {
  double centre[kMostChunks * kChunkDims];
  double scale;
  float most_square;  ///< Of a row that has a bound. Such a row has only valid values.
  float longest_square;
};

/// The codewords in their frames, padded to whole chunks and pairs of groups.
struct Packed {
  Packed(const Codebooks& books, void* memory)
      : chunks(ceil_div(books.width, kChunkDims)), clusters(round_up(books.clusters, 2 * kColumns)) {
    Arena arena(memory);
    const int64_t codewords = int64_t{books.count} * clusters;
    frames = arena.take<SliceFrame>(books.count);
    starts = arena.take<float>(codewords);
    parts = arena.take<uint2>(codewords * chunks * kQuad);
    bytes = arena.used();
  }

  int32_t chunks;
  int32_t clusters;
  SliceFrame* frames;
  float* starts;  ///< O - |c|^2/2, by tile.
  uint2* parts;   ///< By tile, chunk and lane, which is the order of a warp's loads.
  size_t bytes;
};

__device__ __forceinline__ int member_of_quad() { return static_cast<int>(threadIdx.x % kQuad); }
__device__ __forceinline__ int quad_index() { return static_cast<int>(threadIdx.x % kLanes / kQuad); }

/// The high parts of two values, and the low parts.
__device__ __forceinline__ uint2 split(float first, float second) {
  const __half2 high = __floats2half2_rn(first, second);
  const float2 rounded = __half22float2(high);
  return {bits_as<uint32_t>(high), bits_as<uint32_t>(__floats2half2_rn(first - rounded.x, second - rounded.y))};
}

__device__ bool repeats_an_earlier(const Codebooks& books, int32_t book, int32_t code) {
  for (int32_t earlier = 0; earlier < code; ++earlier) {
    int j = 0;
    while (j < books.width && books.codeword(book, earlier)[j] == books.codeword(book, code)[j]) ++j;
    if (j == books.width) return true;
  }
  return false;
}

/// A thread block for each codebook, and a thread for each codeword. The centre is the one nearest to their mean.
__global__ __launch_bounds__(kMostCodewords) void pack_slices_kernel(const __grid_constant__ Codebooks books,
                                                                     const __grid_constant__ Packed packed) {
  __shared__ double mean[kMostChunks * kChunkDims];
  __shared__ unsigned long long nearest_to_mean;
  __shared__ unsigned long long largest_square;
  const auto book = static_cast<int32_t>(blockIdx.x);
  const auto code = static_cast<int32_t>(threadIdx.x);
  const int32_t size = books.size(book);
  const double* codeword = books.codeword(book, lesser(code, size - 1));
  const auto square_from = [&](const double* point) {
    double square = 0;
    for (int j = 0; j < books.width; ++j) square += (codeword[j] - point[j]) * (codeword[j] - point[j]);
    return bits_as<unsigned long long>(square);
  };
  if (code < books.width) {
    double sum = 0;
    for (int32_t other = 0; other < size; ++other) sum += books.codeword(book, other)[code];
    mean[code] = sum / size;
  }
  if (code == 0) {
    nearest_to_mean = ~0ULL;
    largest_square = 0;
  }
  __syncthreads();
  if (code < size) atomicMin(&nearest_to_mean, square_from(mean) / kMostCodewords * kMostCodewords + code);
  __syncthreads();
  const double* centre = books.codeword(book, static_cast<int32_t>(nearest_to_mean % kMostCodewords));
  atomicMax(&largest_square, square_from(centre));
  __syncthreads();

  // Below this, float64's squares may underflow. Unscaled, such codewords all score alike.
  const double longest = sqrt(bits_as<double>(largest_square));
  const double scale = longest > 0x1p-400 ? ldexp(1.0, kLengthExponent - ilogb(longest)) : 1;
  SliceFrame& frame = packed.frames[book];
  if (code < kMostChunks * kChunkDims) frame.centre[code] = code < books.width ? centre[code] : 0;
  if (code == 0) {
    frame.scale = scale;
    frame.longest_square = static_cast<float>(1.01 * (longest * scale) * (longest * scale));
    bool has_room = true;
    for (int j = 0; j < books.width; ++j) has_room &= is_valid_value(fabs(centre[j]) + kLargestOperand / scale);
    frame.most_square = has_room ? 0.99F * kLargestOperand * kLargestOperand : 0;
  }

  const auto framed = [&](int j) {
    return j < books.width ? static_cast<float>((codeword[j] - centre[j]) * scale) : 0;
  };
  const int64_t first = int64_t{book} * packed.clusters;
  const int64_t tile = (first + code) / kColumns * kQuad + code % kOwnColumns / 2;
  const int place = code % kColumns / kOwnColumns * 2 + code % 2;
  for (int pair = 0; pair < packed.chunks * kQuad; ++pair) {
    packed.parts[((tile * packed.chunks + pair / kQuad) * kTile + place) * kQuad + pair % kQuad] =
        split(framed(2 * pair), framed(2 * pair + 1));
  }
  const double half_square = bits_as<double>(square_from(centre)) * scale * scale / 2;
  const bool can_win = code < size && !repeats_an_earlier(books, book, code);
  packed.starts[tile * kTile + place] = can_win ? static_cast<float>(kOffset - half_square) : kAbsent;
}

/// A lane's two columns of each chunk, of its quad's four rows.
template <int kChunks>
struct Slices {
  uint2 parts[kQuad][kChunks];

  /// The lane's share of a row's squared length, from the high parts.
  [[nodiscard]] __device__ __forceinline__ float square(int r) const {
    float sum = 0;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const float2 high = __half22float2(bits_as<__half2>(parts[r][chunk].x));
      sum = fmaf(high.x, high.x, fmaf(high.y, high.y, sum));
    }
    return sum;
  }
};

template <int kChunks>
__device__ __forceinline__ Slices<kChunks> read_slices(const RowBlock& rows, int32_t quad_row, int32_t first_column,
                                                       int32_t width, const SliceFrame& frame) {
  const auto column = [](int i) { return i / 2 * kChunkDims + member_of_quad() * 2 + i % 2; };
  const auto row = [&](int r) { return lesser(quad_row + r * kTile, rows.rows - 1); };
  double values[kQuad][2 * kChunks] = {};
  quantize::with_row(rows, 0, [&]<class T>(const T* first_row) {
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      const T* slice = first_row + row(r) * rows.row_stride + first_column;
#pragma unroll
      for (int i = 0; i < 2 * kChunks; ++i)
        values[r][i] = to_double(i < 2 * kChunks - 2 || column(i) < width ? slice[column(i)] : T{});
    }
    const int32_t next = lesser(quad_row + kThreads + member_of_quad() * kTile, rows.rows - 1);
    ptx::prefetch(first_row + next * rows.row_stride + first_column);
  });
  Slices<kChunks> slices;
#pragma unroll
  for (int r = 0; r < kQuad; ++r) {
    const auto framed = [&](int i) {
      return static_cast<float>((values[r][i] - frame.centre[column(i)]) * frame.scale);
    };
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk)
      slices.parts[r][chunk] = split(framed(2 * chunk), framed(2 * chunk + 1));
  }
  return slices;
}

/// A lane's largest scores of one row, as integers. Those that are negative count as 0.
struct Largest {
  int of_column[kOwnColumns] = {};
  int first = 0;   ///< The largest, with its group's number in the low bits.
  int second = 0;  ///< Likewise, of the other groups.

  __device__ __forceinline__ void add_groups(const int (&scores)[2], int group) {
    const int one = (scores[0] & -kGroups) | group;
    const int other = (scores[1] & -kGroups) | (group + 1);
    second = __vimax3_s32(second, min(one, other), min(first, max(one, other)));
    first = __vimax3_s32(first, one, other);
  }
};

/// Scores a group and the next.
template <int kChunks>
__device__ __forceinline__ void score_groups(const Slices<kChunks>& slices, const uint2* parts, const float4* starts,
                                             int group, Largest (&largest)[kQuad]) {
  const unsigned lane = threadIdx.x % kLanes;
  int of_group[kQuad][2] = {};
#pragma unroll
  for (int pair = 0; pair < kOwnColumns / 2; ++pair) {
    float scores[2][2 * kQuad];
#pragma unroll
    for (int g = 0; g < 2; ++g) {
      const int tile = (group + g) * kQuad + pair;
      const float4 start = starts[tile * kQuad + member_of_quad()];
      const float own_starts[4] = {start.x, start.y, start.z, start.w};
#pragma unroll
      for (int i = 0; i < 2 * kQuad; ++i) scores[g][i] = own_starts[i % 4];
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const uint2 codewords = parts[(tile * kChunks + chunk) * kLanes + lane];
#pragma unroll
        for (int r = 0; r < kQuad; r += 2) {
          const uint2 upper = slices.parts[r][chunk];
          const uint2 lower = slices.parts[r + 1][chunk];
          ptx::mma<false>(scores[g] + 2 * r, {upper.x, lower.x, upper.y, lower.y}, codewords.x, codewords.x);
          ptx::mma_k8(scores[g] + 2 * r, upper.x, lower.x, codewords.y);
        }
      }
    }
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      const auto score = [&](int g, int i) { return bits_as<int>(scores[g][2 * r + i]); };
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        int& of_column = largest[r].of_column[2 * pair + i];
        of_column = __vimax3_s32(of_column, score(0, i), score(1, i));
        of_group[r][i] = __vimax3_s32(of_group[r][i], score(i, 0), score(i, 1));
      }
    }
  }
#pragma unroll
  for (int r = 0; r < kQuad; ++r) largest[r].add_groups(of_group[r], group);
}

/// A bit for each group and each column that may hold one row's nearest codeword.
struct Candidates {
  uint32_t groups;
  uint32_t columns;
};

/// Those of the row that has the lane's number in its quad.
template <int kChunks>
__device__ __forceinline__ Candidates candidates_of(const Slices<kChunks>& slices, const Largest (&largest)[kQuad],
                                                    const SliceFrame& frame) {
  constexpr float kError = (2 * kChunks + 1) * kAnyCardUnits * 0x1p-23F;
  constexpr uint32_t kAll = 255;
  uint32_t groups = 0;  // A byte for each row.
  uint32_t columns = 0;
#pragma unroll
  for (int r = kQuad - 1; r >= 0; --r) {
    int best = largest[r].first & -kGroups;
    float square = slices.square(r);
#pragma unroll
    for (int step = 1; step < kQuad; step *= 2) {
      best = max(best, __shfl_xor_sync(kWholeWarp, best, step));
      square += __shfl_xor_sync(kWholeWarp, square, step);
    }
    const float largest_sum = fmaf(0.51F, square, fminf(frame.longest_square, 4.1F * square) + 2 * kOffset);
    const float limit = fmaf(-2.02F * kError, largest_sum, bits_as<float>(best));
#pragma unroll
    for (int i = kOwnColumns - 1; i >= 0; --i)
      columns = __funnelshift_l(bits_as<uint32_t>(limit - bits_as<float>(largest[r].of_column[i])), columns, 1);
    const auto is_over = [&](int key) { return bits_as<float>(key | (kGroups - 1)) > limit; };
    const bool is_bounded = square < frame.most_square;
    if (!is_bounded) columns |= kAll;
    groups <<= kGroups;
    if (is_over(largest[r].first)) groups |= 1U << (largest[r].first & (kGroups - 1));
    if (is_over(largest[r].second) || !is_bounded) groups |= kAll;
  }
  const int own_byte = 8 * (member_of_quad());
  Candidates own{};
#pragma unroll
  for (int member = 0; member < kQuad; ++member) {
    own.groups |= __shfl_sync(kWholeWarp, groups, member, kQuad) >> own_byte & kAll;
    own.columns |= (__shfl_sync(kWholeWarp, columns, member, kQuad) >> own_byte & kAll) << (kOwnColumns * member);
  }
  return own;
}

__device__ __forceinline__ int32_t first_code(uint32_t groups, uint32_t columns) {
  return (__ffs(static_cast<int>(groups)) - 1) * kColumns + __ffs(static_cast<int>(columns)) - 1;
}

template <int kChunks>
__device__ __forceinline__ int32_t settle_slice(const Codebooks& books, int32_t book, const RowBlock& rows, int32_t row,
                                                const Candidates& candidates, quantize::Inspection* found) {
  const auto exists = [&](int j) { return j <= (kChunks - 1) * kChunkDims || j < books.width; };
  double slice[kChunks * kChunkDims] = {};
  quantize::with_row(rows, row, [&]<class T>(const T* values) {
    values += books.first_column(book);
#pragma unroll
    for (int j = 0; j < kChunks * kChunkDims; ++j) slice[j] = to_double(exists(j) ? values[j] : T{});
  });
  bool is_valid = true;
#pragma unroll
  for (const double value : slice) is_valid &= is_valid_value(value);
  if (!is_valid && found != nullptr) LoneThread::raise(&found->bad_row, ~static_cast<uint64_t>(rows.first_row + row));
  double least = bits_as<double>(0x7ff0000000000000ULL);
  int32_t nearest = 0;
  for (uint32_t groups = candidates.groups; groups != 0; groups &= groups - 1) {
    for (uint32_t columns = candidates.columns; columns != 0; columns &= columns - 1) {
      const int32_t code = first_code(groups, columns);
      if (code >= books.size(book)) break;
      const double* codeword = books.codeword(book, code);
      const double distance =
          sum_of_squares(kChunks * kChunkDims, [&](int j) { return exists(j) ? slice[j] - codeword[j] : 0; });
      nearest = distance < least ? code : nearest;
      least = distance < least ? distance : least;
    }
  }
  return nearest;
}

template <int kChunks>
__global__ __launch_bounds__(kThreads, kBlocksAtOnce<kChunks>) void product_search_kernel(
    const __grid_constant__ Codebooks books, const __grid_constant__ Packed packed,
    const __grid_constant__ RowBlock rows, const __grid_constant__ ProductOutputs outputs, int32_t span_rows) {
  __shared__ uint2 parts[kMostCodewords * kChunks * kQuad];
  __shared__ float4 starts[kMostCodewords / 2];  // Twice over, as the accumulators of two rows take them.
  __shared__ SliceFrame frame;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto book = static_cast<int32_t>(blockIdx.x % books.count);
  const int64_t first_codeword = int64_t{book} * packed.clusters;
  for (int i = thread; i < packed.clusters * kChunks * kQuad; i += kThreads)
    parts[i] = packed.parts[first_codeword * kChunks * kQuad + i];
  if (thread < packed.clusters / 2) {
    const float2 pair = reinterpret_cast<const float2*>(packed.starts + first_codeword)[thread];
    starts[thread] = {pair.x, pair.y, pair.x, pair.y};
  }
  if (thread < kMostChunks * kChunkDims) frame.centre[thread] = packed.frames[book].centre[thread];
  if (thread == 0) {
    frame.scale = packed.frames[book].scale;
    frame.most_square = packed.frames[book].most_square;
    frame.longest_square = packed.frames[book].longest_square;
  }
  __syncthreads();

  const int32_t begin = static_cast<int32_t>(blockIdx.x / books.count) * span_rows;
  const int32_t end = lesser(begin + span_rows, rows.rows);
#pragma unroll 1
  for (int32_t first = begin; first < end; first += kThreads) {
    const int32_t warp_row = first + static_cast<int>(threadIdx.x / kLanes * kLanes);
    const auto slices =
        read_slices<kChunks>(rows, warp_row + quad_index(), books.first_column(book), books.width, frame);
    Largest largest[kQuad];
    int group = 0;
#pragma unroll 1
    do {
      score_groups(slices, parts, starts, group, largest);
      group += 2;
    } while (group * kColumns < packed.clusters);
    const Candidates candidates = candidates_of(slices, largest, frame);
    const int32_t row = warp_row + member_of_quad() * kTile + quad_index();
    if (row < rows.rows) {
      const int32_t code = __popc(candidates.groups) == 1 && __popc(candidates.columns) == 1
                               ? first_code(candidates.groups, candidates.columns)
                               : settle_slice<kChunks>(books, book, rows, row, candidates, outputs.found);
      if (outputs.codes != nullptr) {
        outputs.codes[int64_t{row} * books.count + book] = static_cast<uint8_t>(code);
      } else {
        outputs.labels.of(book)[row] = code;
      }
    }
    __syncwarp();
  }
}

template <int kChunks>
void launch_product(const Launch& launch, const ProductSearch& search, const RowBlock& rows,
                    const ProductOutputs& outputs) {
  const Codebooks& books = search.books;
  const Packed packed(books, search.scratch);
  if constexpr (kChunks < kMostChunks) {
    if (packed.chunks > kChunks) return launch_product<kChunks + 1>(launch, search, rows, outputs);
  }
  constexpr int kBlocksForEachSm = 16;
  const int32_t spans = ceil_div(kBlocksForEachSm * launch.multiprocessors, books.count);
  const int32_t span_rows = lesser(kMostSpanRows, round_up(ceil_div(rows.rows, spans), kThreads));
  product_search_kernel<kChunks><<<ceil_div(rows.rows, span_rows) * books.count, kThreads, 0, launch.stream>>>(
      books, packed, rows, outputs, span_rows);
}

}  // namespace

size_t product_search_scratch(const Codebooks& books) {
  const bool fits = books.width <= kMostChunks * kChunkDims && books.clusters <= kMostCodewords;
  return fits ? Packed(books, nullptr).bytes : 0;
}

void prepare_product_search(const Launch& launch, const ProductSearch& search) {
  const Packed packed(search.books, search.scratch);
  pack_slices_kernel<<<search.books.count, packed.clusters, 0, launch.stream>>>(search.books, packed);
}

void search_slices(const Launch& launch, const ProductSearch& search, const RowBlock& rows,
                   const ProductOutputs& outputs) {
  launch_product<1>(launch, search, rows, outputs);
}

}  // namespace flashkmeans::kernels
