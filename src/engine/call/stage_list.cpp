#include "engine/call/stage_list.hpp"

#include <algorithm>

#include "engine/call/partition.hpp"
#include "engine/errors.hpp"
#include "engine/stages/grouping.hpp"

namespace flashkmeans::engine {
namespace {

void set_inertia(PipelineState& state, const std::vector<double>& inertia) {
  for (size_t problem = 0; problem < inertia.size(); ++problem)
    state.training.summaries[problem].inertia = inertia[problem];
}

std::vector<double> label(PipelineState& state, const LabelRequest& request) {
  state.monitor.enter(Phase::labelling);
  return Labelling(state.exec, state.task, state.store, state.model, request).run(state.store);
}

void load_best(PipelineState& state) {
  std::vector<double>& best = state.training.checkpoint.best_centroids;
  best.resize(state.task.centroid_values());
  state.exec.copy_now(state.model.centroids(), best.data(), std::ssize(best));
}

void survey_for_training(PipelineState& state) {
  const Task& task = state.task;
  Checkpoint& checkpoint = state.training.checkpoint;
  state.monitor.progress.run = std::min(checkpoint.run, task.runs() - 1);
  state.monitor.enter(Phase::checking);
  state.model.load_start();
  const int first_to_seed = checkpoint.run + (checkpoint.centroids.empty() ? 0 : 1);
  if (task.given < task.clusters && first_to_seed < task.runs())
    state.seeder.emplace(state.exec, task, state.store, first_to_seed);
  // Another rank may write checkpoints where this one does not.
  const bool fingerprints = task.options->on_checkpoint || task.options->resume != nullptr || !task.comm().alone();
  const auto visit = [&](const StoredBlock& block) {
    if (fingerprints) state.exec.ops.fingerprint(block.rows, &state.model.arrays().counters->fingerprint);
    if (state.seeder) state.seeder->visit(block);
  };
  state.survey = survey(state.exec, task, state.store, state.model, visit, {});
  if (first_to_seed > 0 && checkpoint.data_fingerprint != state.survey.fingerprint &&
      checkpoint.data_fingerprint != state.survey.old_fingerprint)
    throw CheckpointError("was made from other rows or weights");
  checkpoint.data_fingerprint = state.survey.fingerprint;
}

void survey_and_label(PipelineState& state) {
  state.monitor.enter(Phase::labelling);
  state.task.given > 0 ? state.model.load_start() : load_best(state);
  Labelling labelling(state.exec, state.task, state.store, state.model, {});
  const auto visit = [&](const StoredBlock& block) { labelling.visit(block); };
  state.survey = survey(state.exec, state.task, state.store, state.model, visit, {.last = true});
  set_inertia(state, labelling.finish());
}

void seed(PipelineState& state) {
  const Checkpoint& checkpoint = state.training.checkpoint;
  if (!checkpoint.centroids.empty()) return;
  state.monitor.progress.iteration = 0;
  state.monitor.enter(Phase::seeding);
  if (checkpoint.run > 0) state.model.load_start();
  state.seeder.value().seed(checkpoint.run, state.model.centroids());
  if (checkpoint.run + 1 == state.task.runs()) state.seeder.reset();
  state.exec.device.synchronize(Lane::compute);  // So that the time goes to the right phase.
}

template <bool kRelabels>
void iterate(PipelineState& state) {
  Lloyd& lloyd = state.lloyd ? *state.lloyd
                             : state.lloyd.emplace(state.exec, state.task, state.monitor, state.store, state.model,
                                                   state.survey, kRelabels);
  lloyd.start(state.training.checkpoint);
  state.describe_run = [&lloyd](Checkpoint& checkpoint) { lloyd.describe(checkpoint); };
  state.monitor.enter(Phase::iterating);
  lloyd.run([&] { state.save_checkpoint(); });
  for (int32_t problem = 0; state.task.runs() == 1 && problem < state.task.problems; ++problem)
    state.training.summaries[problem] = lloyd.summary(problem);
}

void keep_best(PipelineState& state) {
  const Task& task = state.task;
  const Lloyd& lloyd = state.lloyd.value();
  auto& [checkpoint, summaries] = state.training;
  const std::vector<double> inertia =
      task.runs() > 1 ? label(state, {.tracked = lloyd.relabelling(), .counts = false, .per_row = false})
                      : std::vector<double>();
  const int64_t values = int64_t{task.clusters} * task.dims();
  std::vector<double> best = std::move(checkpoint.best_centroids);
  best.resize(task.centroid_values());
  for (int32_t problem = 0; problem < task.problems; ++problem) {
    if (checkpoint.run > 0 && inertia[problem] >= summaries[problem].inertia) continue;
    summaries[problem] = lloyd.summary(problem);
    if (!inertia.empty()) summaries[problem].inertia = inertia[problem];
    state.exec.copy(best.data() + problem * values, state.model.centroids() + problem * values, values);
  }
  state.exec.device.synchronize(Lane::compute);
  state.describe_run = nullptr;
  Checkpoint next;
  next.data_fingerprint = checkpoint.data_fingerprint;
  next.run = checkpoint.run + 1;
  next.best_centroids = std::move(best);
  next.best_history = summaries[0].history;
  next.best_inertia = summaries[0].inertia;
  next.best_converged = summaries[0].converged;
  checkpoint = std::move(next);
}

void write_centroids(PipelineState& state) {
  if (const Target<double>& target = state.task.targets.centroids)
    state.exec.copy(target.data, state.model.centroids(), state.task.centroid_values());
}

Bytes labelling_workspace(const Sizing& size) { return Labelling::workspace(size.exec, size.task, size.rows); }

template <bool kRelabels>
Bytes lloyd_workspace(const Sizing& size) {
  return Lloyd::workspace(size.exec, size.task, size.rows, size.sums, kRelabels);
}

// Any stage after a survey may make a labelling pass, so the survey answers for that memory.
Bytes survey_workspace(const Sizing& size) { return survey_workspace(size.task) + labelling_workspace(size); }

constexpr Stage kSurvey{"survey", survey_for_training, survey_workspace};
constexpr Stage kSurveyAndLabel{"survey and label", survey_and_label, survey_workspace};
constexpr Stage kSeed{"seed", seed,
                      [](const Sizing& size) { return Seeder::workspace(size.exec, size.task, size.rows); }};
constexpr Stage kLloyd{"iterate", iterate<true>, lloyd_workspace<true>};
constexpr Stage kLloydToKeepLabels{"iterate", iterate<false>, lloyd_workspace<false>};
constexpr Stage kKeepBest{"keep the best run", keep_best,
                          [](const Sizing& size) { return Bytes{0, bytes_for<double>(size.task.centroid_values())}; }};
constexpr Stage kRelabel{"label", [](PipelineState& state) {
                           set_inertia(state, label(state, {.tracked = state.lloyd.value().relabelling()}));
                         }};
constexpr Stage kKeepLabels{"label", [](PipelineState& state) {
                              state.monitor.enter(Phase::labelling);
                              set_inertia(state, state.lloyd.value().keep_last_labels());
                            }};
constexpr Stage kLabelBest{"label", [](PipelineState& state) {
                             load_best(state);
                             set_inertia(state, label(state, {}));
                           }};
constexpr Stage kWriteCentroids{"write centroids", write_centroids};
constexpr Stage kGroup{"group", [](PipelineState& state) { group_on_device(state.exec, state.task, state.store); },
                       [](const Sizing& size) { return grouping_workspace(size.exec, size.task); }};

Pipeline training_pipeline(const Task& task, const Bytes& held, const Stage& lloyd) {
  Pipeline pipeline{task, held, kSurvey};
  if (task.given < task.clusters) pipeline.each_run.push_back(kSeed);
  pipeline.each_run.push_back(lloyd);
  return pipeline;
}

Pipeline fit_pipeline(const Task& task, const Bytes& held) {
  const Options& options = *task.options;
  const bool chooses = task.runs() > 1 || (options.resume != nullptr && options.resume->run > 0);
  const bool keeps_labels = !options.relabel && !chooses && options.max_iter > 0;
  Pipeline pipeline = training_pipeline(task, held, keeps_labels ? kLloydToKeepLabels : kLloyd);
  if (chooses) pipeline.each_run.push_back(kKeepBest);
  pipeline.last =
      keeps_labels ? std::vector{kKeepLabels} : std::vector{chooses ? kLabelBest : kRelabel, kWriteCentroids};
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
    const Bytes collected = rows_->workspace() + weights_.emplace(task, task.weights, *task.options).workspace();
    bind_sample(sample);
    pipelines.push_back(training_pipeline(sample, held + collected, kLloyd));
    pipelines.back().each_run.push_back(kKeepBest);

    Task all = task;
    all.given = 0;
    pipelines.push_back({all, held + Bytes{0, 8 * task.centroid_values()}, kSurveyAndLabel, {}, {kWriteCentroids}});
  } else {
    pipelines.push_back(call.trains ? fit_pipeline(task, held)
                                    : Pipeline{task, held, kSurveyAndLabel, {}, {kWriteCentroids}});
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
