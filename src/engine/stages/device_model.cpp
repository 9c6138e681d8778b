#include "engine/stages/device_model.hpp"

namespace flashkmeans::engine {
namespace {

bool is_dense(const RowInput& rows) { return rows.evenly_spaced() && rows.pitch() == rows.row_bytes(); }

}  // namespace

ModelArrays::ModelArrays(Carver& carver, const Executor& exec, const Task& task, const Shape& shape)
    : counters(carver.device<SurveyCounters>(1)),
      scatter(carver.device<Scatter>(task.problems)),
      status(carver.device<RunStatus>(task.problems)),
      history(carver.device<IterationRecord>(int64_t{task.problems} * kHistoryDepth)),
      inertia(carver.device<WideSum>(task.problems)),
      centroids(carver.device<double>(task.centroid_values())),
      origins(carver.device<double>(int64_t{task.problems} * task.dims())) {
  const Footprint footprint = exec.ops.footprint(shape);
  workspace = carver.device(static_cast<int64_t>(footprint.workspace));
  carver.allow({0, static_cast<int64_t>(footprint.host_heap)});
  if (task.given == 0 || task.start.lies_where(exec.device)) return;
  uploaded_start = carver.device(task.start.rows() * task.start.row_bytes());
  if (!is_dense(task.start)) carver.allow({0, task.start.rows() * task.start.row_bytes()});
}

DeviceModel::DeviceModel(const Executor& exec, const Task& task, const Shape& shape)
    : exec_(exec),
      task_(task),
      arrays_(take_workspace<ModelArrays>(exec.memory, exec, task, shape)),
      model_{shape, arrays_.centroids, arrays_.origins, arrays_.status, arrays_.workspace} {
  exec.device.transfer(
      {clearing(arrays_.device_memory.get(), survey_record_bytes(task.problems) + poll_record_bytes(task.problems))});
  if (arrays_.uploaded_start == nullptr) return;
  const int64_t bytes = task.start.rows() * task.start.row_bytes();
  std::vector<std::byte> packed(is_dense(task.start) ? 0 : bytes);
  if (!packed.empty()) task.start.read(0, task.start.rows(), packed.data());
  exec.copy_now(arrays_.uploaded_start, packed.empty() ? task.start.address(0) : packed.data(), bytes);
}

RowBlock DeviceModel::stored_start() const {
  RowBlock start = arrays_.uploaded_start != nullptr
                       ? dense_block(arrays_.uploaded_start, task_.start.type(), task_.dims(), task_.given)
                       : task_.start.in_place(0, task_.given);
  if (task_.start.rows() == task_.given) start.problem_skew = -task_.given * start.row_stride;  // One set for all.
  return start;
}

void DeviceModel::load_fixed_centroids() {
  load_start();
  if (!task_.spherical()) model_.stored_centroids = stored_start();
}

void DeviceModel::load_start() {
  if (task_.given == 0) return;
  RowBlock start = stored_start();
  if (task_.given == task_.clusters) {
    start.problems = task_.problems;
    start.rows = task_.problems * task_.given;
    exec_.ops.widen(start, task_.spherical(), centroids(), arrays_.counters);
    return;
  }
  for (int32_t problem = 0; problem < task_.problems; ++problem) {
    RowBlock own = slice_block(start, problem, problem * task_.given, task_.given);
    own.first_row = 0;
    exec_.ops.widen(own, task_.spherical(), centroids() + int64_t{problem} * task_.clusters * task_.dims(),
                    arrays_.counters);
  }
}

void DeviceModel::write_centroids() const {
  const Target<double>& target = task_.targets.centroids;
  if (target.at_hand) return exec_.device.transfer({copying(target.data, centroids(), task_.centroid_values())});
  if (target) exec_.copy(target.data, centroids(), task_.centroid_values());
}

Model DeviceModel::whole(double* centroids) const {
  Model model = model_;
  model.status = nullptr;
  if (centroids == nullptr) return model;
  model.centroids = centroids;
  model.stored_centroids = {};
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
