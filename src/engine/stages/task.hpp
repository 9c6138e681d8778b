#pragma once

#include <mutex>
#include <optional>

#include "engine/rows/shard.hpp"
#include "engine/stages/balance/limit.hpp"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans::engine {

/// Where one output goes, if anywhere.
template <class T>
struct Target {
  T* data = nullptr;
  bool at_hand = false;  ///< The back end can write to it.

  explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] Target from(int64_t index) const { return {data != nullptr ? data + index : nullptr, at_hand}; }
  [[nodiscard]] T* direct() const { return at_hand ? data : nullptr; }
};

struct NearestTargets {
  Target<int32_t> centroids;
  Target<double> distances;
  NearestSink* sink = nullptr;
};

struct Targets {
  Target<double> centroids;
  Target<int64_t> counts;
  Target<int32_t> labels;
  Target<double> distances;
  Target<int64_t> order;
  Target<int64_t> offsets;
  RowSink* sink = nullptr;
  bool sink_wants_distances = false;
  std::mutex* sink_turn = nullptr;
  Summary* summaries = nullptr;
  NearestTargets nearest = {};
  Target<double> prices = {};

  [[nodiscard]] bool want_distances() const { return distances || sink_wants_distances; }
};

/// What one device is to do with a shard. `start` and `targets` are cut down to it.
struct Task : Shard {
  const Options* options = nullptr;
  std::optional<MiniBatch> minibatch;
  Tuning tuning;
  Switch search = Switch::automatic;
  int32_t clusters = 0;
  int32_t nearest = 0;  ///< Centroids to list for each row.
  RowInput start;       ///< One problem, or as many as the rows have.
  int32_t given = 0;    ///< Centroids in `start` for each problem.
  SizeLimit limit;
  std::span<const double> prices;  ///< To label by: for one problem, or as many as the rows have.
  Targets targets;

  [[nodiscard]] bool is_limited() const { return limit.max_size > 0 || limit.balance > 0; }
  /// Whether a label may be another than the nearest centroid.
  [[nodiscard]] bool has_prices() const { return is_limited() || !prices.empty(); }
  /// The size limit for a problem of so many rows.
  [[nodiscard]] int64_t most_rows(int64_t all) const { return engine::most_rows(limit, all, clusters); }
  [[nodiscard]] int64_t all_clusters() const { return int64_t{problems} * clusters; }
  [[nodiscard]] int64_t centroid_values() const { return all_clusters() * dims(); }
  [[nodiscard]] bool cosine() const { return options->metric == Metric::cosine; }
  /// Whether centroids have unit length.
  [[nodiscard]] bool spherical() const { return options->metric != Metric::l2; }
  /// Runs from the same start would all end alike.
  [[nodiscard]] int runs() const { return given < clusters ? options->n_init : 1; }
};

}  // namespace flashkmeans::engine
