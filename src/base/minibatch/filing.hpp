// Centroids filed in groups under coarse centres, as the searches read them.
#pragma once

#include "base/minibatch/search.hpp"

namespace flashkmeans::minibatch {

/// Where the centroids' codes lie.
struct Filing {
  int32_t quads;
  Codes codes;
  int64_t* order;       ///< The cluster at each place. Null if they are in their own order.
  int32_t* places;      ///< Its inverse.
  const Quad* centres;  ///< Null unless codes are taken about the centre of their group.
  int32_t* group_of;

  [[nodiscard]] FK_PORTABLE int32_t cluster_at(int32_t place) const {
    return order != nullptr ? static_cast<int32_t>(order[place]) : place;
  }

  template <class Lanes>
  FK_PORTABLE void pack(Lanes lanes, const Quad* centroid, int64_t cluster, int64_t place) const {
    const Quad* centre = centres != nullptr ? centres + int64_t{group_of[cluster]} * quads : nullptr;
    encode(
        lanes, quads, [&](int quad) { return centre != nullptr ? centroid[quad] - centre[quad] : centroid[quad]; },
        codes.from(place, quads));
  }

  template <class Lanes>
  FK_PORTABLE void repack(Lanes lanes, const Quad* centroid, int64_t cluster) const {
    pack(lanes, centroid, cluster, order != nullptr ? places[cluster] : cluster);
  }
};

struct PackCentroids {
  Filing filing;
  const Quad* centroids;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t place, Lanes lanes) const {
    const int64_t cluster = filing.cluster_at(static_cast<int32_t>(place));
    if (lanes.leads()) filing.places[cluster] = static_cast<int32_t>(place);
    filing.pack(lanes, centroids + cluster * filing.quads, cluster, place);
  }
};

/// With `offsets`, vectors are centres, and those of empty groups are made absent.
struct EncodeVectors {
  int32_t quads;
  const Quad* vectors;
  Codes codes;
  const int64_t* offsets = nullptr;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    encode(lanes, quads, [&](int quad) { return vectors[index * quads + quad]; }, codes.from(index, quads));
    if (lanes.leads() && offsets != nullptr && offsets[index] == offsets[index + 1])
      codes.terms[index] = {1, kAbsentBias};
  }
};

/// Codes each pair's row about the centre of its group.
struct EncodePairs {
  int32_t quads;
  const Quad* rows;
  const Quad* centres;
  const int32_t* probed;
  int32_t probes;
  Codes codes;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t pair, Lanes lanes) const {
    if (probed[pair] < 0) return;
    const Quad* row = rows + pair / probes * quads;
    const Quad* centre = centres + int64_t{probed[pair]} * quads;
    encode(lanes, quads, [&](int quad) { return row[quad] - centre[quad]; }, codes.from(pair, quads));
  }
};

/// Moves each centre to the mean of its centroids. Without `order`, starts it at an evenly spaced centroid.
struct MoveCentres {
  int32_t quads;
  const Quad* centroids;
  int64_t clusters;
  int64_t groups;
  const int64_t* order;
  const int64_t* offsets;
  Quad* centres;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    constexpr int64_t kMostMembers = 128;
    const int64_t group = index / slices();
    const int64_t size = order != nullptr ? offsets[group + 1] - offsets[group] : 1;
    const int64_t stride = ceil_div(size, kMostMembers);
    const int first = static_cast<int>(index % slices()) * kLanes;
    lanes.each(size > 0 ? lesser(int{kLanes}, quads - first) : 0, [&](int lane) {
      const Quad* column = centroids + first + lane;
      Quad sum = order != nullptr ? Quad{} : column[group * clusters / groups * quads];
      if (order != nullptr) {
        const int64_t* members = order + offsets[group];
        FK_UNROLL(16)
        for (int64_t member = 0; member < size; member += stride) sum = sum + column[members[member] * quads];
      }
      centres[group * quads + first + lane] = sum * (1 / static_cast<float>(ceil_div(size, stride)));
    });
  }

  /// Each group is this many items.
  [[nodiscard]] FK_PORTABLE int32_t slices() const { return ceil_div(quads, int{kLanes}); }
};

}  // namespace flashkmeans::minibatch
