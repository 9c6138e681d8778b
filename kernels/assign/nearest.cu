// Turns the filter's score grids into each row's nearest centroids. A team of 8 or 32 lanes takes a row, and each of
// its lanes a *unit*: what one of the filter's threads has seen in one split.
//
// The minima of groups belong to different centroids, and so do those of columns. So the N-th least of either sets a
// threshold that the N nearest are under. The candidates lie where columns and groups under it cross. Those of a unit
// that cannot name its groups are first scored again. All that are left are measured in float64 and ranked.
#include "assign/nearest.hpp"

#include <climits>

#include "assign/rounded_distance.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/async.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 128;
constexpr int kSmallTeam = 8;
/// How many centroids a warp scores again at a time.
constexpr int kRescored = 2 * kWarp / kDistanceLanes;
static_assert(kRescored <= kSmallTeam && LaneGroup::kWidest <= kSmallTeam);

struct alignas(16) Neighbour {
  double distance;
  int32_t centroid;
};

FK_PORTABLE int room_for(int count, int team_width) { return count + 2 * team_width; }

/// Whether three groups for each lane, of 16 centroids each, seldom hide one of the nearest.
FK_PORTABLE bool groups_suffice(const NearestArgs& args) {
  return args.count <= lesser(kWarp, 4 * args.splits) && args.count * kGroupCentroids <= args.clusters;
}

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x) % kWarp; }

/// The whole warp must call a team's functions together.
struct Team {
  int width;

  [[nodiscard]] __device__ int lane() const { return static_cast<int>(threadIdx.x) & (width - 1); }
  [[nodiscard]] __device__ __forceinline__ unsigned ballot(bool vote) const {
    return __ballot_sync(kWholeWarp, vote) >> (lane_index() - lane()) & kWholeWarp >> (kWarp - width);
  }
  [[nodiscard]] __device__ __forceinline__ int most(int value) const {
    return width == kWarp ? warp_max(value) : across_lanes(value, kSmallTeam, [](int a, int b) { return max(a, b); });
  }
};

/// At least the `count`-th least minimum of a group. The keys are the row's.
__device__ __forceinline__ int nth_least_group(const NearestArgs& args, const int4* keys, Team team) {
  int least[3] = {INT_MAX, INT_MAX, INT_MAX};
#pragma unroll 1
  for (int unit = team.lane(); unit < 4 * args.splits; unit += team.width) {
    const int4 own = keys[unit];
    for (const int key : {own.x, own.y, own.z}) {
      const int unique = (max(key, 0) & -kWarp) | team.lane();
      least[2] = min(least[2], max(least[1], unique));
      least[1] = min(least[1], max(least[0], unique));
      least[0] = min(least[0], unique);
    }
  }
  int nth = 0;
#pragma unroll 1
  for (int taken = 0; taken < args.count; ++taken) {
    nth = ~team.most(~least[0]);
    if (least[0] != nth) continue;
    least[0] = least[1];
    least[1] = least[2];
    least[2] = INT_MAX;
  }
  return nth | (kWarp - 1) | args.group_mask;
}

/// At least the `count`-th least of the scores, and seldom more. Scores are the bits of floats.
__device__ __forceinline__ int nth_least_column(const int4* scores, int words, int count) {
  int low = 0;
  int high = __float_as_int(INFINITY);
  for (int pivot = INT_MAX; low < high; pivot = low + (high - low) / 2) {
    // The first round only finds the range. Each later one moves an end onto a score.
    const bool surveys = pivot == INT_MAX;
    int under = 0;
    int greatest_under = 0;
    int least_over = INT_MAX;
    for (int word = lane_index(); word < words; word += kWarp) {
      const int4 four = scores[word];
      for (const int score : {four.x, four.y, four.z, four.w}) {
        under += score <= pivot ? 1 : 0;
        greatest_under = score <= pivot ? max(greatest_under, score) : greatest_under;
        least_over = score > pivot || surveys ? min(least_over, score) : least_over;
      }
    }
    under = warp_sum(under);
    if (under >= count) high = warp_max(greatest_under);
    if (under == count || (surveys && under < count)) break;
    if (under < count || surveys) low = -warp_max(-max(least_over, 0));
  }
  return high;
}

/// The candidates of a unit.
class Crossings {
 public:
  __device__ __forceinline__ Crossings(const NearestArgs& args, int32_t row, int unit, int threshold) {
    if (unit >= 4 * args.splits) return;
    const int32_t at = row * args.splits * 4 + unit;
    const int4 keys = args.grids.keys[at];
    const int limit = threshold | args.group_mask;
    if (keys.x > limit) return;
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      const int4 four = args.grids.columns[4 * at + i];
      const auto bit = [&](int score, int place) { return score <= threshold ? 1U << (4 * i + place) : 0; };
      columns_ |= bit(four.x, 0) | bit(four.y, 1) | bit(four.z, 2) | bit(four.w, 3);
    }
    const int a = keys.x & args.group_mask;
    const int b = keys.y <= limit ? keys.y & args.group_mask : a;
    const int32_t start = unit / 4 * args.split_centroids;
    is_crowded_ = keys.z <= limit;
    next_ = first_ = start + centroid_at(is_crowded_ ? 0 : min(a, b), unit % 4, 0);
    end_ = lesser(args.clusters, start + (is_crowded_ ? args.split_centroids : (max(a, b) + 1) * kGroupCentroids));
    step_ = (is_crowded_ ? kRescored : max(1, abs(a - b))) * kGroupCentroids;
  }

  /// Whether there are more, in groups that have names.
  [[nodiscard]] __device__ bool has_named() const { return columns_ != 0 && !is_crowded_; }
  [[nodiscard]] __device__ bool has_more() const { return columns_ != 0; }
  /// Centroids from here on are no candidates.
  [[nodiscard]] __device__ int32_t end() const { return end_; }

  /// Where the groups have no names, it stands for its column of `kRescored` groups.
  __device__ __forceinline__ int32_t take() {
    const int32_t centroid = next_ + centroid_at(0, 0, __ffs(static_cast<int>(columns_)) - 1);
    next_ += step_;
    if (next_ >= end_) {
      next_ = first_;
      columns_ &= columns_ - 1;
    }
    return centroid;
  }

 private:
  uint32_t columns_ = 0;
  bool is_crowded_ = false;
  int32_t first_ = 0;
  int32_t next_ = 0;
  int32_t end_ = 0;
  int32_t step_ = 0;
};

/// The whole warp scores the next candidates of lane `owner`. Its team gets those that stay under the threshold, one
/// for each lane, and all other lanes -1.
__device__ __forceinline__ int32_t rescore(const NearestArgs& args, Crossings& crossings, int owner, int32_t row,
                                           int threshold, Team team) {
  const int32_t first = __shfl_sync(kWholeWarp, lane_index() == owner ? crossings.take() : 0, owner);
  const int32_t end = __shfl_sync(kWholeWarp, crossings.end(), owner);
  const auto present = [&](int place) { return lesser(first + place * kGroupCentroids, end - 1); };
  const int pair = lane_index() / kDistanceLanes;
  const float2 squares =
      rounded_squares(args.points, __shfl_sync(kWholeWarp, row, owner), {present(2 * pair), present(2 * pair + 1)});
  const int place = team.lane();
  const float square =
      __shfl_sync(kWholeWarp, place % 2 == 0 ? squares.x : squares.y, place / 2 * kDistanceLanes + place % 2);
  const int32_t centroid = first + place * kGroupCentroids;
  const bool is_own = (lane_index() ^ owner) < team.width && place < kRescored && centroid < end;
  return is_own && !(square / 2 > __int_as_float(threshold)) ? centroid : -1;
}

/// The nearest so far in order, followed by candidates that wait to be measured.
template <class Access>
class Shortlist {
 public:
  __device__ Shortlist(const NearestArgs& args, int32_t row, Team team, Neighbour* room)
      : args_(args), row_(row), team_(team), list_(room), spare_(room + room_for(args.count, team.width)) {}

  /// Each lane brings one, unless it is negative.
  __device__ __forceinline__ void add(int32_t centroid) {
    const unsigned brought = team_.ballot(centroid >= 0);
    if (centroid >= 0) list_[size_ + __popc(brought & ((1U << team_.lane()) - 1))].centroid = centroid;
    size_ += __popc(brought);
  }

  [[nodiscard]] __device__ bool is_full() const { return size_ + team_.width > room_for(args_.count, team_.width); }

  __device__ __forceinline__ void rank() {
    __syncwarp();
    const LaneGroup lanes(args_.rows.dims);
    const int shift = __ffs(lanes.width) - 1;
    for (int own = ranked_ + (team_.lane() >> shift); __any_sync(kWholeWarp, own < size_);
         own += team_.width >> shift) {
      const double* centroid = args_.centroids + int64_t{own < size_ ? list_[own].centroid : 0} * args_.rows.dims;
      const double distance = lanes.distance<Access>(args_.rows, 0, row_, centroid);
      if (lanes.lane == 0 && own < size_) list_[own].distance = distance;
    }
    __syncwarp();
    for (int own = team_.lane(); own < size_; own += team_.width) {
      const Neighbour mine = list_[own];
      // Distances are not negative, so their bits are in order. So are those of a row that is not a number.
      const auto key = bits_as<uint64_t>(mine.distance);
      int place = 0;
#pragma unroll 2
      for (int index = 0; index < size_; ++index) {
        const Neighbour other = list_[index];
        const auto other_key = bits_as<uint64_t>(other.distance);
        place += other_key < key || (other_key == key && other.centroid < mine.centroid) ? 1 : 0;
      }
      spare_[place] = mine;
    }
    __syncwarp();
    Neighbour* const ordered = spare_;
    spare_ = list_;
    list_ = ordered;
    ranked_ = size_ = lesser(size_, args_.count);
  }

  __device__ __forceinline__ void write() const {
#pragma unroll 1
    for (int place = team_.lane(); place < args_.count; place += team_.width) {
      // Only a row that the survey is about to refuse can have too few.
      const Neighbour found = place < size_ ? list_[place] : Neighbour{};
      args_.nearest[int64_t{row_} * args_.count + place] = found.centroid;
      args_.distances[int64_t{row_} * args_.count + place] = found.distance;
      if (place == 0) args_.labels[row_] = found.centroid;
    }
  }

 private:
  const NearestArgs& args_;
  int32_t row_;
  Team team_;
  Neighbour* list_;
  Neighbour* spare_;
  int ranked_ = 0;
  int size_ = 0;
};

template <class Access>
__global__ __launch_bounds__(kThreads,
                             Access::kPlain ? 7 : 4) void list_nearest_kernel(const __grid_constant__ NearestArgs args,
                                                                              const Team team) {
  extern __shared__ Neighbour rooms[];
  ptx::take_turn();
  const auto team_of = [&](unsigned thread) {
    return static_cast<int32_t>(team.width == kWarp ? thread / kWarp : thread / kSmallTeam);
  };
  const int32_t own_row = static_cast<int32_t>(blockIdx.x) * team_of(kThreads) + team_of(threadIdx.x);
  const int32_t row = lesser(own_row, args.rows.rows - 1);
  constexpr int kLineValues = 128 / sizeof(typename Access::T);
  if (team.lane() * kLineValues < args.rows.dims)
    ptx::prefetch(args.rows.row<typename Access::T>(0, row) + team.lane() * kLineValues);
  const RowBound bound(*args.terms, args.states.norms(row).unpack());
  const int words = args.splits * kColumns;
  const float nth =
      __int_as_float(groups_suffice(args) ? nth_least_group(args, args.grids.keys + row * args.splits * 4, team)
                                          : nth_least_column(args.grids.columns + row * words, words, args.count));
  const int threshold = nth < kExcludedScore / 2 ? __float_as_int(fminf(bound.threshold(nth), INFINITY)) : INT_MAX;

  Shortlist<Access> shortlist(args, row, team, rooms + team_of(threadIdx.x) * 2 * room_for(args.count, team.width));
  int unit = team.lane();
  Crossings crossings(args, row, unit, threshold);
  int owner = 0;
  for (bool more = true; more;) {
    if (__any_sync(kWholeWarp, crossings.has_named())) {
      const int32_t centroid = crossings.has_named() ? crossings.take() : INT_MAX;
      shortlist.add(centroid < crossings.end() ? centroid : -1);
    } else if (const unsigned crowded = __ballot_sync(kWholeWarp, crossings.has_more()); crowded != 0) {
      // Teams take turns, so that their lists fill together and are measured together.
      const int first = (owner | (team.width - 1)) + 1;
      owner = (first + __ffs(static_cast<int>(__funnelshift_r(crowded, crowded, first))) - 1) % kWarp;
      shortlist.add(rescore(args, crossings, owner, row, threshold, team));
    } else {
      unit += team.width;
      more = unit - team.lane() < 4 * args.splits;
      if (more) crossings = Crossings(args, row, unit, threshold);
    }
    if (!more || __any_sync(kWholeWarp, shortlist.is_full())) shortlist.rank();
  }
  if (own_row == row) shortlist.write();
}

}  // namespace

void list_nearest(const Launch& launch, const NearestArgs& args) {
  const Team team = {groups_suffice(args) && args.count <= kSmallTeam ? kSmallTeam : kWarp};
  const int teams = kThreads / team.width;
  const auto shared = static_cast<int>(sizeof(Neighbour)) * teams * 2 * room_for(args.count, team.width);
  with_access(args.rows, args.centroids, [&]<class Access>(Access) {
    launch_dependent(launch, list_nearest_kernel<Access>, {dim3(ceil_div(args.rows.rows, teams)), kThreads, shared},
                     args, team);
  });
}

}  // namespace flashkmeans::kernels
