// The host's half of k-means on the centroids. The device finds each centroid's nearest group.
#pragma once

#include <span>
#include <vector>

#include "search/search.hpp"

namespace flashkmeans::gpu {

/// As in `kernels::CentroidGroups`.
struct Grouping {
  std::vector<int32_t> first_cells = {0};
  std::vector<int32_t> members;

  [[nodiscard]] int32_t groups() const { return static_cast<int32_t>(first_cells.size()) - 1; }
  [[nodiscard]] int32_t cells() const { return first_cells.back(); }
  void add(std::span<const int32_t> group);

  /// What any grouping of so many centroids stays within.
  static int32_t most_groups(int32_t clusters);
  static int32_t most_cells(int32_t clusters);
};

struct GroupingEffort {
  int32_t size;  ///< Of a usual group, before the last cut.
  int rounds;    ///< More follow while there are strays.
};

inline constexpr GroupingEffort kFineGroups = {128, 4};
/// These leave a quarter of the padding to sweep, but their parts' centres are too much alike to choose probes by.
inline constexpr GroupingEffort kCoarseGroups = {512, 2};

/// Groups of one centroid each, for groups of about `size` to grow from.
Grouping seed_groups(int32_t clusters, int32_t size);

struct Regrouped {
  Grouping grouping;
  bool has_parted = false;  ///< Whether a stray has become a group of its own.
};

/// Halves groups of over twice `size`. A group's farthest member is a stray if its half square is above `stray`:
/// rounding about a centre between far-apart centroids would leave them no digits.
Regrouped regroup(std::span<const kernels::NearestGroup> nearest, int32_t groups, int32_t size, float stray);

/// The groups as they are, but cut to the size that the search takes. The inmost members, which are near the most rows,
/// stay together.
Grouping close_groups(std::span<const kernels::NearestGroup> nearest, int32_t groups);

/// Pools groups whose centres are within `radius` of each other, and cuts the pools into full groups.
Grouping pool_groups(const Grouping& grouping, std::span<const double> centres, double radius);

}  // namespace flashkmeans::gpu
