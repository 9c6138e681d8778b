#include "engine/call/stage_entries.hpp"

#include <algorithm>
#include <utility>

#include "engine/errors.hpp"
#include "engine/stages/grouping.hpp"
#include "engine/stages/minibatch/empty_clusters.hpp"

namespace flashkmeans::engine::stage {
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

// Another rank may write checkpoints where this one does not.
bool needs_fingerprint(const Task& task) {
  return task.options->on_checkpoint || task.options->resume != nullptr || !task.comm().alone();
}

void survey_for_training(PipelineState& state) {
  const Task& task = state.task;
  Checkpoint& checkpoint = state.training.checkpoint;
  state.monitor.progress.run = std::min(checkpoint.run, task.runs() - 1);
  state.monitor.enter(Phase::checking);
  state.model.load_start();
  const int first_to_seed = checkpoint.run + (checkpoint.centroids.empty() ? 0 : 1);
  if (!task.minibatch && task.given < task.clusters && first_to_seed < task.runs())
    state.seeder.emplace(state.exec, task, state.store, first_to_seed);
  const auto visit = [&](const StoredBlock& block) {
    if (needs_fingerprint(task)) state.exec.ops.fingerprint(block.rows, &state.model.arrays().counters->fingerprint);
    if (state.seeder) state.seeder->visit(block);
  };
  state.survey = survey(state.exec, task, state.store, state.model, visit);
  if (first_to_seed > 0 && checkpoint.data_fingerprint != state.survey.fingerprint &&
      checkpoint.data_fingerprint != state.survey.old_fingerprint)
    throw CheckpointError("was made from other rows or weights");
  checkpoint.data_fingerprint = state.survey.fingerprint;
}

void survey_and_label_by(PipelineState& state, const LabelRequest& request) {
  state.monitor.enter(Phase::labelling);
  Labelling labelling(state.exec, state.task, state.store, state.model, request);
  const auto visit = [&](const StoredBlock& block) { labelling.visit(block); };
  // Trained centroids wait for the check: their target may be the start, which a failed call must leave alone.
  const Target<double>& target = state.task.targets.centroids;
  state.centroids_written = target.at_hand && !state.task.minibatch && state.task.given > 0;
  check_rows(state.exec, state.task, state.store, state.model, visit,
             {labelling.take_inertia_download(), copying(target.data, state.model.centroids(),
                                                         state.centroids_written ? state.task.centroid_values() : 0)});
  set_inertia(state, labelling.finish());
}

void survey_and_label(PipelineState& state) { survey_and_label_by(state, {}); }

void load_centroids(PipelineState& state) {
  state.monitor.progress.phase = Phase::labelling;
  state.task.given > 0 ? state.model.load_fixed_centroids() : load_best(state);
}

void assign(PipelineState& state) {
  load_centroids(state);
  survey_and_label(state);
}

void assign_by_price(PipelineState& state) {
  load_centroids(state);
  PricedSearch search(state.exec, state.task, state.store.layout(), state.model);
  state.exec.copy_now(search.prices(), state.task.prices.data(), state.task.clusters);
  search.renew();
  survey_and_label_by(state, {.labeller = [&](const StoredBlock& block) { search.label(block); }});
}

void survey_to_assign(PipelineState& state) {
  load_centroids(state);
  state.monitor.enter(Phase::checking);
  state.survey = survey(state.exec, state.task, state.store, state.model, [](const StoredBlock&) {});
}

/// Returns false if it met an invalid value. A checkpoint from the iterations afterwards is left to those.
bool train(PipelineState& state, bool fingerprints) {
  Checkpoint& checkpoint = state.training.checkpoint;
  if (checkpoint.iteration > 0) return true;
  state.monitor.progress.iteration = 0;
  state.monitor.enter(Phase::training);
  Trainer& trainer = state.trainer ? *state.trainer
                                   : state.trainer.emplace(state.exec, state.task, state.monitor, state.store,
                                                           state.model, fingerprints);
  state.describe_run = [&trainer](Checkpoint& saved) {
    if (trainer.has_begun()) trainer.describe(saved);
  };
  if (!trainer.run(checkpoint, [&] { state.save_checkpoint(); })) return false;
  checkpoint.centroids = checkpoint.previous_centroids = {};
  checkpoint.history = trainer.curve();
  checkpoint.iteration = kCurvePoints;
  state.latest = {{checkpoint.history.back().inertia, kCurvePoints, false, checkpoint.history}};
  state.relabelling = Visit::first;
  if (state.task.is_limited()) state.prices = trainer.prices();
  if (state.task.runs() == 1) state.training.summaries = state.latest;
  return true;
}

void train_surveyed(PipelineState& state) {
  if (state.training.checkpoint.run > 0) state.model.load_start();
  if (!train(state, false)) throw Error(ErrorCode::invalid_data, "the rows changed while they were being read");
}

void train_unsurveyed(PipelineState& state) {
  state.model.load_start();
  const bool is_valid = train(state, needs_fingerprint(state.task));
  if (is_valid && !(state.task.weighted && state.latest.at(0).inertia == 0)) return;
  // This names the first invalid row, or finds that no row has weight.
  state.describe_run = nullptr;
  check_rows(state.exec, state.task, state.store, state.model, [](const StoredBlock&) {});
  if (!is_valid) throw Error(ErrorCode::invalid_data, "the rows changed while they were being read");
}

void fill(PipelineState& state) {
  if (!state.training.checkpoint.centroids.empty()) return;
  state.monitor.enter(Phase::labelling);
  fill_empty_clusters(state.exec, state.task, state.store, state.model);
  state.relabelling.reset();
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

/// The model's centroids become what they would be if they were given as a start.
void adopt_trained(PipelineState& state) {
  if (double* centroids = state.model.centroids(); state.task.minibatch && state.task.spherical())
    state.exec.ops.widen(dense_block(centroids, DType::f64, state.task.dims(), state.task.clusters), true, centroids,
                         nullptr);
}

template <bool kRelabels>
void iterate(PipelineState& state) {
  Lloyd& lloyd = state.lloyd ? *state.lloyd
                             : state.lloyd.emplace(state.exec, state.task, state.monitor, state.store, state.model,
                                                   state.survey, kRelabels);
  adopt_trained(state);
  lloyd.start(state.training.checkpoint);
  state.describe_run = [&lloyd](Checkpoint& checkpoint) { lloyd.describe(checkpoint); };
  state.monitor.enter(Phase::iterating);
  lloyd.run([&] { state.save_checkpoint(); });
  state.latest.clear();
  for (int32_t problem = 0; problem < state.task.problems; ++problem) state.latest.push_back(lloyd.summary(problem));
  state.relabelling = lloyd.relabelling();
  if (state.task.runs() == 1) state.training.summaries = state.latest;
}

Auction& auction_of(PipelineState& state) {
  return state.auction ? *state.auction
                       : state.auction.emplace(state.exec, state.task, state.store, state.model, state.survey);
}

void iterate_within_limit(PipelineState& state) {
  LimitedLloyd& lloyd = state.limited_lloyd
                            ? *state.limited_lloyd
                            : state.limited_lloyd.emplace(state.exec, state.task, state.monitor, state.store,
                                                          state.model, state.survey, auction_of(state));
  adopt_trained(state);
  lloyd.start(state.training.checkpoint);
  state.describe_run = [&lloyd](Checkpoint& checkpoint) { lloyd.describe(checkpoint); };
  state.monitor.enter(Phase::iterating);
  lloyd.run([&] { state.save_checkpoint(); });
  state.latest = {lloyd.summary()};
  state.prices = lloyd.prices();
  if (state.task.runs() == 1) state.training.summaries = state.latest;
}

/// `inertia` is empty if there is only one run.
void keep_if_best(PipelineState& state, const std::vector<double>& inertia) {
  const Task& task = state.task;
  auto& [checkpoint, summaries] = state.training;
  const int64_t values = int64_t{task.clusters} * task.dims();
  std::vector<double> best = std::move(checkpoint.best_centroids);
  best.resize(task.centroid_values());
  for (int32_t problem = 0; problem < task.problems; ++problem) {
    if (checkpoint.run > 0 && inertia[problem] >= summaries[problem].inertia) continue;
    summaries[problem] = state.latest[problem];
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

void keep_best(PipelineState& state) {
  keep_if_best(state, state.task.runs() > 1
                          ? label(state, {.tracked = state.relabelling, .counts = false, .per_row = false})
                          : std::vector<double>());
}

// A checkpoint does not hold the best run's prices, so the last auction opens with none.
void keep_best_within_limit(PipelineState& state) {
  state.monitor.enter(Phase::labelling);
  const std::vector<double> prices = std::exchange(state.prices, {});
  keep_if_best(state,
               state.task.runs() > 1 ? std::vector{auction_of(state).solve(prices).inertia} : std::vector<double>());
}

void label_within_limit(PipelineState& state) {
  state.monitor.enter(Phase::labelling);
  Auction& auction = auction_of(state);
  const std::vector<double> prices = auction.solve(state.prices).prices;
  if (const Target<double>& target = state.task.targets.prices)
    state.exec.copy_now(target.data, prices.data(), std::ssize(prices));
  set_inertia(state, label(state, {.labeller = [&](const StoredBlock& block) { auction.label(block); }}));
}

void relabel(PipelineState& state) { set_inertia(state, label(state, {.tracked = state.relabelling})); }

void keep_labels(PipelineState& state) {
  state.monitor.enter(Phase::labelling);
  set_inertia(state, state.lloyd.value().keep_last_labels());
}

void label_best(PipelineState& state) {
  load_best(state);
  set_inertia(state, label(state, {}));
}

void write_centroids(PipelineState& state) {
  if (!state.centroids_written) state.model.write_centroids();
}

Bytes labelling_workspace(const Sizing& size) { return Labelling::workspace(size.exec, size.task, size.rows); }

template <bool kRelabels>
Bytes lloyd_workspace(const Sizing& size) {
  return Lloyd::workspace(size.exec, size.task, size.rows, size.sums, kRelabels);
}

// Any stage after a survey may make a labelling pass, so the survey answers for that memory.
Bytes survey_workspace(const Sizing& size) { return engine::survey_workspace(size.task) + labelling_workspace(size); }

Bytes auction_workspace(const Sizing& size) {
  return survey_workspace(size) + Auction::workspace(size.exec, size.task, size.rows);
}

Bytes best_run_workspace(const Sizing& size) { return {0, bytes_for<double>(size.task.centroid_values())}; }

Bytes training_workspace(const Sizing& size) { return Trainer::workspace(size.exec, size.task, size.rows); }

}  // namespace

const Stage kSurvey{"survey", survey_for_training, survey_workspace};
const Stage kSurveyAndLabel{"survey and label", assign, survey_workspace};
const Stage kTrainUnsurveyed{"train", train_unsurveyed,
                             [](const Sizing& size) { return training_workspace(size) + survey_workspace(size); },
                             true};
const Stage kSurveyAndLabelByPrice{"survey and label", assign_by_price, [](const Sizing& size) {
                                     return survey_workspace(size) +
                                            PricedSearch::workspace(size.exec, size.task, size.rows);
                                   }};
const Stage kSurveyToTrainWithinLimit{"survey", survey_for_training, auction_workspace};
const Stage kSurveyToAssignWithinLimit{"survey", survey_to_assign, auction_workspace};
const Stage kLimitedLloyd{"iterate", iterate_within_limit, [](const Sizing& size) {
                            return LimitedLloyd::workspace(size.exec, size.task, size.rows, size.sums);
                          }};
const Stage kKeepBestWithinLimit{"keep the best run", keep_best_within_limit, best_run_workspace};
const Stage kLabelWithinLimit{"label", label_within_limit};
const Stage kSeed{"seed", seed, [](const Sizing& size) { return Seeder::workspace(size.exec, size.task, size.rows); }};
const Stage kTrain{"train", train_surveyed, training_workspace, true};
const Stage kFillEmptyClusters{"fill empty clusters", fill,
                               [](const Sizing& size) { return filling_workspace(size.exec, size.task, size.rows); }};
const Stage kLloyd{"iterate", iterate<true>, lloyd_workspace<true>};
const Stage kLloydToKeepLabels{"iterate", iterate<false>, lloyd_workspace<false>};
const Stage kKeepBest{"keep the best run", keep_best, best_run_workspace};
const Stage kRelabel{"label", relabel};
const Stage kKeepLabels{"label", keep_labels};
const Stage kLabelBest{"label", label_best};
const Stage kLoadBest{"load the best run", load_best};
const Stage kLabelUnsurveyed{"survey and label", survey_and_label};
const Stage kWriteCentroids{"write centroids", write_centroids};
const Stage kGroup{"group", [](PipelineState& state) { group_on_device(state.exec, state.task, state.store); },
                   [](const Sizing& size) { return grouping_workspace(size.exec, size.task); }};

}  // namespace flashkmeans::engine::stage
