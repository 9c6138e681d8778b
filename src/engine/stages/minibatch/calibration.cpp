// How `CentroidIndex` chooses its search, by trying the widest one on some rows.
#include <algorithm>

#include "engine/stages/minibatch/centroid_index.hpp"

namespace flashkmeans::engine {
namespace {

using minibatch::distance_of;
using minibatch::Match;
using minibatch::Residual;

/// Shares of the loss: what a cheaper search may add to it, and what the rounding of rows may amount to.
constexpr double kMostRegret = 0.004;
constexpr double kMostRounding = 0.002;

/// Each row counts against its own distance, so that a few far rows do not decide.
double regret(double distance, double other) {
  return distance == other ? 0 : (distance - other) / std::max(distance, other);
}

}  // namespace

void CentroidIndex::start_groups(int32_t groups) {
  mode_ = {std::min(minibatch::kMostProbes, groups), 0, groups};
  for (const bool from_scratch : {true, false, false}) regroup(from_scratch);
}

/// Leaves in `trial_matches` each row's best among its first p + 1 groups.
void CentroidIndex::try_search(const Batch& batch) {
  pack();
  const int64_t pairs = int64_t{arrays_.trial_rows} * mode_.probes;
  exec_.zero(arrays_.matches, pairs);
  match(batch, 0, arrays_.trial_rows);
  exec_.copy(arrays_.trial_matches, arrays_.matches, pairs);
  exec_.copy(arrays_.trial_probed, arrays_.probed, pairs);
  exec_.copy_now(arrays_.trial_terms, batch.codes.terms, arrays_.trial_rows);
  for (int64_t first = 0; first < pairs; first += mode_.probes) {
    for (int64_t pair = first + 1; pair < first + mode_.probes; ++pair) {
      int32_t& best = arrays_.trial_matches[pair].best;
      best = std::min(arrays_.trial_probed[pair] >= 0 ? best : minibatch::kNoKey, arrays_.trial_matches[pair - 1].best);
    }
  }
}

/// Returns the distances that the rows really have to the centroids found.
std::vector<Residual> CentroidIndex::try_locally(const Batch& batch, minibatch::Clusters clusters) {
  mode_.local = 1;
  try_search(batch);
  clusters.filing = filing();
  ops_.for_each(arrays_.trial_rows, quads_,
                minibatch::ResolveRows{clusters, batch.vectors, arrays_.matches, arrays_.probed, mode_.probes,
                                       batch.labels, batch.residuals});
  return exec_.download(batch.residuals, arrays_.trial_rows);
}

/// Whether the rounding of the trial rows is a noticeable part of their distances.
bool CentroidIndex::is_too_coarse() const {
  double rounding = 0;
  std::vector<double> distances;
  for (int64_t row = 0; row < arrays_.trial_rows; ++row) {
    const double step = arrays_.trial_terms[row].step;
    rounding += step * step / 12 * task_.dims();
    distances.push_back(distance_of(arrays_.trial_matches[(row + 1) * mode_.probes - 1].best));
  }
  std::ranges::sort(distances);
  const double usual = distances[distances.size() * 9 / 10];
  double loss = 0;
  for (const double distance : distances) loss += std::min(distance, usual);
  return rounding > kMostRounding * loss;
}

int32_t CentroidIndex::fewest_probes() const {
  constexpr int32_t kFewest = 4;  // Fewer save little, and miss too many runners-up.
  int32_t probes = std::min(kFewest, mode_.probes);
  for (; probes < mode_.probes; ++probes) {
    double total = 0;
    for (int64_t row = 0; row < arrays_.trial_rows; ++row) {
      const Match* matches = arrays_.trial_matches + row * mode_.probes;
      total += regret(distance_of(matches[probes - 1].best), distance_of(matches[mode_.probes - 1].best));
    }
    if (total <= kMostRegret * arrays_.trial_rows) break;
  }
  return probes;
}

void CentroidIndex::calibrate(const Batch& batch, minibatch::Clusters clusters) {
  start_groups(schedule_.groups);
  try_search(batch);
  if (is_too_coarse()) {
    const std::vector<Residual> with_few = try_locally(batch, clusters);
    start_groups(schedule_.most_groups);
    const std::vector<Residual> with_many = try_locally(batch, clusters);
    double total = 0;
    for (int32_t row = 0; row < arrays_.trial_rows; ++row)
      total += regret(with_few[row].distance, with_many[row].distance);
    if (total <= kMostRegret * arrays_.trial_rows) {
      start_groups(schedule_.groups);
      mode_.local = 1;
      try_search(batch);
    }
  }
  const int32_t enough = fewest_probes();
  // In scores. The widest search stands in for a full one only where far fewer probes do as well.
  const double cost = 512 + mode_.groups + enough * (96 + 1.3 * task_.clusters / mode_.groups);
  const bool groups_pay = cost < task_.clusters && (8 * enough <= 5 * mode_.probes || task_.clusters > 1 << 17);
  mode_.probes = mode_.local != 0 || groups_pay ? enough : 0;
  if (mode_.probes == 0) pack();
}

}  // namespace flashkmeans::engine
