// Scores marked pairs in full, about the group's own centre.
//
// A block takes one group and a slice of the slots. It copies the group's centroids to shared memory where they fit,
// and lists its marked slots there. Each warp then takes rows from that list in turn.
#include "common/dependent_launch.cuh"
#include "search/row_products.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kMostListed = 2048;

enum class Pairs { probed, marked };

/// The marks of a block's group for 64 slots from `word` on. Those that must be zero between searches are cleared.
__device__ __forceinline__ uint64_t take_marks(const SearchArgs& args, Pairs pairs, int32_t word, int32_t count,
                                               uint64_t& probed) {
  const auto at = [&](uint32_t* bits, int32_t line) {
    return reinterpret_cast<uint64_t*>(bits + line * args.arrays.words() + word);
  };
  const auto group = static_cast<int32_t>(blockIdx.x);
  probed = *at(args.arrays.probed, group);
  if (pairs == Pairs::probed) return probed;
  uint64_t marks = 0;
  if (args.projection.centroids == nullptr) {
    marks = *at(args.arrays.marked, group);
    if (marks != 0) *at(args.arrays.marked, group) = 0;
  } else {
    const int32_t first = args.groups.first_cells[group];
    const int32_t last = args.groups.first_cells[group + 1] - 1;
#pragma unroll
    for (int cell = 0; cell < kGroupCells; ++cell) marks |= *at(args.arrays.marked, lesser(first + cell, last));
  }
  if (probed != 0) *at(args.arrays.probed, group) = 0;
  const int32_t left = count - word * kWarp;
  return marks & ~probed & (left < 64 ? (uint64_t{1} << left) - 1 : ~uint64_t{0});
}

struct SlotList {
  int32_t slots[kMostListed];
  int size;
};

/// How far a thread has come with its share of the block's marks. It lies in shared memory, to spare registers.
struct MarkCursor {
  uint64_t marks;
  int32_t next;
};

/// Lists as many as fit, and returns whether the thread has more.
__device__ __forceinline__ bool list_marks(const SearchArgs& args, Pairs pairs, int32_t end, MarkCursor& kept,
                                           SlotList& list) {
  constexpr int32_t kStep = 64 * kThreads;
  auto [marks, next] = kept;
  for (bool has_room = true; has_room;) {
    for (uint64_t probed = 0; marks == 0 && next < end; next += kStep)
      marks = take_marks(args, pairs, next / kWarp, end, probed);
    if (marks == 0) break;
    for (int place = atomicAdd(&list.size, __popcll(marks)); marks != 0 && place < kMostListed;
         marks &= marks - 1, ++place)
      list.slots[place] = next - kStep + __ffsll(static_cast<long long>(marks)) - 1;
    has_room = marks == 0;
  }
  kept = {marks, next};
  return marks != 0;
}

/// What a block needs of its group, but for the tiles.
struct GroupFacts {
  alignas(8) float biases[kGroupCells * kCellPlaces];
  BoundTerms terms;
  int32_t first_place;
};

struct Shared {
  SlotList list;
  GroupFacts group;
  MarkCursor cursors[kThreads];
};

/// Returns what it was. Neither is negative.
__device__ __forceinline__ float lower_atomically(float& shared, float value) {
  return __int_as_float(atomicMin(reinterpret_cast<int*>(&shared), __float_as_int(value)));
}

/// Sets the bits of the thread's scores that are at most `limit`, and finds the least of the others.
__device__ __forceinline__ uint32_t scores_under(RowProducts& scores, int row, float limit, float& least_over) {
  uint32_t under = 0;
  least_over = kExcludedScore;
#pragma unroll
  for (int index = 0; index < kThreadScores; ++index) {
    const float score = scores.at(row, index);
    under |= score <= limit ? 1U << index : 0;
    least_over = score <= limit ? least_over : fminf(least_over, score);
  }
  return under;
}

/// Enters the candidates of each lane's pair in its row's contest. The scores lack the rows' half squares.
/// `seen` is an earlier `upper` and `rest` of that contest.
__device__ __forceinline__ void enter_candidates(const SearchArgs& args, const GroupFacts& group, RowProducts& scores,
                                                 float square, int32_t slot, bool is_present, float2 seen) {
  const CentroidGroups& groups = args.groups;
  float least[kQuadRows];
#pragma unroll
  for (int row = 0; row < kQuadRows; ++row) {
    least[row] = scores.at(row, 0);
#pragma unroll
    for (int index = 1; index < kThreadScores; ++index) least[row] = fminf(least[row], scores.at(row, index));
  }
  Contest& contest = args.arrays.contests[slot];
  const float offset = square / 2;
  const bool fits = square < INFINITY;
  const RowBound bound(group.terms, {offset, fmaf(kHalfRounding, sqrtf(square), groups.frame.absolute_residual)});
  const float best = fmaxf(0.0F, quad_least(least) + offset);
  // The nearest in float64 may be a hair farther in truth.
  const float upper =
      fits && best < kExcludedScore / 2 ? bound.upper(best) * (1 + 0x1p-19F) * groups.to_global : INFINITY;
  // Other groups may be at the same row just now. If all entered, there would be no room.
  if (is_present && upper < seen.x) seen.x = fminf(upper, lower_atomically(contest.upper, upper));
  const float distance = seen.x * groups.to_local;
  const float limit = bound.score_beyond(distance);
  // A row that is too far out for fp16 is far from all of the group that is not.
  const float beyond_range =
      square == INFINITY && group.terms.centroids.any_far == 0 ? 0.99F * kLargestOperand - bound.longest_centroid() : 0;
  const bool gives_up = fits ? !(limit < kExcludedScore / 4) : !(distance < beyond_range);
  const bool enters = is_present && fits && !gives_up && best <= limit;
  int32_t entry = Contest::kMostEntries;
  if (enters) entry = atomicAdd(&contest.entries, 1);
  if (is_present && gives_up) atomicOr(&contest.entries, Contest::kGivenUp);

  const unsigned entering = __ballot_sync(kWholeWarp, enters);
  // The subtraction may round down.
  const float own_limit = enters ? fmaf(limit + offset, 0x1p-22F, limit - offset) : -INFINITY;
  uint32_t masks[kQuadRows] = {};
#pragma unroll
  for (int row = 0; row < kQuadRows; ++row) {
    if ((entering & 0x11111111U << row) != 0)
      masks[row] = scores_under(scores, row, of_quad_row(own_limit, row), least[row]);
  }
  if (args.headroom > 1) {
    const float score = quad_least(least) + offset;
    const float rest = fmaxf(0.0F, fits ? bound.lower(score) : beyond_range) * groups.to_global;
    if (is_present && rest < seen.y) lower_atomically(contest.rest, rest);
  }
  if (entering == 0) return;
  const int32_t own_entry = entry < Contest::kMostEntries ? entry * args.arrays.capacity + slot : -1;
#pragma unroll
  for (int row = 0; row < kQuadRows; ++row) {
    const int32_t of_row = of_quad_row(own_entry, row);
    if (of_row >= 0) args.arrays.entries[of_row].masks[quad_thread()] = masks[row];
  }
  if (own_entry < 0) return;
  args.arrays.entries[own_entry].lower = bound.lower(best) * groups.to_global;
  args.arrays.entries[own_entry].first_place = group.first_place;
}

/// A warp takes its share of the listed slots.
template <class T>
__device__ __forceinline__ void score_listed(const SearchArgs& args, const GroupFacts& group, const SlotList& list,
                                             const RealOf<T>* centre, const uint4* tiles, int cells) {
  const int count = lesser(list.size, kMostListed);
  const auto ask_for = [&](int place) {
    if (place < count) prefetch_row<T>(args.rows, args.slots.row(list.slots[place]));
  };
  ask_for(static_cast<int>(threadIdx.x));
#pragma unroll 1
  for (auto place = static_cast<int>(threadIdx.x); place - lane_number() < count; place += kThreads) {
    const int32_t slot = list.slots[lesser(place, count - 1)];
    RowReader<T> reader(args.rows, args.slots.row(slot), args.groups.frame.scale, centre);
    const float2 seen = __ldcg(reinterpret_cast<const float2*>(&args.arrays.contests[slot]));
    ask_for(place + kThreads);
    RowProducts scores;
    // If ptxas saw that the rows start alike, it would move their scores about between all products.
    float zeros[kQuadRows];
#pragma unroll
    for (int row = 0; row < kQuadRows; ++row) zeros[row] = __int_as_float(of_quad_row(slot, row) >> 31);
#pragma unroll
    for (int index = 0; index < kThreadScores; index += 2) {
      const float2 bias = *reinterpret_cast<const float2*>(&group.biases[tile_column(quad_thread(), index)]);
#pragma unroll
      for (int row = 0; row < kQuadRows; ++row) {
        scores.at(row, index) = bias.x + zeros[row];
        scores.at(row, index + 1) = bias.y + zeros[row];
      }
    }
    const float square = multiply_rows(reader, args.rows.dims, tiles, cells, scores);
    enter_candidates(args, group, scores, square, slot, place < count, seen);
  }
}

template <class T>
__global__ __launch_bounds__(kThreads, 1) void score_pairs_kernel(const __grid_constant__ SearchArgs args, Pairs pairs,
                                                                  int32_t slice_slots, int room_pieces) {
  extern __shared__ uint4 room[];
  __shared__ Shared shared;
  auto& [list, group, cursors] = shared;
  ptx::take_turn();
  const auto thread = static_cast<int>(threadIdx.x);
  const int32_t begin = static_cast<int32_t>(blockIdx.y) * slice_slots;
  const int32_t end = lesser(args.slots.count(), begin + slice_slots);
  if (begin >= end) return;
  const CentroidGroups& groups = args.groups;
  const int32_t first_cell = groups.first_cells[blockIdx.x];
  const int cells = groups.first_cells[blockIdx.x + 1] - first_cell;
  const int depth = round_up(args.rows.dims, kChunkDims);
  int staged = 0;
  const auto stage = [&](const void* source, int bytes) -> const uint4* {
    const auto* from = static_cast<const uint4*>(source);
    if (staged + bytes / 16 > room_pieces) return from;
    uint4* to = room + staged;
    for (int piece = thread; piece < bytes / 16; piece += kThreads)
      ptx::stage(ptx::shared_address(to + piece), from + piece);
    staged += bytes / 16;
    return to;
  };
  const auto* centre = reinterpret_cast<const RealOf<T>*>(
      stage(centre_of<T>(groups.frame, static_cast<int32_t>(blockIdx.x), depth), depth * sizeof(RealOf<T>)));
  const uint4* tiles =
      stage(groups.tiles + int64_t{first_cell} * depth * (kCellPlaces / 8), cells * kCellPlaces * depth * 2);
  if (thread < kGroupCells * kCellPlaces)
    group.biases[thread] =
        thread < cells * kCellPlaces ? groups.biases[first_cell * kCellPlaces + thread] : kExcludedScore;
  if (thread == 0) {
    group.terms = groups.terms[blockIdx.x];
    group.first_place = first_cell * kCellPlaces;
  }

  cursors[thread] = {0, begin + 64 * thread};
  for (bool more = true; more;) {
    if (thread == 0) list.size = 0;
    __syncthreads();
    const bool has_more = list_marks(args, pairs, end, cursors[thread], list);
    ptx::wait_for_staging();
    more = __syncthreads_or(has_more) != 0;
    score_listed<T>(args, group, list, centre, tiles, cells);
    if (more) __syncthreads();
  }
}

__global__ __launch_bounds__(kThreads) void count_pairs_kernel(const __grid_constant__ SearchArgs args,
                                                               SearchTally* tally) {
  ptx::take_turn();
  const int32_t count = args.slots.count();
  int pairs = 0;
  int given_up = 0;
  for (auto first = static_cast<int32_t>(64 * threadIdx.x); first < count; first += 64 * kThreads) {
    uint64_t probed = 0;
    const uint64_t marks = take_marks(args, Pairs::marked, first / kWarp, count, probed);
    pairs += __popcll(marks | probed);
  }
  for (auto slot = static_cast<int32_t>(threadIdx.x); blockIdx.x == 0 && slot < count; slot += kThreads)
    given_up += args.arrays.contests[slot].reach < 0 ? 1 : 0;
  if (pairs > 0) atomicAdd(&tally->pairs, static_cast<unsigned long long>(pairs));
  if (given_up > 0) atomicAdd(&tally->given_up, static_cast<unsigned long long>(given_up));
}

void score_pairs(Launch launch, const SearchArgs& args, Pairs pairs, double pairs_of_a_row) {
  // A slice's rows should stay in the L2 cache while the groups pass by, yet give each block enough to do.
  constexpr double kCachedBytes = 8e6;
  constexpr double kEnoughPairs = 800;
  const double wanted = greater(kCachedBytes / (args.rows.dims * size_of(args.rows.type)),
                                kEnoughPairs * args.groups.count / pairs_of_a_row);
  const int32_t slices = greater(static_cast<int32_t>(lround(args.slots.most / wanted)),
                                 ceil_div(4 * launch.multiprocessors, args.groups.count));
  const int32_t slice_slots = round_up(ceil_div(args.slots.most, slices), kSlotMultiple);
  const dim3 blocks(args.groups.count, ceil_div(args.slots.most, slice_slots));
  const int most_room = launch.shared_bytes - static_cast<int>(sizeof(Shared));
  const int room = lesser(most_room, round_up(args.rows.dims, kChunkDims) * (2 * kGroupCells * kCellPlaces + 8));
  launch.starts_early = false;  // It would inherit the sweep's small L1 cache.
  with_element(args.rows.type, [&]<class T>(T) {
    cudaFuncSetAttribute(score_pairs_kernel<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, most_room);
    launch_dependent(launch, score_pairs_kernel<T>, {blocks, kThreads, room}, args, pairs, slice_slots, room / 16);
  });
}

}  // namespace

void score_probes(const Launch& launch, const SearchArgs& args, int probes) {
  score_pairs(launch, args, Pairs::probed, probes);
}

void score_marked(const Launch& launch, const SearchArgs& args, double pairs) {
  score_pairs(launch, args, Pairs::marked, pairs);
}

void count_marked(const Launch& launch, const SearchArgs& args, SearchTally* tally) {
  launch_dependent(launch, count_pairs_kernel, {dim3(args.groups.count), kThreads}, args, tally);
}

}  // namespace flashkmeans::kernels
