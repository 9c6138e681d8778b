#pragma once

#include "engine/rows/row_store.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// A task's centroids, the back end's workspace for them, and the small records that the stages share.
struct ModelArrays {
  ModelArrays(Carver& carver, const Executor& exec, const Task& task, const Shape& shape);

  /// These lie together in this order, so that one call clears or copies several.
  SurveyCounters* counters;
  Scatter* scatter;
  RunStatus* status;
  IterationRecord* history;
  WideSum* inertia;

  double* centroids;
  double* origins;
  std::byte* workspace;
  std::byte* uploaded_start = nullptr;
};

/// From `counters` to the end of `scatter`, and from `status` to the end of `history`.
inline int64_t survey_record_bytes(int32_t problems) {
  return bytes_for<SurveyCounters>(1) + bytes_for<Scatter>(problems);
}
inline int64_t poll_record_bytes(int32_t problems) {
  return bytes_for<RunStatus>(problems) + bytes_for<IterationRecord>(int64_t{problems} * kHistoryDepth);
}

class DeviceModel {
 public:
  DeviceModel(const Executor& exec, const Task& task, const Shape& shape);

  /// Puts the given centroids in front of each problem's others.
  void load_start();
  /// Likewise, if all are given and none will move.
  void load_fixed_centroids();
  /// To the task's target, if it has one.
  void write_centroids() const;

  /// The model in which finished problems are passed over.
  [[nodiscard]] const Model& running() const { return model_; }
  /// The model in which none is, if need be with other centroids.
  [[nodiscard]] Model whole(double* centroids = nullptr) const;
  /// Whether the pass that checks the rows also labels them.
  [[nodiscard]] bool is_one_pass() const { return model_.shape.one_pass; }
  [[nodiscard]] double* centroids() const { return model_.centroids; }
  [[nodiscard]] const ModelArrays& arrays() const { return arrays_; }

  /// Repeats what the first pass did, if the block has not kept it.
  void prepare(const StoredBlock& block) const {
    if (!block.prepared) exec_.ops.prepare_rows(whole(), block, nullptr, nullptr);
  }

 private:
  [[nodiscard]] RowBlock stored_start() const;

  const Executor& exec_;
  const Task& task_;
  Workspace<ModelArrays> arrays_;
  Model model_;
};

/// Copies words [first, first + count) of every cluster's sums, for `problems` problems, densely to `out`.
void copy_cluster_words(Ops& ops, const SumLayout& layout, const int64_t* sums, int32_t problems, int64_t first,
                        int32_t count, int64_t* out);

}  // namespace flashkmeans::engine
