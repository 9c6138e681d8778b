// The searches of mini-batch training. Products of codes are exact integers, so every back end finds the same.
//
// A candidate's key is its distance with the lowest bits replaced by its place. Candidate p falls in bucket p modulo
// the number of buckets, and only the least key of each bucket competes: that takes one `min` for each score.
#pragma once

#include "base/minibatch/vectors.hpp"

namespace flashkmeans::minibatch {

constexpr int32_t kKeyedPlaces = 4096;
constexpr int32_t kMostGroups = kKeyedPlaces;
constexpr int32_t kMostProbes = 32;
constexpr int kGroupBuckets = 64;
constexpr int kCentroidBuckets = 16;
constexpr int32_t kNoKey = 0x7e000000;  ///< 2^125: absent candidates are above it, and real ones below.

FK_PORTABLE float code_distance(int32_t product, CodeTerms query, CodeTerms candidate) {
  return fmaf(fmaf(static_cast<float>(product), -2 * query.step, candidate.bias), candidate.step,
              query.step * query.bias);
}

FK_PORTABLE int32_t key_of(float distance, int32_t place) {
  return (bits_as<int32_t>(distance) & -kKeyedPlaces) | place;
}

/// Finds each query's nearest centres, in order; -1 where there are no more.
struct GroupSearch {
  int32_t quads;
  Codes queries;
  int32_t count;
  Codes centres;
  int32_t groups;
  int32_t probes;
  int32_t* found;  ///< count x probes.
};

/// The nearest candidate and the distances of the two best buckets, as keys without places.
struct Match {
  int32_t candidate = 0;
  int32_t best = kNoKey;
  int32_t second = kNoKey;

  /// Takes the two least keys of the `kKeyedPlaces` candidates from `first` on.
  FK_PORTABLE void add(int32_t first, int32_t least, int32_t next) {
    add({first + (least & (kKeyedPlaces - 1)), least & -kKeyedPlaces, next & -kKeyedPlaces});
  }
  FK_PORTABLE void add(Match other) {
    second = lesser(lesser(second, other.second), greater(best, other.best));
    if (other.best < best) candidate = other.candidate;
    best = lesser(best, other.best);
  }
};

FK_PORTABLE float distance_of(int32_t key) { return bits_as<float>(greater(key, 0)); }

/// Scores pairs of a row and a group of centroids. Pair p of row r is number r * probes + p.
struct CentroidSearch {
  int32_t quads;
  Codes queries;
  bool query_per_pair;  ///< Otherwise there is one for each row.
  int32_t rows;
  int32_t probes;
  const int32_t* probed;  ///< Each pair's group, or -1 to pass it over. Null: pair p of every row takes group p.
  Codes candidates;       ///< Group after group.
  int32_t candidate_count;
  int32_t groups;
  const int64_t* offsets;  ///< With `probed`, where each group begins. Otherwise all have `even_size()`.
  Match* matches;

  [[nodiscard]] FK_PORTABLE int32_t even_size() const { return ceil_div(candidate_count, groups); }
  [[nodiscard]] FK_PORTABLE int32_t begin(int32_t group) const {
    return probed != nullptr ? static_cast<int32_t>(offsets[group]) : lesser(group * even_size(), candidate_count);
  }
};

}  // namespace flashkmeans::minibatch
