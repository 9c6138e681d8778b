// How a batch moves the centroids. A cluster adds up its rows in the batch's order, so float32 sums are repeatable.
#pragma once

#include "base/minibatch/filing.hpp"

namespace flashkmeans::minibatch {

/// Sums over a cluster's rows, in which older batches count for less and less.
struct ClusterStats {
  double hits;  ///< Rows with weight.
  double mass;
  double removal;   ///< What the loss would gain if its rows went to their runners-up.
  double variance;  ///< The length of its axis.
};

/// Under a size limit.
struct Demand {
  double price;
  double seats;     ///< The limit, summed as `hits` are.
  double shortage;  ///< What rows over the limit would lose if they had to go far away.
  double risk;      ///< What is set aside in case its own rows find no seats nearby when it is removed.
};

struct Clusters {
  int32_t count;
  int32_t frozen;
  Filing filing;
  Quad* centroids;
  Quad* axes;  ///< Power iteration turns each towards its cluster's longest direction.
  ClusterStats* stats;
  const Quad* unit_centre;  ///< Null, or where the origin of the rows' own space lies in the frame.
  float unit_length;
  Demand* demands;  ///< Null without a size limit.

  /// After a centroid has moved.
  template <class Lanes>
  FK_PORTABLE void settle(Lanes lanes, int64_t cluster) const {
    Quad* centroid = centroids + cluster * filing.quads;
    if (unit_centre != nullptr) {
      const double length =
          sqrt(lanes.sum(filing.quads, [&](int quad) { return wide_square(centroid[quad] - unit_centre[quad]); }));
      const auto growth = static_cast<float>(length > 0x1p-30 ? unit_length / length - 1 : 0);
      lanes.each(filing.quads,
                 [&](int quad) { centroid[quad] = centroid[quad] + (centroid[quad] - unit_centre[quad]) * growth; });
    }
    filing.repack(lanes, centroid, cluster);
  }
};

struct alignas(16) Residual {
  float distance;
  float gap;    ///< To the runner-up.
  float along;  ///< Its cluster's axis.
};

/// Gives each row the best of its pairs.
struct ResolveRows {
  Clusters clusters;
  const Quad* rows;
  const Match* matches;
  const int32_t* probed;
  int32_t probes;
  int32_t* labels;
  Residual* residuals;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    Match match;
    FK_UNROLL(4)
    for (int64_t pair = index * probes; pair < (index + 1) * probes; ++pair) {
      if (probed == nullptr || probed[pair] >= 0) match.add(matches[pair]);
    }
    const int32_t quads = clusters.filing.quads;
    const int64_t cluster = clusters.filing.cluster_at(match.candidate);
    const Quad* row = rows + index * quads;
    const Quad* centroid = clusters.centroids + cluster * quads;
    const double variance = clusters.stats[cluster].variance;
    const float distance =
        lanes.sum(quads, [&](int quad) { return dot(row[quad] - centroid[quad], row[quad] - centroid[quad]); });
    const bool has_axis = variance > 0x1p-120;
    const float to_unit = has_axis ? 1 / static_cast<float>(variance) : 0;
    const float along = lanes.sum(quads, [&](int quad) {
      return dot(row[quad] - centroid[quad], clusters.axes[cluster * quads + quad] * to_unit);
    });
    if (!lanes.leads()) return;
    labels[index] = static_cast<int32_t>(cluster);
    // An axis starts as the residuals themselves, at about the share of their length that one direction has.
    residuals[index] = {distance, distance_of(match.second) - distance_of(match.best),
                        has_axis ? along : static_cast<float>(sqrt(static_cast<double>(distance))) / 8};
  }
};

struct UpdateClusters {
  Clusters clusters;
  const Quad* rows;
  const double* weights;
  const Residual* residuals;
  const int64_t* order;  ///< The batch's rows by cluster.
  const int64_t* offsets;
  int64_t most_rows;  ///< A larger cluster takes evenly spaced rows for all.
  double kept;        ///< Of the earlier batches.
  int32_t given;
  double given_rows;  ///< A given centroid counts as this many rows at first, and a drawn one as one.

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t cluster, Lanes lanes) const {
    const int64_t* members = order + offsets[cluster];
    const auto size = static_cast<int32_t>(offsets[cluster + 1] - offsets[cluster]);
    ClusterStats stats = clusters.stats[cluster];
    stats = {stats.hits * kept, stats.mass * kept, stats.removal * kept, stats.variance};
    const int32_t stride = greater(1, ceil_div(size, static_cast<int32_t>(most_rows)));
    const int32_t used = ceil_div(size, stride);
    const auto over_rows = [&](auto term) { return lanes.sum(used, [&](int i) { return term(members[i * stride]); }); };
    const double weight = size > 0 ? over_rows([&](int64_t row) { return weights[row]; }) : 0;
    if (weight > 0x1p-1000) {
      const double stands_for = static_cast<double>(size) / used;
      if (stats.mass == 0) stats.mass = weight / used * (cluster < given ? given_rows : 1);
      stats.hits += size;
      stats.mass += weight * stands_for;
      stats.removal += over_rows([&](int64_t row) { return weights[row] * residuals[row].gap; }) * stands_for;
      const auto pull = static_cast<float>(weight * stands_for / stats.mass);
      const double to_share = 1 / weight;
      // What the centroid's own move explains is no variance.
      const float explained =
          pull *
          static_cast<float>(over_rows([&](int64_t row) { return weights[row] * residuals[row].along; }) * to_share);
      const int32_t quads = clusters.filing.quads;
      Quad* centroid = clusters.centroids + cluster * quads;
      Quad* axis = clusters.axes + cluster * quads;
      stats.variance = sqrt(lanes.sum(quads, [&](int quad) {
        const Quad before = centroid[quad];
        Quad mean = {};
        Quad stretch = {};
        FK_UNROLL(8)
        for (int32_t member = 0; member < size; member += stride) {
          const int64_t row = members[member];
          const Quad part = (rows[row * quads + quad] - before) * static_cast<float>(weights[row] * to_share);
          mean = mean + part;
          stretch = stretch + part * residuals[row].along;
        }
        if (cluster >= clusters.frozen) centroid[quad] = before + mean * pull;
        const Quad turned = axis[quad] * (1 - pull) + (stretch - mean * explained) * pull;
        axis[quad] = turned;
        return wide_square(turned);
      }));
      clusters.settle(lanes, cluster);
    }
    lanes.meet();
    if (lanes.leads()) clusters.stats[cluster] = stats;
  }
};

/// Each of `kParts` items adds up the weighted distances of its part of the batch.
struct SumLoss {
  static constexpr int kParts = 256;
  const double* weights;
  const Residual* residuals;
  int64_t rows;
  double* parts;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t part, Lanes lanes) const {
    const int64_t first = rows * part / kParts;
    const double loss = lanes.sum(static_cast<int>(rows * (part + 1) / kParts - first),
                                  [&](int i) { return weights[first + i] * residuals[first + i].distance; });
    if (lanes.leads()) parts[part] = loss;
  }
};

}  // namespace flashkmeans::minibatch
