#include "engine/labelling.hpp"

#include <algorithm>
#include <numeric>

#include "base/trace.hpp"

namespace flashkmeans::engine {
namespace {
int64_t all_clusters(const Job& job) { return int64_t{job.problems} * job.clusters; }
}  // namespace

Labelling::Labelling(const Context& context, const Job& job, const RowStore& store, const DeviceModel& model,
                     const LabelTask& task)
    : context_(context),
      job_(job),
      store_(store),
      model_(model),
      task_(task),
      wants_distances_(task.per_row && job.targets.want_distances()),
      returns_labels_(task.per_row && (job.targets.sink != nullptr || !job.targets.labels.at_hand)),
      returns_distances_(wants_distances_ && (job.targets.sink != nullptr || !job.targets.distances.at_hand)),
      returns_(context, store.layout().return_rows, [this](const RowResults& piece) { deliver(piece); }) {
  if (task.counts) {
    counts_ = context.team.alone() ? job.targets.counts.direct() : nullptr;
    if (counts_ == nullptr) own_counts_ = context.memory.take<int64_t>(all_clusters(job));
    if (own_counts_) counts_ = own_counts_.get();
    context.device.zero(counts_, all_clusters(job) * sizeof(int64_t), Lane::compute);
  }
  if (task.inertia) context.device.zero(model.records().inertia, job.problems * sizeof(WideSum), Lane::compute);
  if (wants_distances_ && job.targets.distances.direct() == nullptr)
    distances_ = context.memory.take<double>(store.layout().block_rows);
}

Bytes Labelling::reserve(const Context& context, const Job& job) {
  Bytes bytes{bytes_for<int64_t>(all_clusters(job)), bytes_for<WideSum>(job.problems)};
  if (job.targets.order && job.rows.rows() > 0)
    bytes.device += bytes_for(static_cast<int64_t>(context.ops.group_scratch(job.outline(), job.clusters)));
  return bytes += context.staging_for(bytes_for<int64_t>(all_clusters(job)));
}

bool Labelling::needs_pass() const { return task_.tracked || !store_.all_tracked() || measures() || returns_labels_; }

void Labelling::visit(const StoredBlock& block) {
  Ops& ops = context_.ops;
  if (assigns(block)) {
    const Model basis = model_.whole(task_.basis);
    if (!centroids_prepared_) ops.prepare_centroids(basis, task_.tracked.value_or(Visit::first));
    centroids_prepared_ = true;
    ops.assign(basis, block, block.tracked ? task_.tracked.value_or(Visit::first) : Visit::first, {}, nullptr);
  }
  double* distances = !wants_distances_ || distances_ ? distances_.get() : job_.targets.distances.data + block.first;
  if (measures())
    ops.measure(model_.whole(), block, distances, task_.inertia ? model_.records().inertia : nullptr, counts_);
  if (returns_labels_ || returns_distances_) {
    returns_.send({block.first, block.rows.rows, returns_labels_ ? block.labels : nullptr,
                   returns_distances_ ? distances : nullptr});
  }
}

void Labelling::deliver(const RowResults& piece) const {
  const Targets& targets = job_.targets;
  if (targets.labels && !targets.labels.at_hand)
    std::copy_n(piece.labels, piece.count, targets.labels.data + piece.first);
  if (targets.distances && !targets.distances.at_hand)
    std::copy_n(piece.distances, piece.count, targets.distances.data + piece.first);
  if (targets.sink == nullptr) return;
  const auto count = static_cast<size_t>(piece.count);
  const std::lock_guard turn(*targets.sink_turn);
  targets.sink->write(job_.rows.first() + piece.first, {piece.labels, count},
                      {piece.distances, targets.sink_wants_distances ? count : 0});
}

std::vector<double> Labelling::finish() {
  returns_.finish();
  if (own_counts_) {
    context_.all_reduce(counts_, all_clusters(job_));
    if (job_.targets.counts)
      context_.device.copy(job_.targets.counts.data, counts_, all_clusters(job_) * sizeof(int64_t), Lane::compute);
  }
  std::vector<double> inertia;
  if (!task_.inertia) return inertia;
  for (WideSum& sum : context_.download(model_.records().inertia, job_.problems)) {
    context_.team.sum(sum.limbs);
    inertia.push_back(sum.rounded());
  }
  return inertia;
}

void copy_counts(const Context& context, const Job& job, const SumLayout& layout, const int64_t* sums) {
  const Target<int64_t>& target = job.targets.counts;
  if (!target) return;
  const auto packed = context.memory.take<int64_t>(target.at_hand ? 0 : all_clusters(job));
  copy_cluster_words(context.ops, layout, sums, job.problems, layout.count_word(), 1,
                     packed ? packed.get() : target.data);
  if (packed) context.device.copy(target.data, packed.get(), all_clusters(job) * sizeof(int64_t), Lane::compute);
}

void group_on_device(const Context& context, const Job& job, const RowStore& store) {
  const TraceRange range("group");
  const Targets& targets = job.targets;
  if (store.blocks().empty()) {
    context.device.zero(targets.offsets.data, (job.clusters + 1) * sizeof(int64_t), Lane::compute);
    return;
  }
  RowBlock rows = job.outline();
  rows.starts = store.blocks()[0].rows.starts;
  const auto scratch = context.memory.take(static_cast<int64_t>(context.ops.group_scratch(rows, job.clusters)));
  context.ops.group(rows, job.clusters, targets.labels.data, targets.order.data, targets.offsets.data, scratch.get());
}

void group_on_host(const Context& context, const Call& call) {
  const TraceRange range("group");
  const Targets& targets = call.targets;
  const bool on_gpu = !context.device.is_host();
  for (int64_t problem = 0; problem < call.rows.problems(); ++problem) {
    const int64_t first = call.rows.problem_start(problem);
    const int64_t rows = call.rows.problem_start(problem + 1) - first;
    const auto downloaded = context.download(targets.labels.data + first, on_gpu && targets.labels.at_hand ? rows : 0);
    const int32_t* labels = downloaded.empty() ? targets.labels.data + first : downloaded.data();
    std::vector<int64_t> next(call.clusters + 1);
    for (int64_t row = 0; row < rows; ++row) ++next[labels[row] + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    context.copy_now(targets.offsets.data + problem * std::ssize(next), next.data(), std::ssize(next));
    std::vector<int64_t> staged(on_gpu && targets.order.at_hand ? rows : 0);
    int64_t* order = staged.empty() ? targets.order.data + first : staged.data();
    for (int64_t row = 0; row < rows; ++row) order[next[labels[row]]++] = row;
    context.copy_now(targets.order.data + first, staged.data(), std::ssize(staged));
  }
}

}  // namespace flashkmeans::engine
