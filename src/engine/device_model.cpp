#include "engine/device_model.hpp"

namespace flashkmeans::engine {
namespace {

bool needs_upload(const Context& context, const Job& job) {
  return job.given > 0 && !job.start.on_device() && !context.device.is_host();
}

bool is_dense(const RowInput& rows) { return rows.evenly_spaced() && rows.pitch() == rows.row_bytes(); }

}  // namespace

Records::Records(void* base, int32_t problems) {
  Arena arena(base);
  inspection = arena.take<Inspection>(1);
  scatter = arena.take<Scatter>(problems);
  findings_bytes = static_cast<int64_t>(arena.used());
  status = arena.take<RunStatus>(problems);
  history = arena.take<IterationRecord>(int64_t{problems} * kHistoryDepth);
  poll_bytes = static_cast<int64_t>(arena.used()) - findings_bytes;
  inertia = arena.take<WideSum>(problems);
  bytes = static_cast<int64_t>(arena.used());
}

DeviceModel::DeviceModel(const Context& context, const Job& job, const Shape& shape)
    : context_(context),
      job_(job),
      centroids_(context.memory.take<double>(job.centroid_values())),
      origins_(context.memory.take<double>(int64_t{job.problems} * job.dims())),
      workspace_(context.memory.take(static_cast<int64_t>(context.ops.footprint(shape).workspace))),
      record_memory_(context.zeros<std::byte>(Records(nullptr, job.problems).bytes)),
      records_(record_memory_.get(), job.problems),
      model_{shape, centroids_.get(), origins_.get(), records_.status, workspace_.get()} {
  if (!needs_upload(context, job)) return;
  const int64_t bytes = job.start.rows() * job.start.row_bytes();
  std::vector<std::byte> packed(is_dense(job.start) ? 0 : bytes);
  if (!packed.empty()) job.start.read(0, job.start.rows(), packed.data());
  uploaded_start_ = context.memory.take(bytes);
  context.copy_now(uploaded_start_.get(), packed.empty() ? job.start.address(0) : packed.data(), bytes);
}

Bytes DeviceModel::reserve(const Context& context, const Job& job) {
  const int64_t start = needs_upload(context, job) ? bytes_for(job.start.rows() * job.start.row_bytes()) : 0;
  return {bytes_for<double>(job.centroid_values()) + bytes_for<double>(int64_t{job.problems} * job.dims()) +
              Records(nullptr, job.problems).bytes + start,
          is_dense(job.start) ? 0 : start};
}

void DeviceModel::load_start() {
  if (job_.given == 0) return;
  RowBlock start = uploaded_start_ ? dense_block(uploaded_start_.get(), job_.start.type(), job_.dims(), job_.given)
                                   : job_.start.in_place(0, job_.given);
  if (job_.start.rows() == job_.given) start.problem_skew = -job_.given * start.row_stride;  // One set for all.
  const bool unit = job_.options->metric != Metric::l2 && !job_.start_is_final;
  if (job_.given == job_.clusters) {
    start.problems = job_.problems;
    start.rows = job_.problems * job_.given;
    context_.ops.widen(start, unit, centroids(), records_.inspection);
    return;
  }
  for (int32_t problem = 0; problem < job_.problems; ++problem) {
    RowBlock own = slice_block(start, problem, problem * job_.given, job_.given);
    own.first_row = 0;
    context_.ops.widen(own, unit, centroids() + int64_t{problem} * job_.clusters * job_.dims(), records_.inspection);
  }
}

Model DeviceModel::whole(double* centroids) const {
  Model model = model_;
  model.status = nullptr;
  if (centroids != nullptr) model.centroids = centroids;
  return model;
}

void copy_cluster_words(Ops& ops, const SumLayout& layout, const int64_t* sums, int32_t problems, int64_t first,
                        int32_t count, int64_t* out) {
  // Gathering keeps the bits, so any type of the same size will do.
  const RowBlock clusters = {.values = sums + first,
                             .type = DType::f64,
                             .dims = count,
                             .row_stride = layout.cluster_words(),
                             .problem_skew = layout.problem_words() - layout.changes_word(),
                             .rows = problems * layout.clusters,
                             .problems = problems,
                             .longest = layout.clusters};
  ops.gather(clusters, nullptr, clusters.rows, out);
}

}  // namespace flashkmeans::engine
