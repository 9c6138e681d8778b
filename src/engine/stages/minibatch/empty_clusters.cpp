#include "engine/stages/minibatch/empty_clusters.hpp"

#include "engine/rows/gather.hpp"
#include "engine/rows/result_downloads.hpp"
#include "engine/rows/top_rows.hpp"

namespace flashkmeans::engine {
namespace {

struct FillArrays {
  FillArrays(Carver& carver, const Executor& exec, const Task& task, const Layout& layout)
      : counts(carver.device<int64_t>(task.clusters)), distances(carver.device<double>(layout.block_rows)) {
    carver.allow(Bytes{0, 20 * int64_t{task.clusters}} + task.comm().staging_for(exec, 8 * int64_t{task.clusters}));
    carver.allow(workspace_bytes<GatherArrays>(exec, task, task.clusters) +
                 TopRows::workspace(task.clusters, layout.return_rows));
  }

  int64_t* counts;
  double* distances;
};

std::vector<int32_t> find_empty(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
                                int64_t* counts) {
  exec.zero(counts, task.clusters);
  exec.ops.prepare_centroids(model.whole(), Visit::first);
  store.sweep([&](const StoredBlock& block) {
    model.prepare(block);
    exec.ops.assign(model.whole(), block, Visit::first, {}, nullptr);
    exec.ops.measure(model.whole(), block, nullptr, nullptr, counts);
  });
  task.comm().all_reduce(exec, counts, task.clusters);
  const std::vector<int64_t> sizes = exec.download(counts, task.clusters);
  std::vector<int32_t> empty;
  for (auto cluster = static_cast<int32_t>(task.options->frozen); cluster < task.clusters; ++cluster) {
    if (sizes[cluster] == 0) empty.push_back(cluster);
  }
  return empty;
}

std::vector<int64_t> draw_far_rows(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
                                   double* distances, int64_t count) {
  const RandomStream random = random_for(*task.options, Purpose::by_distance).fork(count);
  TopRows top(count);
  ResultDownloads downloads(exec, store.layout().return_rows, [&](const RowResults& piece) {
    top.offer(exec.threads, piece.count, [&](int64_t i) {
      const int64_t row = task.first_row + piece.first + i;
      return RankedRow{priority(piece.weight(i) * piece.distances[i], random, row), row};
    });
  });
  store.sweep([&](const StoredBlock& block) {
    model.prepare(block);
    if (!block.tracked) exec.ops.assign(model.whole(), block, Visit::first, {}, nullptr);
    exec.ops.measure(model.whole(), block, distances, nullptr, nullptr);
    downloads.send({block.first, block.rows.rows, nullptr, distances, block.rows.weights});
  });
  downloads.finish();
  std::vector<int64_t> rows;
  for (const RankedRow& row : top.finish(exec.threads, task.comm())) rows.push_back(row.row);
  return rows;
}

}  // namespace

Bytes filling_workspace(const Executor& exec, const Task& task, const Layout& layout) {
  return workspace_bytes<FillArrays>(exec, task, layout);
}

void fill_empty_clusters(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model) {
  // A centroid on a row keeps that row, so this ends. Under the dot metric none lies on a row, and patience ends it.
  constexpr int kMostSetbacks = 3;
  const auto arrays = take_workspace<FillArrays>(exec.memory, exec, task, store.layout());
  int64_t fewest = task.clusters;
  for (int setbacks = 0;;) {
    const std::vector<int32_t> empty = find_empty(exec, task, store, model, arrays.counts);
    setbacks = std::ssize(empty) < fewest ? 0 : setbacks + 1;
    fewest = std::min(fewest, std::ssize(empty));
    if (empty.empty() || (setbacks == kMostSetbacks && task.options->metric == Metric::dot)) return;
    std::vector<int64_t> picks = draw_far_rows(exec, task, store, model, arrays.distances, std::ssize(empty));
    if (picks.empty()) return;
    const GatheredRows picked = Gather(exec, task, store, std::move(picks), false, task.clusters).run(store);
    for (int32_t i = 0; i < picked.rows.rows; ++i)
      exec.ops.widen(slice_block(picked.rows, 0, i, 1), task.spherical(),
                     model.centroids() + int64_t{empty[i]} * task.dims(), nullptr);
  }
}

}  // namespace flashkmeans::engine
