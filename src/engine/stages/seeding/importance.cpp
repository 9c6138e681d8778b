#include "engine/stages/seeding/importance.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/trace.hpp"
#include "engine/rows/top_rows.hpp"
#include "engine/stages/seeding/plus_plus.hpp"
#include "engine/stages/seeding/scorer.hpp"

namespace flashkmeans::engine {
namespace {

struct PilotArrays {
  PilotArrays(Carver& carver, const Task& task, const SeedingSizes& sizes)
      : rough_centres(carver.device<double>(int64_t{sizes.rough_centres} * task.dims())),
        divisors(carver.device<double>(task.cosine() ? sizes.pilot_rows : 0)) {}

  double* rough_centres;
  double* divisors;
};

GreedyDraw rough_draw(const Task& task, const SeedingSizes& sizes) {
  return {sizes.rough_centres, 0, 1, random_for(*task.options, Purpose::rough_centres)};
}

/// The rough centres' clusters, as the pilot shows them.
class RoughClusters {
 public:
  RoughClusters(int32_t centres, int64_t rows, const std::vector<RankedRow>& pilot)
      : clusters_(centres), rows_(static_cast<double>(rows)) {
    double total = 0;
    for (const RankedRow& row : pilot) {
      clusters_[row.label].weight += row.weight;
      ++clusters_[row.label].rows;
      total += row.weight;
    }
    const double even_share = total / static_cast<double>(clusters_.size());
    for (Cluster& cluster : clusters_)
      cluster.boost = 1 + (cluster.weight > 0 ? std::min(even_share / cluster.weight, rows_) : 0);
  }

  /// A small far cluster that got a rough centre is near it, so distances do not favour it. This mass does.
  [[nodiscard]] double mass(const RankedRow& row) const {
    const Cluster& cluster = clusters_[row.label];
    return row.weight * cluster.boost * (cluster.rows == 1 && row.distance == 0 ? rows_ : 1);
  }

 private:
  struct Cluster {
    double weight = 0;
    int64_t rows = 0;
    double boost = 1;
  };
  std::vector<Cluster> clusters_;
  double rows_;
};

RankedRow unranked(const RowResults& piece, int64_t i) {
  return {0, piece.first + i, piece.weight(i), piece.distances[i], piece.labels[i]};
}

double far_mass(const RankedRow& row) { return row.weight * row.distance; }

/// A key that more than `share` of all rows very likely reach, going by the pilot. Rows below it need not be held.
template <class Mass>
double likely_floor(const std::vector<RankedRow>& pilot, double share, RandomStream random, const Mass& mass) {
  std::vector<double> keys;
  keys.reserve(pilot.size());
  for (const RankedRow& row : pilot) {
    if (row.distance > 0) keys.push_back(priority(mass(row), random, row.row));  // Rough centres are not typical.
  }
  const double expected = share * static_cast<double>(pilot.size());
  const auto rank = static_cast<int64_t>(expected + 4 * std::sqrt(expected) + 16);
  if (rank >= std::ssize(keys)) return 0;
  std::nth_element(keys.begin(), keys.begin() + rank, keys.end(), std::greater());
  return keys[rank];
}

struct PrioritySample {
  std::vector<RankedRow> rows;
  double threshold;  ///< The key that a row had to reach.
};

/// `rows` may hold one more than `size`: the row that only just missed.
PrioritySample cut_to_size(std::vector<RankedRow> rows, int64_t size, double floor) {
  if (std::ssize(rows) <= size) return {std::move(rows), floor};
  const auto last = std::max_element(rows.begin(), rows.end(), outranks);
  const double key = last->key;
  rows.erase(last);
  return {std::move(rows), key};
}

struct WeightedPicks {
  std::vector<int64_t> rows;
  std::vector<double> weights;
};

/// The union of two priority samples, each row weighted by the inverse of its chance to be in either.
WeightedPicks unite(ThreadPool& threads, const PrioritySample& by_distance, const PrioritySample& by_weight,
                    const RoughClusters& clusters) {
  const std::vector<RankedRow>& far = by_distance.rows;
  const std::vector<RankedRow>& typical = by_weight.rows;
  const auto chance = [](double mass, double threshold) {
    return mass == 0 ? 0.0 : mass >= threshold ? 1.0 : mass / threshold;
  };
  constexpr int64_t kPieceRows = 4096;
  std::vector<WeightedPicks> pieces(std::ssize(typical) / kPieceRows + 1);
  threads.run(std::ssize(pieces), [&](int64_t piece, int /*worker*/) {
    const auto start = [&](const std::vector<RankedRow>& rows, int64_t of_piece) {
      if (of_piece == 0) return rows.begin();
      if (of_piece * kPieceRows >= std::ssize(typical)) return rows.end();
      return std::partition_point(rows.begin(), rows.end(),
                                  [&](const RankedRow& row) { return row.row < typical[of_piece * kPieceRows].row; });
    };
    const auto a_end = start(far, piece + 1);
    const auto b_end = start(typical, piece + 1);
    WeightedPicks own;
    for (auto a = start(far, piece), b = start(typical, piece); a != a_end || b != b_end;) {
      const RankedRow row = b == b_end || (a != a_end && a->row < b->row) ? *a : *b;
      if (a != a_end && a->row == row.row) ++a;
      if (b != b_end && b->row == row.row) ++b;
      const double as_far = chance(far_mass(row), by_distance.threshold);
      const double as_typical = chance(clusters.mass(row), by_weight.threshold);
      own.rows.push_back(row.row);
      own.weights.push_back(row.weight / (as_far + as_typical - as_far * as_typical));
    }
    pieces[piece] = std::move(own);
  });
  WeightedPicks picks;
  picks.rows.reserve(far.size() + typical.size());
  picks.weights.reserve(far.size() + typical.size());
  for (WeightedPicks& piece : pieces) {
    picks.rows.insert(picks.rows.end(), piece.rows.begin(), piece.rows.end());
    picks.weights.insert(picks.weights.end(), piece.weights.begin(), piece.weights.end());
    piece = WeightedPicks();
  }
  const double heaviest = *std::max_element(picks.weights.begin(), picks.weights.end());
  for (double& weight : picks.weights) weight /= heaviest;
  return picks;
}

std::vector<RankedRow> score_pilot(const Executor& exec, const Layout& layout, Scorer& scorer, const RowBlock& pilot) {
  std::vector<RankedRow> rows;
  rows.reserve(pilot.rows);
  ResultDownloads downloads(exec, layout.return_rows, [&](const RowResults& piece) {
    for (int64_t i = 0; i < piece.count; ++i) rows.push_back(unranked(piece, i));
  });
  scorer.score(pilot, 0, false, downloads);
  downloads.finish();
  return rows;
}

WeightedPicks choose_rows(const Executor& exec, const Task& task, RowStore& store, GatheredRows pilot) {
  const SeedingSizes sizes(task, task.longest);
  const auto arrays = take_workspace<PilotArrays>(exec.memory, task, sizes);
  pick_greedily(exec, task, pilot.rows, rough_draw(task, sizes), task.cosine(), arrays.rough_centres, sizes.pilot_rows);
  pilot.rows.divisors = arrays.divisors;

  Scorer scorer(exec, task, store.layout(), std::max(sizes.pilot_rows, store.rows()), sizes.rough_centres);
  scorer.set_centres(arrays.rough_centres, sizes.rough_centres);
  std::vector<RankedRow> scored = score_pilot(exec, store.layout(), scorer, pilot.rows);
  const RoughClusters clusters(sizes.rough_centres, task.longest, scored);
  const auto typical_mass = [&](const RankedRow& row) { return clusters.mass(row); };

  const int64_t half = sizes.sample_rows / 2;
  const double share = static_cast<double>(half) / static_cast<double>(task.longest);
  const RandomStream by_distance = random_for(*task.options, Purpose::by_distance);
  const RandomStream by_weight = random_for(*task.options, Purpose::by_weight);
  const double far_floor = likely_floor(scored, share, by_distance.fork(0), far_mass);
  const double typical_floor = likely_floor(scored, share, by_weight.fork(0), typical_mass);
  scored = std::vector<RankedRow>();
  TopRows far(half + 1, far_floor);
  TopRows typical(half + 1, typical_floor);
  ResultDownloads downloads(exec, store.layout().return_rows, [&](const RowResults& piece) {
    const auto offer = [&](TopRows& top, RandomStream random, auto mass) {
      top.offer(exec.threads, piece.count, [&](int64_t i) {
        RankedRow row = unranked(piece, i);
        row.key = priority(mass(row), random, row.row);
        return row;
      });
    };
    offer(far, by_distance, [](const RankedRow& row) { return far_mass(row); });
    offer(typical, by_weight, typical_mass);
  });
  scorer.set_centres(arrays.rough_centres, sizes.rough_centres);
  store.sweep([&](const StoredBlock& block) { scorer.score(block.rows, block.rows.first_row, false, downloads); });
  downloads.finish();
  const PrioritySample far_rows = cut_to_size(far.finish(exec.threads, task.comm()), half, far_floor);
  return unite(exec.threads, far_rows, cut_to_size(typical.finish(exec.threads, task.comm()), half, typical_floor),
               clusters);
}

}  // namespace

GatheredRows importance_sample(const Executor& exec, const Task& task, RowStore& store, GatheredRows pilot) {
  const TraceRange range("sample");
  const int64_t capacity = SeedingSizes(task, task.longest).sample_rows;
  WeightedPicks picks = choose_rows(exec, task, store, std::move(pilot));
  GatheredRows sample = Gather(exec, task, store, std::move(picks.rows), false, capacity).run(store);
  exec.copy_now(sample.arrays.weights, picks.weights.data(), std::ssize(picks.weights));
  sample.rows.weights = sample.arrays.weights;
  return sample;
}

Bytes importance_workspace(const Executor& exec, const Task& task, const Layout& layout, int64_t rows) {
  const SeedingSizes sizes(task, rows);
  const RowBlock pilot = dense_block(nullptr, task.rows.type(), task.dims(), sizes.pilot_rows);
  const int64_t scored = std::max(sizes.pilot_rows, std::min(rows, task.rows.rows()));
  Bytes scoring = TopRows::workspace(sizes.sample_rows + 2, layout.return_rows);
  scoring.device += Scorer(exec, task, layout, scored, sizes.rough_centres).device_bytes();
  const Bytes bytes = larger_of(scoring, greedy_workspace(exec, task, pilot, rough_draw(task, sizes), false));
  return bytes + workspace_bytes<PilotArrays>(task, sizes) +
         workspace_bytes<GatherArrays>(exec, task, sizes.pilot_rows);
}

}  // namespace flashkmeans::engine
