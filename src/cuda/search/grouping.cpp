#include "cuda/search/grouping.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/distance.hpp"

namespace flashkmeans::gpu {
namespace {

using kernels::kCellPlaces;
using kernels::NearestGroup;

constexpr int32_t kLargestGroup = kernels::kGroupCells * kCellPlaces;
constexpr int32_t kFewestToPart = 8;

/// Before the last cut.
int32_t most_open_groups(int32_t clusters) { return clusters / 72 + std::min(clusters / 16, 256) + 1; }

/// A stable counting sort into `sorted`. Returns where each key's centroids end.
template <class Centroids, class Key>
std::vector<int32_t> sort_by(const Centroids& centroids, int32_t keys, Key key, std::vector<int32_t>& sorted) {
  std::vector<int32_t> ends(keys + 1);
  for (int32_t centroid = 0; centroid < std::ssize(sorted); ++centroid) ++ends[key(centroid) + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (const int32_t centroid : centroids) sorted[ends[key(centroid)]++] = centroid;
  return ends;
}

auto all_centroids(std::span<const NearestGroup> nearest) {
  return std::views::iota(0, static_cast<int32_t>(nearest.size()));
}

/// Roughly, by the distance to their groups' centres.
std::vector<int32_t> inmost_first(std::span<const NearestGroup> nearest) {
  constexpr int kKeptBits = 13;
  std::vector<int32_t> sorted(nearest.size());
  sort_by(
      all_centroids(nearest), 1 << kKeptBits,
      [&](int32_t k) { return std::max(0, bits_as<int32_t>(nearest[k].half_square)) >> (31 - kKeptBits); }, sorted);
  return sorted;
}

/// Calls `visit` with the members of each group that has any, in their `order`.
template <class Centroids, class Visitor>
void for_each_group(std::span<const NearestGroup> nearest, const Centroids& order, int32_t groups, Visitor visit) {
  std::vector<int32_t> members(nearest.size());
  const std::vector<int32_t> ends = sort_by(order, groups, [&](int32_t k) { return nearest[k].group; }, members);
  for (int32_t group = 0, begin = 0; group < groups; begin = ends[group++]) {
    if (ends[group] > begin) visit(std::span(members).subspan(begin, ends[group] - begin), groups - group - 1);
  }
}

Grouping with_room(size_t centroids, size_t groups) {
  Grouping grouping;
  grouping.members.reserve(centroids + groups * kCellPlaces);
  return grouping;
}

void add_in_parts(Grouping& grouping, std::span<const int32_t> members) {
  for (auto parts = ceil_div<size_t>(members.size(), kLargestGroup); parts > 0; --parts) {
    const size_t size = std::min(members.size(), round_up<size_t>(ceil_div(members.size(), parts), kCellPlaces));
    grouping.add(members.first(size));
    members = members.subspan(size);
  }
}

}  // namespace

void Grouping::add(std::span<const int32_t> group) {
  members.insert(members.end(), group.begin(), group.end());
  members.resize(round_up<size_t>(members.size(), kCellPlaces), -1);
  first_cells.push_back(static_cast<int32_t>(members.size() / kCellPlaces));
}

int32_t Grouping::most_groups(int32_t clusters) { return most_open_groups(clusters) + clusters / kLargestGroup; }
int32_t Grouping::most_cells(int32_t clusters) { return most_open_groups(clusters) + clusters / kCellPlaces; }

Grouping seed_groups(int32_t clusters, int32_t size) {
  const int32_t groups = ceil_div(clusters, size);
  Grouping grouping;
  for (int64_t group = 0; group < groups; ++group) grouping.add({{static_cast<int32_t>(group * clusters / groups)}});
  return grouping;
}

Regrouped regroup(std::span<const NearestGroup> nearest, int32_t groups, int32_t size, float stray) {
  const int32_t most = most_open_groups(static_cast<int32_t>(nearest.size()));
  Regrouped next = {with_room(nearest.size(), groups)};
  for_each_group(nearest, all_centroids(nearest), groups, [&](std::span<int32_t> members, int32_t groups_to_come) {
    size_t first_part = 0;
    if (next.grouping.groups() + 2 + groups_to_come <= most) {
      const auto farthest = std::ranges::max_element(members, {}, [&](int32_t k) { return nearest[k].half_square; });
      if (members.size() >= kFewestToPart && nearest[*farthest].half_square > stray) {
        std::iter_swap(members.begin(), farthest);
        first_part = 1;
        next.has_parted = true;
      } else if (std::ssize(members) > int64_t{2} * size) {
        first_part = members.size() / 2;
      }
    }
    if (first_part > 0) next.grouping.add(members.first(first_part));
    next.grouping.add(members.subspan(first_part));
  });
  return next;
}

Grouping close_groups(std::span<const NearestGroup> nearest, int32_t groups) {
  Grouping grouping = with_room(nearest.size(), groups);
  for_each_group(nearest, inmost_first(nearest), groups,
                 [&](std::span<int32_t> members, int32_t /*groups_to_come*/) { add_in_parts(grouping, members); });
  return grouping;
}

Grouping pool_groups(const Grouping& grouping, std::span<const double> centres, double radius) {
  constexpr size_t kMostPools = 64;  // Each group is compared with all of them.
  struct Pool {
    const double* centre;
    std::vector<int32_t> members;
  };
  const auto dims = static_cast<int>(centres.size() / grouping.groups());
  std::vector<Pool> pools;
  Grouping pooled;
  for (int64_t group = 0; group < grouping.groups(); ++group) {
    const double* centre = &centres[group * dims];
    const std::span places(grouping.members.begin() + int64_t{grouping.first_cells[group]} * kCellPlaces,
                           grouping.members.begin() + int64_t{grouping.first_cells[group + 1]} * kCellPlaces);
    auto pool = std::ranges::find_if(
        pools, [&](const Pool& other) { return squared_distance(centre, other.centre, dims) <= radius * radius; });
    if (pool == pools.end() && pools.size() == kMostPools) {
      pooled.add(places);
      continue;
    }
    if (pool == pools.end()) pool = pools.insert(pool, {centre, {}});
    std::ranges::copy_if(places, std::back_inserter(pool->members), [](int32_t member) { return member >= 0; });
  }
  for (const Pool& pool : pools) add_in_parts(pooled, pool.members);
  return pooled;
}

}  // namespace flashkmeans::gpu
