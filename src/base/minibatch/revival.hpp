// The centroids that are cheapest to remove split the clusters that gain most from it.
#pragma once

#include "base/minibatch/update.hpp"

namespace flashkmeans::minibatch {

/// Cutting a normal distribution in two across an axis removes this share of its variance there.
constexpr double kSplitShare = 0.6366;

/// What a second centroid's seats would be worth.
FK_PORTABLE double seat_gain(const Clusters& clusters, int64_t cluster) {
  if (clusters.demands == nullptr) return 0;
  return clusters.demands[cluster].price * clusters.stats[cluster].mass + clusters.demands[cluster].shortage;
}

FK_PORTABLE double split_gain(const Clusters& clusters, int64_t cluster) {
  const ClusterStats& stats = clusters.stats[cluster];
  return kSplitShare * stats.variance * stats.mass + seat_gain(clusters, cluster);
}

FK_PORTABLE double removal_cost(const Clusters& clusters, int64_t cluster) {
  const double risk = clusters.demands != nullptr ? clusters.demands[cluster].risk : 0;
  return clusters.stats[cluster].removal + seat_gain(clusters, cluster) + risk;
}

/// Gives each cluster two keys, so that one sort lists the clusters by rising removal cost and then by falling gain.
struct RankClusters {
  static constexpr int32_t kKeys = 1 << 16;
  Clusters clusters;
  int32_t* keys;

  FK_PORTABLE void operator()(int64_t cluster) const {
    const auto leading_bits = [](double value) { return static_cast<int32_t>(bits_as<uint64_t>(value) >> 48); };
    keys[cluster] = stays(clusters, cluster) ? kKeys / 2 - 1 : leading_bits(removal_cost(clusters, cluster));
    keys[clusters.count + cluster] = kKeys - 1 - leading_bits(split_gain(clusters, cluster));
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
    // Where seats are very short, even a useful centroid is worth moving.
    const double cheap = cheap_share * greater(removal_cost(clusters, ranking[movable / 2]),
                                               seat_gain(clusters, ranking[clusters.count] - clusters.count));
    const auto is_cheap = [&](int32_t cluster) {
      return !RankClusters::stays(clusters, cluster) && removal_cost(clusters, cluster) <= cheap;
    };
    const ClusterStats& leaving = clusters.stats[moved];
    const bool pays = is_cheap(moved) && !is_cheap(cut) && split_gain(clusters, cut) > removal_cost(clusters, moved);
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
    const bool has_axis = stats.variance > 0x1p-250;  // Equal rows are split for their seats alone.
    const auto reach = has_axis ? static_cast<float>(sqrt(kSplitShare / stats.variance)) : 0;
    // The halves of a cluster that far rows had stretched must not be split again on its account.
    const double variance = lesser(stats.variance / 4, 2 * split.usual_variance);
    const bool frozen = split.cut < clusters.frozen;
    lanes.each(clusters.filing.quads, [&](int quad) {
      const int64_t cut = split.cut * quads + quad;
      const int64_t moved = split.moved * quads + quad;
      const Quad offset = clusters.axes[cut] * reach;
      clusters.centroids[moved] = clusters.centroids[cut] + offset;
      if (!frozen) clusters.centroids[cut] = clusters.centroids[cut] - offset;
      clusters.axes[moved] = clusters.axes[cut] =
          clusters.axes[cut] * (has_axis ? static_cast<float>(variance / stats.variance) : 0);
    });
    clusters.settle(lanes, split.moved);
    clusters.settle(lanes, split.cut);
    lanes.meet();
    // Both start with the usual cost, so that they have time to show their own.
    const ClusterStats half{stats.hits / 2, stats.mass / 2, greater(stats.removal / 2, split.usual_removal), variance};
    if (!lanes.leads()) return;
    clusters.stats[split.moved] = clusters.stats[split.cut] = half;
    if (Demand* demands = clusters.demands)
      demands[split.moved] = demands[split.cut] = {demands[split.cut].price / 2, demands[split.cut].seats, 0, 0};
    // From far away, it would drag the centre of its old group off the rows that are coded about it.
    if (const Filing& filing = clusters.filing; filing.centres != nullptr)
      filing.group_of[split.moved] = filing.group_of[split.cut];
  }
};

}  // namespace flashkmeans::minibatch
