#include "engine/call/stage_list.hpp"

#include "engine/call/partition.hpp"
#include "engine/call/stage_entries.hpp"
#include "engine/stages/minibatch/empty_clusters.hpp"

namespace flashkmeans::engine {
namespace {

using namespace stage;  // NOLINT(google-build-using-namespace): this file lists them.

bool has_lloyd(const Task& task) { return !task.minibatch || task.minibatch->max_iter > 0; }

/// `labels`: a pass will label these rows, or the rows that they are a sample of.
std::vector<Stage> stages_of_a_run(const Task& task, bool labels, const Stage& lloyd) {
  std::vector<Stage> stages;
  if (task.minibatch) {
    stages.push_back(kTrain);
    // Under a size limit, a cluster may be needed although it is nobody's nearest.
    if (labels && may_leave_empty_clusters(task) && !task.is_limited()) stages.push_back(kFillEmptyClusters);
  } else if (task.given < task.clusters) {
    stages.push_back(kSeed);
  }
  if (has_lloyd(task)) stages.push_back(lloyd);
  return stages;
}

/// Whether mini-batch training is better off with the rows loaded and checked first. Checkpoints depend on it, so
/// where there may be some, the rows' place has no say.
bool surveys_before_training(const Task& task, bool labels) {
  const Options& options = *task.options;
  if (has_lloyd(task) || task.runs() > 1) return true;
  if (labels) return epochs_of(task) >= 0.5 || may_leave_empty_clusters(task);
  const bool needs_no_loading =
      task.rows.on_device() && task.comm().alone() && !options.on_checkpoint && options.resume == nullptr;
  return epochs_of(task) >= 1 && !needs_no_loading;
}

bool chooses_a_run(const Task& task) {
  return task.runs() > 1 || (task.options->resume != nullptr && task.options->resume->run > 0);
}

/// It leaves the best run's centroids in the checkpoint.
Pipeline sample_pipeline(const Task& task, const Bytes& held) {
  const bool limited = task.is_limited();
  Pipeline pipeline{task, held, limited ? kSurveyToTrainWithinLimit : kSurvey,
                    stages_of_a_run(task, true, limited ? kLimitedLloyd : kLloyd)};
  pipeline.each_run.push_back(limited ? kKeepBestWithinLimit : kKeepBest);
  return pipeline;
}

Pipeline assign_pipeline(const Task& task, const Bytes& held) {
  if (task.is_limited()) return {task, held, kSurveyToAssignWithinLimit, {}, {kLabelWithinLimit, kWriteCentroids}};
  return {task, held, task.prices.empty() ? kSurveyAndLabel : kSurveyAndLabelByPrice, {}, {kWriteCentroids}};
}

Pipeline limited_fit_pipeline(const Task& task, const Bytes& held) {
  Pipeline pipeline{task, held, kSurveyToTrainWithinLimit, stages_of_a_run(task, true, kLimitedLloyd)};
  if (chooses_a_run(task)) {
    pipeline.each_run.push_back(kKeepBestWithinLimit);
    pipeline.last.push_back(kLoadBest);
  }
  pipeline.last.insert(pipeline.last.end(), {kLabelWithinLimit, kWriteCentroids});
  return pipeline;
}

Pipeline fit_pipeline(const Task& task, const Bytes& held, bool labels) {
  if (task.is_limited()) return limited_fit_pipeline(task, held);
  const Options& options = *task.options;
  if (task.minibatch && !surveys_before_training(task, labels))
    return {task,
            held,
            kTrainUnsurveyed,
            {},
            labels ? std::vector{kLabelUnsurveyed, kWriteCentroids} : std::vector{kWriteCentroids}};

  const bool chooses = chooses_a_run(task);
  const bool keeps_labels = has_lloyd(task) && !options.relabel && !chooses && options.max_iter > 0;
  Pipeline pipeline{task, held, kSurvey, stages_of_a_run(task, labels, keeps_labels ? kLloydToKeepLabels : kLloyd)};
  if (chooses) pipeline.each_run.push_back(kKeepBest);
  if (labels) pipeline.last.push_back(keeps_labels ? kKeepLabels : chooses ? kLabelBest : kRelabel);
  if (!keeps_labels) pipeline.last.push_back(kWriteCentroids);
  return pipeline;
}

}  // namespace

StageList::StageList(const Call& call, const Task& task) {
  Bytes held;
  if (call.fills_result) held.host += 8 * (task.centroid_values() + task.all_clusters());
  if (task.comm().ranks() > 1) held.host += Partition::kSharedBytes;

  if (is_sampled(call, task.longest)) {
    Task sample = task;
    sample.first_row = rows_.emplace(task, task.rows, *task.options).first();
    sample.longest = task.options->sample;
    sample.targets = {};
    sample.nearest = 0;
    if (task.limit.max_size > 0)
      sample.limit = {.balance = std::max(1.0, static_cast<double>(task.limit.max_size) * task.clusters /
                                                   static_cast<double>(task.longest))};
    const Bytes collected = rows_->workspace() + weights_.emplace(task, task.weights, *task.options).workspace();
    bind_sample(sample);
    pipelines.push_back(sample_pipeline(sample, held + collected));

    Task all = task;
    all.given = 0;
    pipelines.push_back(assign_pipeline(all, held + Bytes{0, 8 * task.centroid_values()}));
  } else {
    pipelines.push_back(call.trains ? fit_pipeline(task, held, call.labels) : assign_pipeline(task, held));
  }
  if (task.targets.order) pipelines.back().last.push_back(kGroup);
}

void StageList::bind_sample(Task& task) {
  if (task.weights.rows() > 0) task.weights = RowInput(weights_.value(), "the sampled weights");
  task.rows = RowInput(rows_.value(), "the sampled rows");
}

void StageList::collect_sample(const Executor& exec) {
  rows_.value().collect(exec);
  weights_.value().collect(exec);
  bind_sample(pipelines.front().task);
}

}  // namespace flashkmeans::engine
