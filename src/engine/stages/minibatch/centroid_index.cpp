#include "engine/stages/minibatch/centroid_index.hpp"

#include <algorithm>

namespace flashkmeans::engine {
namespace {

using minibatch::kMostProbes;
using minibatch::Match;

RowBlock counted(int64_t rows) { return dense_block(nullptr, DType::f32, 1, rows); }

/// A search of all centroids is cut into this many parts, which fill a GPU.
int32_t even_parts(int32_t clusters) { return std::min(ceil_div(clusters, 1024), 8); }

}  // namespace

CentroidIndex::Arrays::Arrays(Carver& carver, const Executor& exec, const Task& task, const Schedule& schedule)
    : trial_rows(std::min(schedule.batch_rows, 1024)),
      most_pairs(std::max(8 * schedule.batch_rows, kMostProbes * trial_rows)),
      most_codes(std::max(2 * schedule.batch_rows, kMostProbes * trial_rows)) {
  const int32_t quads = minibatch::quads_for(task.dims());
  const auto codes = [&](int64_t count) {
    return minibatch::Codes{carver.device<uint32_t>(count * quads), carver.device<minibatch::CodeTerms>(count)};
  };
  centroid_codes = codes(task.clusters);
  centre_codes = codes(schedule.most_groups);
  spare_codes = codes(most_codes);
  order = carver.device<int64_t>(task.clusters);
  offsets = carver.device<int64_t>(schedule.most_groups + 1);
  places = carver.device<int32_t>(task.clusters);
  probed = carver.device<int32_t>(most_pairs);
  matches = carver.device<Match>(most_pairs);
  scratch = carver.device(
      static_cast<int64_t>(std::max(exec.ops.minibatch().search_scratch(quads, most_pairs),
                                    exec.ops.group_scratch(counted(task.clusters), schedule.most_groups))));
  trial_matches = carver.pinned<Match>(int64_t{kMostProbes} * trial_rows);
  trial_probed = carver.pinned<int32_t>(int64_t{kMostProbes} * trial_rows);
  trial_terms = carver.pinned<minibatch::CodeTerms>(trial_rows);
}

CentroidIndex::CentroidIndex(const Executor& exec, const Task& task, const Schedule& schedule,
                             const minibatch::Quad* centroids, const Groups& groups)
    : exec_(exec),
      task_(task),
      schedule_(schedule),
      ops_(exec.ops.minibatch()),
      quads_(minibatch::quads_for(task.dims())),
      centroids_(centroids),
      groups_(groups),
      arrays_(take_workspace<Arrays>(exec.memory, exec, task, schedule)) {}

minibatch::Filing CentroidIndex::filing() const {
  return {quads_,
          arrays_.centroid_codes,
          mode_.probes > 0 ? arrays_.order : nullptr,
          arrays_.places,
          mode_.local != 0 ? groups_.centres : nullptr,
          groups_.group_of};
}

void CentroidIndex::sort_by_group() {
  exec_.ops.group(counted(task_.clusters), mode_.groups, groups_.group_of, arrays_.order, arrays_.offsets,
                  arrays_.scratch);
}

// One iteration of k-means on the centroids.
void CentroidIndex::regroup(bool from_scratch) {
  const minibatch::MoveCentres move{
      quads_,          centroids_,     task_.clusters, mode_.groups, from_scratch ? nullptr : arrays_.order,
      arrays_.offsets, groups_.centres};
  ops_.for_each(int64_t{mode_.groups} * move.slices(), 64 * kLanes, move);
  ops_.for_each(mode_.groups, quads_, minibatch::EncodeVectors{quads_, groups_.centres, arrays_.centre_codes});
  for (int32_t first = 0; first < task_.clusters; first += arrays_.most_codes) {
    const int32_t count = std::min(arrays_.most_codes, task_.clusters - first);
    ops_.for_each(count, quads_,
                  minibatch::EncodeVectors{quads_, centroids_ + int64_t{first} * quads_, arrays_.spare_codes});
    ops_.search({quads_, arrays_.spare_codes, count, arrays_.centre_codes, mode_.groups, 1, groups_.group_of + first},
                task_.tuning.kernel, arrays_.scratch);
  }
  sort_by_group();
}

void CentroidIndex::pack() {
  if (mode_.probes > 0)
    ops_.for_each(mode_.groups, quads_,
                  minibatch::EncodeVectors{quads_, groups_.centres, arrays_.centre_codes, arrays_.offsets});
  ops_.for_each(task_.clusters, quads_, minibatch::PackCentroids{filing(), centroids_});
}

void CentroidIndex::refile() {
  if (mode_.probes == 0) return;
  if (mode_.local != 0) sort_by_group();
  regroup(false);
  pack();
}

void CentroidIndex::restore(SearchMode mode) {
  mode_ = mode;
  sort_by_group();
  pack();
}

minibatch::CentroidSearch CentroidIndex::match(const Batch& batch, int32_t first, int32_t rows) {
  const bool grouped = mode_.probes > 0;
  const int32_t probes = grouped ? mode_.probes : even_parts(task_.clusters);
  const minibatch::Codes codes = batch.codes.from(first, quads_);
  if (grouped)
    ops_.search({quads_, codes, rows, arrays_.centre_codes, mode_.groups, probes, arrays_.probed}, task_.tuning.kernel,
                arrays_.scratch);
  if (mode_.local != 0) {
    ops_.for_each(int64_t{rows} * probes, quads_,
                  minibatch::EncodePairs{quads_, batch.vectors + int64_t{first} * quads_, groups_.centres,
                                         arrays_.probed, probes, arrays_.spare_codes});
  }
  const minibatch::CentroidSearch search{quads_,
                                         mode_.local != 0 ? arrays_.spare_codes : codes,
                                         mode_.local != 0,
                                         rows,
                                         probes,
                                         grouped ? arrays_.probed : nullptr,
                                         arrays_.centroid_codes,
                                         task_.clusters,
                                         grouped ? mode_.groups : probes,
                                         arrays_.offsets,
                                         arrays_.matches};
  ops_.search(search, task_.tuning.kernel, arrays_.scratch);
  return search;
}

void CentroidIndex::search(const Batch& batch, const minibatch::Clusters& clusters) {
  const int32_t probes = mode_.probes > 0 ? mode_.probes : even_parts(task_.clusters);
  const double scored = mode_.probes > 0 ? mode_.groups + 1.0 * task_.clusters / mode_.groups * probes : task_.clusters;
  const double affordable =
      std::max(256.0, exec_.device.work_per_call() / (scored * 4 * quads_) * exec_.threads.size());
  const int32_t room = (mode_.local != 0 ? arrays_.most_codes : arrays_.most_pairs) / probes;
  const int32_t pieces = ceil_div(schedule_.batch_rows, static_cast<int32_t>(std::min<double>(room, affordable)));
  const int32_t at_once = ceil_div(schedule_.batch_rows, pieces);
  for (int32_t first = 0; first < schedule_.batch_rows; first += at_once) {
    exec_.heartbeat();
    const minibatch::CentroidSearch found = match(batch, first, std::min(at_once, schedule_.batch_rows - first));
    ops_.for_each(found.rows, quads_,
                  minibatch::ResolveRows{clusters, batch.vectors + int64_t{first} * quads_, found.matches, found.probed,
                                         probes, batch.labels + first, batch.residuals + first});
  }
}

}  // namespace flashkmeans::engine
