// Projects rows on the axes, in fp16 or as codes. The products are already laid out as the fragments of the next
// multiplication. Blocks keep the axes in shared memory, and take turns at batches of slots.
#include "search/projected_rows.cuh"
#include "search/staged_tile.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 128;

/// The slot that a lane answers for in each of its block's batches. A quad of two warps has four in a row.
class SlotWalk {
 public:
  __device__ __forceinline__ explicit SlotWalk(const Slots& slots)
      : slots_(slots), count_(slots.count()), first_(static_cast<int32_t>(blockIdx.x * blockDim.x / 2)) {}

  [[nodiscard]] __device__ __forceinline__ bool goes_on() const { return first_ < count_; }
  __device__ __forceinline__ void advance() { first_ += stride(); }

  [[nodiscard]] __device__ __forceinline__ int32_t slot() const {
    return first_ + static_cast<int>(threadIdx.x) / 64 * kWarp + lane_number() / 4 * 4 + 2 * half() + own_of_two();
  }
  /// Whether any of the warp's word of slots is.
  [[nodiscard]] __device__ __forceinline__ bool is_present() const { return slot() / kWarp * kWarp < count_; }
  [[nodiscard]] __device__ __forceinline__ int32_t row() const { return slots_.row(lesser(slot(), count_ - 1)); }
  [[nodiscard]] __device__ __forceinline__ int32_t next_row() const {
    return slots_.row(lesser(slot() + stride(), count_ - 1));
  }
  [[nodiscard]] __device__ __forceinline__ int32_t fragment(int steps, int step) const {
    return fragment_index(slot() / kWarp, half(), steps, step) + lane_number();
  }

 private:
  __device__ __forceinline__ static int32_t stride() { return static_cast<int32_t>(gridDim.x * blockDim.x / 2); }
  __device__ __forceinline__ static int half() { return static_cast<int>(threadIdx.x) / kWarp % 2; }

  const Slots& slots_;
  int32_t count_;
  int32_t first_;
};

__device__ __forceinline__ void add_explained(RowProducts& products, float (&sums)[2]) {
#pragma unroll
  for (int i = 0; i < 2 * kThreadScores; ++i)
    sums[i % 2] = fmaf(products.at(i % 2, i / 2), products.at(i % 2, i / 2), sums[i % 2]);
}

template <class T>
__device__ __forceinline__ TileSource<T> axis_tile(const SearchArgs& args, const Axes& axes, int first, int depth) {
  return {axes.tiles + first / 8 * padded_dims(args.rows.dims),
          ceil_div(lesser(depth - first, kTilePlaces), kCellPlaces),
          centre_of<T>(args.projection.frame, 0, args.rows.dims)};
}

template <class T>
__global__ __launch_bounds__(TileRoom::kMostThreads, 1) void project_kernel(const __grid_constant__ SearchArgs args,
                                                                            int slab_dims) {
  extern __shared__ __align__(128) uint4 room[];
  ptx::take_turn();
  SlotWalk walk(args.slots);
  if (!walk.goes_on()) return;
  const Projection& projection = args.projection;
  const int steps = projection.depth / 16;
  const TileSource<T> source = axis_tile<T>(args, projection.axes, 0, projection.depth);
  const StagedTile<T> tile(args, room, slab_dims);
  RowReader<T> reader(args.rows, walk.row(), args.projection.frame.scale);
#pragma unroll 1
  for (bool is_staged = false; walk.goes_on(); walk.advance(), is_staged = tile.fits()) {
    RowProducts products = {};
    const float square = tile.multiply(reader, source, is_staged, products);
    reader.start(walk.next_row(), projection.frame.scale);
    if (!walk.is_present()) continue;

    float sums[2] = {};
    add_explained(products, sums);
    const float remainder = sqrtf(fmaxf(0.0F, square - quad_total(sums)));
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float of_row = of_quad_row(remainder, row);
      if (quad_thread() == kRemainderColumn / 2) products.at(row, 0) = of_row;
      sums[row] = 0;
    }
    const auto pair = [&](int row, int index) {
      const uint32_t halves = two_halves(products.at(row, index), products.at(row, index + 1));
      sums[row] = add_squares(halves, sums[row]);
      return index == 0 && quad_thread() == 0 ? two_halves(kHighFactor, 1) : halves;
    };
#pragma unroll
    for (int step = 0; step < kThreadScores / 4; ++step) {
      if (step >= steps) break;
      args.arrays.projected[walk.fragment(steps, step)] = {pair(0, 4 * step), pair(1, 4 * step), pair(0, 4 * step + 2),
                                                           pair(1, 4 * step + 2)};
    }
    const ProjectedNorms norms = projected_norms(quad_total(sums) / 2, square, remainder, projection.depth,
                                                 projection.frame.accumulation, projection.frame.absolute_residual);
    if (quad_thread() < 2) args.arrays.contests[walk.slot()] = {INFINITY, INFINITY, 0, -1, norms};
  }
}

/// Rounds a thread's columns of the quad's rows to codes.
struct Encoder {
  float squares[2] = {};  ///< Whole numbers, and so exact.
  float residuals[2] = {};

  /// Four columns from `index` on, which are in steps.
  __device__ __forceinline__ uint32_t four(RowProducts& products, int row, int index) {
    constexpr float kRounder = 0x1.8p23F;  // Added to a number, it leaves the nearest integer in the low bits.
    uint32_t bits[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float clamped = fminf(fmaxf(products.at(row, index + i), -kLargestCode), kLargestCode);
      bits[i] = __float_as_uint(clamped + kRounder);
      const float code = __uint_as_float(bits[i]) - kRounder;
      squares[row] = fmaf(code, code, squares[row]);
      residuals[row] = fmaf(clamped - code, clamped - code, residuals[row]);
    }
    return __byte_perm(__byte_perm(bits[0], bits[1], 0x40), __byte_perm(bits[2], bits[3], 0x40), 0x5410);
  }
};

/// The columns are made 128 at a time, and the first ones last, since they need the remainder.
template <class T>
__global__ __launch_bounds__(TileRoom::kMostThreads, 1) void encode_kernel(const __grid_constant__ SearchArgs args,
                                                                           int slab_dims) {
  extern __shared__ __align__(128) uint4 room[];
  ptx::take_turn();
  SlotWalk walk(args.slots);
  if (!walk.goes_on()) return;
  const Codes& codes = args.codes;
  const CodeColumns columns = codes.columns;
  const SearchFrame& frame = args.projection.frame;
  const StagedTile<T> tile(args, room, slab_dims);
  RowReader<T> reader(args.rows, walk.row(), args.projection.frame.scale);
#pragma unroll 1
  for (bool is_staged = false; walk.goes_on();
       walk.advance(), is_staged = tile.fits() && columns.depth <= kTilePlaces) {
    Encoder encoder;
    float explained = 0;
#pragma unroll 1
    for (int first = columns.depth > kTilePlaces ? kTilePlaces : 0; first >= 0; first -= kTilePlaces) {
      RowProducts products = {};
      const float square =
          tile.multiply(reader, axis_tile<T>(args, codes.axes, first, columns.depth), is_staged, products);
      reader.start(first > 0 ? walk.row() : walk.next_row(), frame.scale);
      if (!walk.is_present()) continue;

      float sums[2] = {};
      add_explained(products, sums);
      explained += quad_total(sums);
      const float remainder = sqrtf(fmaxf(0.0F, square - explained));
#pragma unroll
      for (float& product : products.fragments) product *= codes.steps_per_unit;
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float of_remainder = columns.of_remainder(of_quad_row(remainder, row) * codes.steps_per_unit);
#pragma unroll
        for (int index = 0; index < 6; ++index) {
          const int column = first + tile_column(quad_thread(), index);
          if (column >= columns.first_remainder() && column < columns.first_axis())
            products.at(row, index) = of_remainder;
        }
      }
      const auto for_square = [&](int index) {
        return first + tile_column(quad_thread(), index) < columns.first_remainder() ? kLargestCode * 0x101U : 0;
      };
#pragma unroll
      for (int step = 0; step < kTilePlaces / 32; ++step) {
        if (first + 32 * step >= columns.depth) break;
        const uint32_t factors = step == 0 ? for_square(0) | for_square(2) << 16 : 0;
        args.arrays.codes[walk.fragment(columns.depth / 32, first / 32 + step)] = {
            encoder.four(products, 0, 8 * step) | factors, encoder.four(products, 1, 8 * step) | factors,
            encoder.four(products, 0, 8 * step + 4), encoder.four(products, 1, 8 * step + 4)};
      }
      if (first > 0) continue;

      const Contest& contest = args.arrays.contests[walk.slot()];
      const ProjectedNorms norms =
          projected_norms(0, square, remainder, columns.depth, frame.accumulation, frame.absolute_residual);
      const float reach = fmaf(projected_reach(contest.upper * args.headroom, norms), codes.steps_per_unit,
                               sqrtf(quad_total(encoder.residuals)) + *codes.residual);
      const int32_t limit = columns.limit(reach, static_cast<int32_t>(quad_total(encoder.squares)));
      if (quad_thread() < 2) args.arrays.limits[walk.slot()] = contest.reach >= 0 ? limit : kNoLimit;
    }
  }
}

__global__ __launch_bounds__(kThreads) void set_reaches_kernel(const __grid_constant__ SearchArgs args,
                                                               float accumulation) {
  ptx::take_turn();
  const int32_t count = args.slots.count();
  const auto slot = static_cast<int32_t>(blockIdx.x * kThreads + threadIdx.x);
  if (slot - lane_number() >= count) return;
  Contest contest = args.arrays.contests[slot];
  if (args.ceilings != nullptr && slot < count) {
    const float ceiling = sqrtf(args.ceilings[args.slots.row(slot)]) * (1 + 0x1p-18F);
    contest.upper = fminf(contest.upper, ceiling * static_cast<float>(args.projection.frame.scale));
  }
  const float distance = contest.upper * args.headroom;
  const float reach = projected_reach(distance, contest.norms);
  const bool goes_on = slot < count && contest.entries < Contest::kGivenUp &&
                       contest.norms.length + reach < kFarthestRival && contest.norms.half_square < INFINITY;
  contest.rest = fminf(contest.rest, distance);
  contest.reach = goes_on ? reach : -1;
  if (!goes_on) contest.entries = Contest::kGivenUp;
  args.arrays.contests[slot] = contest;
  if (args.projection.centroids == nullptr) return;
  // Columns 2 and 3 belong to the quad's second thread.
  uint4& fragment =
      args.arrays.projected[fragment_index(slot / kWarp, quad_thread() / 2, args.projection.depth / 16, 0) +
                            lane_number() / 4 * 4 + 1];
  (slot % 2 == 0 ? fragment.x : fragment.y) =
      bits_as<uint32_t>(split_downwards(goes_on ? sweep_limit(reach, contest.norms, accumulation) : kOutOfReach));
}

void launch_over_batches(const Launch& launch, void (*kernel)(SearchArgs, int), const SearchArgs& args) {
  const TileRoom room(launch, args.rows, 0);
  const int blocks = lesser(launch.multiprocessors, ceil_div(args.slots.most, TileRoom::kMostThreads / 2));
  room.launch(launch, kernel, blocks, TileRoom::kMostThreads, args, room.slab_dims);
}

}  // namespace

void project_rows(const Launch& launch, const SearchArgs& args) {
  with_element(args.rows.type, [&]<class T>(T) { launch_over_batches(launch, project_kernel<T>, args); });
}

void encode_rows(const Launch& launch, const SearchArgs& args) {
  with_element(args.rows.type, [&]<class T>(T) { launch_over_batches(launch, encode_kernel<T>, args); });
}

void set_reaches(const Launch& launch, const SearchArgs& args) {
  launch_dependent(launch, set_reaches_kernel, {dim3(ceil_div(args.slots.most, kThreads)), kThreads}, args,
                   sweep_accumulation(args.projection));
}

}  // namespace flashkmeans::kernels
