// Ends each row's contest. A thread takes a row; where several candidates are left, the block measures them.
#include "assign/judges.cuh"
#include "common/dependent_launch.cuh"
#include "ptx/async.cuh"
#include "search/search.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = kJudgingThreads;

/// The centroids of the entries that later pairs have not beaten.
class Finalists {
 public:
  __device__ __forceinline__ Finalists(const SearchArgs& args, int32_t slot, const Contest& contest, int entries)
      : args_(args), slot_(slot), rest_(contest.rest) {
    for (int index = 0; index < entries; ++index) {
      const ContestEntry entry = entry_at(index);
      const bool stands = entry.lower <= contest.upper;
      for (int thread = 0; thread < 4; ++thread) {
        count_ += stands ? __popc(entry.masks[thread]) : 0;
        masks_left_ |= stands && entry.masks[thread] != 0 ? uint64_t{1} << (4 * index + thread) : 0;
      }
      if (!stands) rest_ = fminf(rest_, entry.lower);
    }
  }

  [[nodiscard]] __device__ int count() const { return count_; }
  /// At most the distance to any centroid but the nearest.
  [[nodiscard]] __device__ float rest() const { return count_ == 1 ? rest_ : 0; }

  [[nodiscard]] __device__ Finalists only_if(bool is_wanted) const {
    Finalists copy = *this;
    if (!is_wanted) copy.masks_left_ = 0;
    return copy;
  }

  /// One at a time, and empty if there are no more.
  __device__ __forceinline__ CentroidRun next() {
    if (masks_left_ == 0) return {-1, 0, 0};
    const int at = __ffsll(static_cast<long long>(masks_left_)) - 1;
    const ContestEntry& entry = entry_at(at / 4);
    if (mask_ == 0) mask_ = entry.masks[at % 4];
    const int32_t place = entry.first_place + tile_column(at % 4, __ffs(static_cast<int>(mask_)) - 1);
    mask_ &= mask_ - 1;
    if (mask_ == 0) masks_left_ &= masks_left_ - 1;
    return {args_.groups.members[place], 0, 1};
  }

 private:
  [[nodiscard]] __device__ const ContestEntry& entry_at(int index) const {
    return args_.arrays.entries[index * args_.arrays.capacity + slot_];
  }

  const SearchArgs& args_;
  int32_t slot_;
  float rest_;
  int count_ = 0;
  uint64_t masks_left_ = 0;
  uint32_t mask_ = 0;
};

template <class Access>
__global__ __launch_bounds__(kThreads,
                             Access::kPlain ? 3 : 2) void decide_kernel(const __grid_constant__ DecideArgs args) {
  __shared__ JudgedPairs pairs;
  ptx::take_turn();
  const SearchArgs& search = args.search;
  const auto place = static_cast<int>(threadIdx.x);
  const int32_t count = search.slots.count();
  const auto first = static_cast<int32_t>(blockIdx.x * kThreads);
  if (first + place == 0) args.left->active = 1;
  if (first >= count) return;
  if (place == 0) pairs.count = 0;
  const int32_t slot = lesser(first + place, count - 1);
  const int32_t row = search.slots.row(slot);
  const Contest contest = search.arrays.contests[slot];
  for (int index = 1; index < lesser(contest.entries, Contest::kMostEntries); ++index)
    ptx::prefetch(&search.arrays.entries[index * search.arrays.capacity + slot]);
  const Finalists finalists(search, slot, contest, contest.entries <= Contest::kMostEntries ? contest.entries : 0);

  const bool is_open = finalists.count() > 1 && first + place < count;
  constexpr int kLineValues = 128 / sizeof(typename Access::T);
  for (int dim = 0; is_open && dim < lesser(search.rows.dims, 12 * kLineValues); dim += kLineValues)
    ptx::prefetch(search.rows.row<typename Access::T>(0, row) + dim);
  const int32_t sole = finalists.only_if(!is_open).next().first;
  const int32_t nearest = nearest_candidate<Access>(
      {search.rows, args.centroids, args.floats}, is_open ? place : -1,
      [&](int at) { return search.slots.row(first + at); }, [&](int at) { return finalists.only_if(at >= 0); }, pairs);
  int32_t label = is_open ? nearest : sole;

  if (first + place >= count) return;
  // No centroid is under the row's ceiling.
  if (label < 0 && search.ceilings != nullptr && contest.entries <= Contest::kMostEntries) label = 0;
  if (label < 0) {
    args.left_rows[atomicAdd(&args.left->listed, 1)] = row;
    return;
  }
  args.picks[row] = decided(label);
  if (!args.states.has_bounds()) return;
  const double to_filter = *args.filter_scale / search.projection.frame.scale;
  const float rest = search.headroom > 1 ? finalists.rest() : 0;
  args.states.whole(row) = {args.states.norms(row).with_runner_up(kNoRunnerUp),
                            PackedBounds::pack({__double2float_ru(contest.upper * to_filter), INFINITY,
                                                __double2float_rd(rest * to_filter)})};
}

}  // namespace

void decide_rows(const Launch& launch, const DecideArgs& args) {
  with_access(args.search.rows, args.centroids, [&]<class Access>(Access) {
    launch_dependent(launch, decide_kernel<Access>, {dim3(ceil_div(args.search.slots.most, kThreads)), kThreads}, args);
  });
}

}  // namespace flashkmeans::kernels
