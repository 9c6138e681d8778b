#include "engine/stages/balance/priced_search.hpp"

#include <algorithm>
#include <utility>

#include "base/balance/steps.hpp"

namespace flashkmeans::engine {

PricedSearch::Arrays::Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& layout) {
  constexpr int64_t kMostLiftedBytes = int64_t{1} << 28;
  const int32_t value_bytes = size_of(task.rows.type());
  Shape& shape = model.shape;
  shape = {.type = task.rows.type(),
           .dims = round_up(task.dims() + 1, 16 / value_bytes),
           .clusters = task.clusters,
           .metric = task.options->metric,
           .rows = std::max<int64_t>(task.rows.rows(), 1),
           .block_rows = 1,
           .aligned = true,
           .iterates = false,
           .tuning = task.tuning,
           .nearest = length(task)};
  const int64_t row_bytes = int64_t{shape.dims} * value_bytes;
  const int64_t rows = std::clamp<int64_t>(std::min({layout.block_rows, shape.rows, kMostLiftedBytes / row_bytes}), 1,
                                           exec.ops.footprint(shape).best_block_rows);
  shape.block_rows = static_cast<int32_t>(rows);
  const Footprint footprint = exec.ops.footprint(shape);
  model.workspace = carver.device(static_cast<int64_t>(footprint.workspace));
  model.centroids = carver.device<double>(int64_t{shape.clusters} * shape.dims);
  model.origins = carver.device<double>(shape.dims);
  block.labels = carver.device<int32_t>(rows);
  block.state = carver.device(rows * static_cast<int64_t>(footprint.state_per_row));
  block.copy = carver.device(rows * static_cast<int64_t>(footprint.copy_per_row));
  lifted_rows = carver.device(rows * row_bytes);
  divisors = carver.device<double>(task.cosine() ? rows : 0);
  prices = carver.device<double>(shape.clusters);
  clusters = carver.device<int32_t>(rows * shape.nearest);
  costs = carver.device<double>(rows * shape.nearest);
}

int32_t PricedSearch::length(const Task& task) { return std::min(task.clusters, balance::kMostListed); }

Bytes PricedSearch::workspace(const Executor& exec, const Task& task, const Layout& layout) {
  return workspace_bytes<Arrays>(exec, task, layout);
}

PricedSearch::PricedSearch(const Executor& exec, const Task& task, const Layout& layout, const DeviceModel& model)
    : exec_(exec),
      task_(task),
      centroids_(model.centroids()),
      own_(take_workspace<Arrays>(exec.memory, exec, task, layout)) {}

void PricedSearch::renew() {
  exec_.ops.for_each(task_.clusters, balance::LiftCentroids{centroids_, own_.prices, task_.dims(),
                                                            own_.model.shape.dims, own_.model.centroids});
  is_prepared_ = false;
}

void PricedSearch::search(const RowBlock& rows, const int32_t* picks, int32_t count, const Consumer& consume) {
  Ops& ops = exec_.ops;
  const Shape& shape = own_.model.shape;
  const int32_t even = ceil_div(count, std::max(1, ceil_div(count, shape.block_rows)));
  for (int32_t first = 0; first < count; first += even) {
    const balance::Piece piece{picks, first};
    RowBlock& lifted = own_.block.rows;
    lifted = dense_block(own_.lifted_rows, shape.type, shape.dims, std::min(even, count - first));
    lifted.divisors = own_.divisors;
    ops.for_each(lifted.rows, balance::LiftRows{rows, piece, shape.dims, own_.lifted_rows});
    if (!std::exchange(has_begun_, true)) ops.begin(own_.model, lifted);
    if (!std::exchange(is_prepared_, true)) ops.prepare_centroids(own_.model, Visit::first);
    ops.prepare_rows(own_.model, own_.block, nullptr, nullptr);
    ops.list_nearest(own_.model, own_.block, own_.clusters, own_.costs);
    consume({piece, shape.nearest, own_.clusters, own_.costs, lifted, own_.model.centroids}, lifted.rows);
    exec_.heartbeat();
  }
}

void PricedSearch::label(const StoredBlock& block) {
  search(block.rows, nullptr, block.rows.rows, [&](const balance::Found& found, int32_t rows) {
    exec_.ops.for_each(
        rows, balance::ChooseCheapest{block.rows, centroids_, own_.prices, task_.clusters, found, block.labels});
  });
}

}  // namespace flashkmeans::engine
