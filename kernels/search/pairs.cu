// Scores marked pairs in full, about the group's own centre.
//
// A block takes one group and a slice of the slots. It stages the group's centroids, lists its marked slots in shared
// memory, and goes through that list in batches.
#include "search/staged_tile.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kCountingThreads = 256;
constexpr int kMostListed = 2048;

enum class Pairs { probed, marked };

/// The marks of a block's group for 64 slots from `word` on. Those that must be zero between searches are cleared.
__device__ __forceinline__ uint64_t take_marks(const SearchArgs& args, Pairs pairs, int32_t word, int32_t count,
                                               uint64_t& probed) {
  const auto at = [&](uint32_t* bits, int32_t line) {
    return reinterpret_cast<uint64_t*>(bits + line * args.arrays.words() + word);
  };
  const auto group = static_cast<int32_t>(blockIdx.x);
  probed = args.has_probes() ? *at(args.arrays.probed, group) : 0;
  if (pairs == Pairs::probed) return probed;
  uint64_t marks = 0;
  if (!args.sweeps()) {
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

/// Asks for all marks of the slots from `begin` to `end` at once.
__device__ __forceinline__ void prefetch_marks(const SearchArgs& args, Pairs pairs, int32_t begin, int32_t end,
                                               int32_t first_cell, int cells) {
  constexpr int32_t kSlotsAtOnce = 512;
  const int lines = pairs == Pairs::marked && args.sweeps() ? cells : 0;
#pragma unroll 1
  for (int32_t slot = begin + kSlotsAtOnce * threadIdx.x; slot < end; slot += kSlotsAtOnce * blockDim.x) {
    if (args.has_probes()) ptx::prefetch(args.arrays.probed + blockIdx.x * args.arrays.words() + slot / kWarp);
#pragma unroll 1
    for (int cell = first_cell; cell < first_cell + lines; ++cell)
      ptx::prefetch(args.arrays.marked + cell * args.arrays.words() + slot / kWarp);
  }
}

struct SlotList {
  int32_t slots[kMostListed];
  int size;
};

/// How far each thread has come with its share of the block's marks. They lie in shared memory, to spare registers.
struct MarkCursors {
  uint64_t marks[TileRoom::kMostThreads];
  int32_t next[TileRoom::kMostThreads];
};

/// Lists as many as fit, and returns whether the thread has more.
__device__ __forceinline__ bool list_marks(const SearchArgs& args, Pairs pairs, int32_t end, MarkCursors& cursors,
                                           SlotList& list) {
  const auto step = static_cast<int32_t>(64 * blockDim.x);
  uint64_t marks = cursors.marks[threadIdx.x];
  int32_t next = cursors.next[threadIdx.x];
  // One loop, so that a warp's lanes load together.
  while (marks != 0 || next < end) {
    if (uint64_t probed = 0; marks == 0) {
      marks = take_marks(args, pairs, next / kWarp, end, probed);
      next += step;
    }
    for (int place = marks != 0 ? atomicAdd(&list.size, __popcll(marks)) : 0; marks != 0 && place < kMostListed;
         marks &= marks - 1, ++place)
      list.slots[place] = next - step + __ffsll(static_cast<long long>(marks)) - 1;
    if (marks != 0) break;
  }
  cursors.marks[threadIdx.x] = marks;
  cursors.next[threadIdx.x] = next;
  return marks != 0;
}

/// What a block needs of its group, but for the tile.
struct GroupFacts {
  float4 biases[kTilePlaces / 2];  ///< Of two places, twice: as a thread's products of two rows lie.
  BoundTerms terms;
  int32_t first_cell;
  int32_t cells;
};

struct Shared {
  SlotList list;
  GroupFacts group;
  MarkCursors cursors;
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

/// A centroid's rounding is at most a share of its length, and also at most the group's largest. Both always hold.
/// This picks the one that costs less for a row of this `length`, about `distance` away.
__device__ __forceinline__ BoundTerms tighter_terms(BoundTerms terms, float length, float distance) {
  if (terms.centroids.residual < terms.centroids.relative_residual * fmaf(3, distance, length)) {
    terms.centroids.relative_residual = 0;
    terms.absolute_residual += terms.centroids.residual;
  }
  return terms;
}

/// Enters the candidates of each lane's pair in its row's contest. The scores lack the rows' half squares.
/// `seen` is an earlier `upper` and `rest` of that contest. Only one of a row's lanes `is_present`.
__device__ __forceinline__ void enter_candidates(const SearchArgs& args, const GroupFacts& group, RowProducts& scores,
                                                 float square, int32_t slot, bool is_present, float2 seen) {
  const CentroidGroups& groups = args.groups;
  float least[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    least[row] = scores.at(row, 0);
#pragma unroll
    for (int index = 1; index < kThreadScores; ++index) least[row] = fminf(least[row], scores.at(row, index));
  }
  Contest& contest = args.arrays.contests[slot];
  const float offset = square / 2;
  const bool fits = square < INFINITY;
  const float best = fmaxf(0.0F, quad_least(least) + offset);
  const RowBound bound(tighter_terms(group.terms, sqrtf(square), sqrtf(2 * best)),
                       {offset, fmaf(kHalfRounding, sqrtf(square), groups.frame.absolute_residual)});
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
  uint32_t masks[2] = {};
#pragma unroll
  for (int row = 0; row < 2; ++row) {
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
  for (int row = 0; row < 2; ++row) {
    const int32_t of_row = of_quad_row(own_entry, row);
    if (of_row >= 0) args.arrays.entries[of_row].masks[quad_thread()] = masks[row];
  }
  if (own_entry < 0) return;
  *reinterpret_cast<int4*>(&args.arrays.entries[own_entry].lower) = {
      __float_as_int(bound.lower(best) * groups.to_global), group.first_cell * kCellPlaces};
}

template <class T>
__device__ __forceinline__ TileSource<T> group_tile(const SearchArgs& args, int32_t first_cell, int cells) {
  return {args.groups.tiles + int64_t{first_cell} * (kCellPlaces / 8) * padded_dims(args.rows.dims), cells,
          centre_of<T>(args.groups.frame, static_cast<int32_t>(blockIdx.x), args.rows.dims)};
}

template <class T>
__device__ __forceinline__ void score_listed(const SearchArgs& args, const GroupFacts& group, const SlotList& list,
                                             const StagedTile<T>& tile) {
  const auto thread = static_cast<int>(threadIdx.x);
  const int count = lesser(list.size, kMostListed);
  const int batch = static_cast<int>(blockDim.x) / 2;
  const int own_place = thread / 4 * 2 + own_of_two();
  // Warps multiply in fours, and all of them together where they pass slabs.
  const int end = count - (tile.fits() ? thread / 128 * 64 : 0);
  if (end <= 0) return;
  const auto slot_at = [&](int first) { return list.slots[lesser(first + own_place, count - 1)]; };
  RowReader<T> reader(args.rows, args.slots.row(slot_at(0)), args.groups.frame.scale);
#pragma unroll 1
  for (int first = 0; first < end; first += batch) {
    const float2 seen = __ldcg(reinterpret_cast<const float2*>(&args.arrays.contests[slot_at(first)]));
    RowProducts scores;
#pragma unroll
    for (int eight = 0; eight < kTilePlaces / 8; ++eight) {
      const float4 biases = group.biases[4 * eight + quad_thread()];
      memcpy(&scores.fragments[4 * eight], &biases, sizeof(biases));
    }
    const float square = tile.multiply(reader, group_tile<T>(args, group.first_cell, group.cells), tile.fits(), scores);
    if (first + batch < end) reader.start(args.slots.row(slot_at(first + batch)), args.groups.frame.scale);
    enter_candidates(args, group, scores, square, slot_at(first), first + own_place < count && quad_thread() < 2, seen);
  }
}

template <class T>
__global__ __launch_bounds__(TileRoom::kMostThreads, 1) void score_pairs_kernel(const __grid_constant__ SearchArgs args,
                                                                                Pairs pairs, int32_t slice_slots,
                                                                                int slab_dims) {
  extern __shared__ __align__(128) uint4 room[];
  __shared__ Shared shared;
  auto& [list, group, cursors] = shared;
  ptx::take_turn();
  const auto thread = static_cast<int>(threadIdx.x);
  const int32_t begin = static_cast<int32_t>(blockIdx.y) * slice_slots;
  const auto end = [&] { return lesser(args.slots.count(), begin + slice_slots); };
  if (begin >= end()) return;
  const CentroidGroups& groups = args.groups;
  const int32_t first_cell = groups.first_cells[blockIdx.x];
  const int cells = groups.first_cells[blockIdx.x + 1] - first_cell;
  prefetch_marks(args, pairs, begin, end(), first_cell, cells);
  const StagedTile<T> tile(args, room, slab_dims);
  if (tile.fits()) tile.request(group_tile<T>(args, first_cell, cells), 0);
  if (thread < kTilePlaces / 2) {
    const float2 two = 2 * thread < cells * kCellPlaces
                           ? reinterpret_cast<const float2*>(groups.biases + first_cell * kCellPlaces)[thread]
                           : float2{kExcludedScore, kExcludedScore};
    group.biases[thread] = {two.x, two.y, two.x, two.y};
  }
  if (thread == kTilePlaces / 2) {
    group.terms = groups.terms[blockIdx.x];
    group.first_cell = first_cell;
    group.cells = cells;
  }

  cursors.marks[thread] = 0;
  cursors.next[thread] = begin + 64 * thread;
  for (bool more = true; more;) {
    if (thread == 0) list.size = 0;
    __syncthreads();
    const bool has_more = list_marks(args, pairs, end(), cursors, list);
    tile.await();
    more = __syncthreads_or(has_more) != 0;
    score_listed(args, group, list, tile);
    if (more) __syncthreads();
  }
}

__global__ __launch_bounds__(kCountingThreads) void count_pairs_kernel(const __grid_constant__ SearchArgs args,
                                                                       SearchTally* tally) {
  ptx::take_turn();
  const int32_t count = args.slots.count();
  int pairs = 0;
  int given_up = 0;
  for (auto first = static_cast<int32_t>(64 * threadIdx.x); first < count; first += 64 * kCountingThreads) {
    uint64_t probed = 0;
    const uint64_t marks = take_marks(args, Pairs::marked, first / kWarp, count, probed);
    pairs += __popcll(marks | probed);
  }
  for (auto slot = static_cast<int32_t>(threadIdx.x); blockIdx.x == 0 && slot < count; slot += kCountingThreads)
    given_up += args.arrays.contests[slot].reach < 0 ? 1 : 0;
  if (pairs > 0) atomicAdd(&tally->pairs, static_cast<unsigned long long>(pairs));
  if (given_up > 0) atomicAdd(&tally->given_up, static_cast<unsigned long long>(given_up));
}

void score_pairs(const Launch& launch, const SearchArgs& args, Pairs pairs, double pairs_of_a_row) {
  // Of three small blocks on a multiprocessor, one starts while the others multiply.
  const TileRoom room(launch, args.rows, sizeof(Shared));
  const int threads = room.fits_thrice ? TileRoom::kMostThreads / 3 : TileRoom::kMostThreads;
  // A slice's rows should stay in the L2 cache while the groups pass by, yet give each block enough to do.
  const double enough_pairs = room.fits_thrice ? 250 : 600;
  const auto wanted = enough_pairs * args.groups.count / pairs_of_a_row;
  const int32_t slices = greater(static_cast<int32_t>(lround(args.slots.most / wanted)),
                                 ceil_div(4 * launch.multiprocessors, args.groups.count));
  const int32_t slice_slots = round_up(ceil_div(args.slots.most, slices), kSlotMultiple / 2);
  const dim3 blocks(args.groups.count, ceil_div(args.slots.most, slice_slots));
  with_element(args.rows.type, [&]<class T>(T) {
    room.launch(launch, score_pairs_kernel<T>, blocks, threads, args, pairs, slice_slots, room.slab_dims);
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
  launch_dependent(launch, count_pairs_kernel, {dim3(args.groups.count), kCountingThreads}, args, tally);
}

}  // namespace flashkmeans::kernels
