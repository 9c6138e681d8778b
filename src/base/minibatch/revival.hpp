// The centroids that are cheapest to remove split the clusters that gain most from it.
#pragma once

#include "base/minibatch/update.hpp"

namespace flashkmeans::minibatch {

/// Cutting a normal distribution in two across an axis removes this share of its variance there.
constexpr double kSplitShare = 0.6366;

FK_PORTABLE double split_gain(const ClusterStats& stats) { return kSplitShare * stats.variance * stats.mass; }

/// Gives each cluster two keys, so that one sort lists the clusters by rising removal cost and then by falling gain.
struct RankClusters {
  static constexpr int32_t kKeys = 1 << 16;
  Clusters clusters;
  int32_t* keys;

  FK_PORTABLE void operator()(int64_t cluster) const {
    const auto leading_bits = [](double value) { return static_cast<int32_t>(bits_as<uint64_t>(value) >> 48); };
    keys[cluster] = stays(clusters, cluster) ? kKeys / 2 - 1 : leading_bits(clusters.stats[cluster].removal);
    keys[clusters.count + cluster] = kKeys - 1 - leading_bits(split_gain(clusters.stats[cluster]));
  }

  /// Of equal centroids, the one that wins the rows costs nothing to remove, but must stay when the others go.
  FK_PORTABLE static bool stays(const Clusters& clusters, int64_t cluster) {
    return cluster < clusters.frozen || (clusters.stats[cluster].removal == 0 && clusters.stats[cluster].hits > 0);
  }
};

struct Split {
  int32_t moved;  ///< -1: none.
  int32_t cut;
  double usual_removal;
  double usual_variance;
};

/// Pairs the i-th cheapest with the i-th widest. No cluster can take part twice.
struct PlanSplits {
  Clusters clusters;
  const int64_t* ranking;
  int64_t most_living;  ///< Past this rank, only centroids without rows move.
  double cheap_share;   ///< Of the median removal cost.
  Split* splits;

  FK_PORTABLE void operator()(int64_t rank) const {
    const auto moved = static_cast<int32_t>(ranking[rank]);
    const auto cut = static_cast<int32_t>(ranking[clusters.count + rank] - clusters.count);
    const int64_t movable = clusters.count - clusters.frozen;
    const double usual = clusters.stats[ranking[movable / 2]].removal;
    const auto is_cheap = [&](int32_t cluster) {
      return !RankClusters::stays(clusters, cluster) && clusters.stats[cluster].removal <= cheap_share * usual;
    };
    const ClusterStats& leaving = clusters.stats[moved];
    const bool pays = is_cheap(moved) && !is_cheap(cut) && split_gain(clusters.stats[cut]) > leaving.removal;
    splits[rank] = {pays && (rank < most_living || leaving.hits == 0) ? moved : -1, cut, usual,
                    clusters.stats[ranking[clusters.count + clusters.count / 2] - clusters.count].variance};
  }
};

struct ApplySplits {
  Clusters clusters;
  const Split* splits;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t rank, Lanes lanes) const {
    const Split split = splits[rank];
    if (split.moved < 0) return;
    const int64_t quads = clusters.filing.quads;
    const ClusterStats stats = clusters.stats[split.cut];
    const auto reach = static_cast<float>(sqrt(kSplitShare / stats.variance));
    // The halves of a cluster that far rows had stretched must not be split again on its account.
    const double variance = lesser(stats.variance / 4, 2 * split.usual_variance);
    const bool frozen = split.cut < clusters.frozen;
    lanes.each(clusters.filing.quads, [&](int quad) {
      const int64_t cut = split.cut * quads + quad;
      const int64_t moved = split.moved * quads + quad;
      const Quad offset = clusters.axes[cut] * reach;
      clusters.centroids[moved] = clusters.centroids[cut] + offset;
      if (!frozen) clusters.centroids[cut] = clusters.centroids[cut] - offset;
      clusters.axes[moved] = clusters.axes[cut] = clusters.axes[cut] * static_cast<float>(variance / stats.variance);
    });
    clusters.settle(lanes, split.moved);
    clusters.settle(lanes, split.cut);
    lanes.meet();
    // Both start with the usual cost, so that they have time to show their own.
    const ClusterStats half{stats.hits / 2, stats.mass / 2, greater(stats.removal / 2, split.usual_removal), variance};
    if (!lanes.leads()) return;
    clusters.stats[split.moved] = clusters.stats[split.cut] = half;
    // From far away, it would drag the centre of its old group off the rows that are coded about it.
    if (const Filing& filing = clusters.filing; filing.centres != nullptr)
      filing.group_of[split.moved] = filing.group_of[split.cut];
  }
};

}  // namespace flashkmeans::minibatch
