#include "engine/stages/labelling.hpp"

#include <algorithm>
#include <utility>

namespace flashkmeans::engine {

Labelling::Arrays::Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& layout,
                          bool with_counts, bool with_distances, bool with_inertia)
    : counts(carver.device<int64_t>(with_counts ? task.all_clusters() : 0)),
      distances(carver.device<double>(with_distances ? layout.block_rows : 0)),
      inertia(carver.pinned<WideSum>(with_inertia ? task.problems : 0)) {
  carver.allow(task.comm().staging_for(exec, 8 * task.all_clusters()));
}

Labelling::Labelling(const Executor& exec, const Task& task, const RowStore& store, const DeviceModel& model,
                     const LabelRequest& request)
    : exec_(exec),
      task_(task),
      model_(model),
      request_(request),
      wants_distances_(request.per_row && task.targets.want_distances()),
      returns_labels_(request.per_row && (task.targets.sink != nullptr || !task.targets.labels.at_hand)),
      returns_distances_(wants_distances_ && (task.targets.sink != nullptr || !task.targets.distances.at_hand)),
      own_(take_workspace<Arrays>(exec.memory, exec, task, store.layout(),
                                  request.counts && !(task.comm().alone() && task.targets.counts.at_hand),
                                  wants_distances_ && !task.targets.distances.at_hand, request.inertia)),
      counts_(request.counts && own_.counts == nullptr ? task.targets.counts.data : own_.counts),
      downloads_(exec, store.layout().return_rows, [this](const RowResults& piece) { deliver(piece); }) {
  if (request.per_row && task.nearest > 0) nearest_.emplace(exec, task, store.layout(), model);
}

// It is put off until it can hide behind the filter.
void Labelling::clear_totals_once() {
  if (std::exchange(totals_cleared_, true)) return;
  exec_.device.transfer({clearing(counts_, request_.counts ? task_.all_clusters() : 0),
                         clearing(model_.arrays().inertia, request_.inertia ? task_.problems : 0)});
}

void Labelling::visit(const StoredBlock& block) {
  Ops& ops = exec_.ops;
  if (nearest_) nearest_->visit(block);
  if (request_.labeller) {
    request_.labeller(block);
  } else if (!nearest_ && !model_.is_one_pass() && assigns(block)) {
    const Model basis = model_.whole(request_.basis);
    const Visit visit = request_.tracked.value_or(Visit::first);
    if (!centroids_prepared_) ops.prepare_centroids(basis, visit);
    centroids_prepared_ = true;
    ops.assign(basis, block, block.tracked ? visit : Visit::first, {}, nullptr);
  }
  clear_totals_once();
  double* distances =
      wants_distances_ && own_.distances == nullptr ? task_.targets.distances.data + block.first : own_.distances;
  if (measures())
    ops.measure(model_.whole(), block, distances, request_.inertia ? model_.arrays().inertia : nullptr, counts_);
  if (returns_labels_ || returns_distances_) {
    downloads_.send({block.first, block.rows.rows, returns_labels_ ? block.labels : nullptr,
                     returns_distances_ ? distances : nullptr});
  }
}

std::vector<double> Labelling::run(RowStore& store) {
  const auto prepare_and_visit = [&](const StoredBlock& block) {
    if (assigns(block) || measures()) model_.prepare(block);
    visit(block);
  };
  if (request_.tracked || !store.all_tracked() || measures() || returns_labels_)
    store.sweep(prepare_and_visit, {.last = request_.per_row});
  return finish();
}

void Labelling::deliver(const RowResults& piece) const {
  const Targets& targets = task_.targets;
  if (targets.labels && !targets.labels.at_hand)
    std::copy_n(piece.labels, piece.count, targets.labels.data + piece.first);
  if (targets.distances && !targets.distances.at_hand)
    std::copy_n(piece.distances, piece.count, targets.distances.data + piece.first);
  if (targets.sink == nullptr) return;
  const auto count = static_cast<size_t>(piece.count);
  const std::lock_guard turn(*targets.sink_turn);
  targets.sink->write(task_.rows.first() + piece.first, {piece.labels, count},
                      {piece.distances, targets.sink_wants_distances ? count : 0});
}

Transfer Labelling::take_inertia_download() {
  clear_totals_once();
  inertia_sent_ = true;
  return copying(own_.inertia, model_.arrays().inertia, request_.inertia ? task_.problems : 0);
}

std::vector<double> Labelling::finish() {
  clear_totals_once();
  downloads_.finish();
  if (nearest_) nearest_->finish();
  if (own_.counts != nullptr) {
    task_.comm().all_reduce(exec_, counts_, task_.all_clusters());
    if (task_.targets.counts) exec_.copy(task_.targets.counts.data, counts_, task_.all_clusters());
  }
  std::vector<double> inertia;
  if (!request_.inertia) return inertia;
  if (!inertia_sent_) {
    exec_.device.transfer({take_inertia_download()});
    exec_.device.synchronize(Lane::compute);
  }
  for (WideSum& sum : std::span(own_.inertia, task_.problems)) {
    task_.comm().sum(sum.limbs);
    inertia.push_back(sum.rounded());
  }
  return inertia;
}

}  // namespace flashkmeans::engine
