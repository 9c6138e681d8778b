// Turns the filter's score grids into each row's nearest centroids. A warp takes a row.
//
// Column minima belong to different centroids, so the N-th least of them sets a threshold that the N nearest are
// under. The candidates lie where columns and groups under it cross. All are measured in float64 and ranked.
#include "assign/nearest.hpp"

#include <climits>

#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarp;

struct alignas(16) Neighbour {
  double distance;
  int32_t centroid;
};

FK_PORTABLE int room_for(int count) { return count + 2 * kWarp; }

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x) % kWarp; }

/// At least the `count`-th least of the scores, and seldom more. Scores are the bits of floats.
__device__ __forceinline__ int nth_least(const int4* scores, int words, int count) {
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

/// The candidates among what one of the filter's threads has seen in one split.
class Crossings {
 public:
  __device__ __forceinline__ Crossings(const NearestArgs& args, int32_t row, int unit, int threshold)
      : start_(unit / 4 * args.split_centroids),
        end_(lesser(start_ + args.split_centroids, args.clusters)),
        thread_(unit % 4) {
    if (unit >= 4 * args.splits) return;
    const int32_t at = row * args.splits * 4 + unit;
    const int4 keys = args.grids.keys[at];
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      const int4 four = args.grids.columns[4 * at + i];
      const auto bit = [&](int score, int place) { return score <= threshold ? 1U << (4 * i + place) : 0; };
      columns_ |= bit(four.x, 0) | bit(four.y, 1) | bit(four.z, 2) | bit(four.w, 3);
    }
    const int limit = threshold | args.group_mask;
    const int a = keys.x & args.group_mask;
    const int b = keys.y <= limit ? keys.y & args.group_mask : a;
    const bool every_group = keys.z <= limit;
    group_ = first_group_ = every_group ? 0 : min(a, b);
    last_group_ = every_group ? (end_ - start_ - 1) / kGroupCentroids : max(a, b);
    step_ = every_group ? 1 : max(1, last_group_ - first_group_);
  }

  [[nodiscard]] __device__ bool has_more() const { return columns_ != 0; }

  /// Negative for padding, or if there are no more.
  __device__ __forceinline__ int32_t take() {
    if (columns_ == 0) return -1;
    const int32_t centroid = start_ + centroid_at(group_, thread_, __ffs(static_cast<int>(columns_)) - 1);
    group_ += step_;
    if (group_ > last_group_) {
      group_ = first_group_;
      columns_ &= columns_ - 1;
    }
    return centroid < end_ ? centroid : -1;
  }

 private:
  int32_t start_;
  int32_t end_;
  int thread_;
  uint32_t columns_ = 0;
  int first_group_ = 0;
  int last_group_ = 0;
  int step_ = 1;
  int group_ = 0;
};

/// The nearest so far in order, followed by candidates that wait to be measured.
template <class Access>
class Shortlist {
 public:
  __device__ Shortlist(const NearestArgs& args, int32_t row, Neighbour* room)
      : args_(args), row_(row), list_(room), spare_(room + room_for(args.count)) {}

  /// Each lane brings one, unless it is negative.
  __device__ __forceinline__ void add(int32_t centroid) {
    const unsigned brought = __ballot_sync(kWholeWarp, centroid >= 0);
    if (centroid >= 0) list_[size_ + __popc(brought & ((1U << lane_index()) - 1))].centroid = centroid;
    size_ += __popc(brought);
  }

  [[nodiscard]] __device__ bool is_full() const { return size_ + kWarp > room_for(args_.count); }

  __device__ __forceinline__ void rank() {
    __syncwarp();
    const LaneGroup lanes(args_.rows.dims);
    for (int base = ranked_; base < size_; base += kWarp / lanes.width) {
      const int own = base + lane_index() / lanes.width;
      const double* centroid = args_.centroids + int64_t{list_[lesser(own, size_ - 1)].centroid} * args_.rows.dims;
      const double distance = lanes.distance<Access>(args_.rows, 0, row_, centroid);
      if (lanes.lane == 0 && own < size_) list_[own].distance = distance;
    }
    __syncwarp();
    for (int own = lane_index(); own < size_; own += kWarp) {
      const Neighbour mine = list_[own];
      // Distances are not negative, so their bits are in order. So are those of a row that is not a number.
      const auto key = bits_as<uint64_t>(mine.distance);
      int place = 0;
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
    for (int place = lane_index(); place < args_.count; place += kWarp) {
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
  Neighbour* list_;
  Neighbour* spare_;
  int ranked_ = 0;
  int size_ = 0;
};

template <class Access>
__global__ __launch_bounds__(kThreads, Access::kPlain
                                           ? 8
                                           : 4) void list_nearest_kernel(const __grid_constant__ NearestArgs args) {
  extern __shared__ Neighbour rooms[];
  ptx::take_turn();
  const int warp = static_cast<int>(threadIdx.x) / kWarp;
  const int32_t row = static_cast<int32_t>(blockIdx.x) * kWarps + warp;
  if (row >= args.rows.rows) return;
  const RowBound bound(*args.terms, args.states.norms(row).unpack());
  const int words = args.splits * kColumns;
  const float nth = __int_as_float(nth_least(args.grids.columns + row * words, words, args.count));
  const int threshold = nth < kExcludedScore / 2 ? __float_as_int(fminf(bound.threshold(nth), INFINITY)) : INT_MAX;

  Shortlist<Access> shortlist(args, row, rooms + warp * 2 * room_for(args.count));
  int unit = lane_index();
  Crossings crossings(args, row, unit, threshold);
  for (bool more = true; more;) {
    shortlist.add(crossings.take());
    if (!__any_sync(kWholeWarp, crossings.has_more())) {
      unit += kWarp;
      more = unit - lane_index() < 4 * args.splits;
      if (more) crossings = Crossings(args, row, unit, threshold);
    }
    if (!more || shortlist.is_full()) shortlist.rank();
  }
  shortlist.write();
}

}  // namespace

void list_nearest(const Launch& launch, const NearestArgs& args) {
  const auto shared = static_cast<int>(sizeof(Neighbour)) * kWarps * 2 * room_for(args.count);
  with_access(args.rows, args.centroids, [&]<class Access>(Access) {
    launch_dependent(launch, list_nearest_kernel<Access>, {dim3(ceil_div(args.rows.rows, kWarps)), kThreads, shared},
                     args);
  });
}

}  // namespace flashkmeans::kernels
