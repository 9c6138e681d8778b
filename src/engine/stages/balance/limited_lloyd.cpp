#include "engine/stages/balance/limited_lloyd.hpp"

#include <algorithm>

#include "base/trace.hpp"
#include "engine/stages/lloyd/refill.hpp"
#include "engine/stages/lloyd/tolerance.hpp"

namespace flashkmeans::engine {

LimitedLloyd::Arrays::Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& rows,
                             const SumLayout& layout)
    : sums(carver.device<int64_t>(layout.problem_words())),
      column_sums(carver.device<int64_t>(layout.cluster_words() + 1)) {
  const Options& options = *task.options;
  carver.allow({0, bytes_for<int64_t>(layout.cluster_words() + 1 + task.dims())});
  carver.allow(task.comm().staging_for(exec, 8 * layout.problem_words()) +
               task.comm().staging_for(exec, 8 * (layout.cluster_words() + 1)));
  if (options.on_checkpoint || options.resume != nullptr)
    carver.allow({0, 3 * bytes_for<double>(task.centroid_values())});
  if (options.empty == EmptyClusters::farthest) carver.allow(refill_workspace(exec, task, layout, rows));
}

LimitedLloyd::LimitedLloyd(const Executor& exec, const Task& task, Monitor& monitor, RowStore& store,
                           const DeviceModel& model, const Survey& survey, Auction& auction)
    : exec_(exec),
      task_(task),
      monitor_(monitor),
      store_(store),
      model_(model),
      survey_(survey),
      auction_(auction),
      tracked_rows_(task.comm().sum(store.layout().tracked_rows)),
      arrays_(take_workspace<Arrays>(exec.memory, exec, task, store.layout(), survey.sums)) {
  if (task.options->tol == 0) shift_threshold_ = 0;
}

void LimitedLloyd::start(const Checkpoint& checkpoint) {
  summary_ = {0, checkpoint.iteration, checkpoint.converged, checkpoint.history};
  prices_ = checkpoint.previous_centroids;
  prices_.resize(task_.clusters);
  exec_.copy_now(model_.centroids(), checkpoint.centroids.data(), std::ssize(checkpoint.centroids));
  monitor_.progress.iteration = checkpoint.iteration;
  monitor_.progress.last = checkpoint.history.empty() ? IterationStats{} : checkpoint.history.back();
  monitor_.seconds.iterations.clear();
}

void LimitedLloyd::run(const std::function<void()>& save) {
  Stopwatch since_iteration;
  for (const int first = summary_.iterations; !summary_.converged && summary_.iterations < task_.options->max_iter;) {
    iterate(summary_.iterations > first && tracked_rows_ > 0);
    monitor_.seconds.iterations.push_back(since_iteration.lap());
    monitor_.progress.iteration = summary_.iterations;
    monitor_.progress.last = summary_.history.back();
    if (monitor_.checkpoint_due()) save();
    monitor_.report();
  }
}

void LimitedLloyd::iterate(bool counts_changes) {
  const TraceRange range("iteration");
  Auction::Outcome outcome = auction_.approach(prices_);
  sum_clusters(counts_changes);
  std::vector<Refill> refills(1);
  RunState state = move_centroids(task_.options->empty == EmptyClusters::farthest);
  if (state == RunState::needs_refill) {
    refill(exec_, task_, store_, model_, survey_.sums, arrays_.sums, refills, false,
           [&](const StoredBlock& block) { auction_.label(block); });
    state = move_centroids(false);
  }

  // Nothing from here on may end the call, or a checkpoint would hold half an iteration.
  const IterationRecord record = exec_.download(model_.arrays().history + summary_.iterations % kHistoryDepth, 1)[0];
  const double scatter = survey_.weighted_scatter[0];
  // Far outliers can cancel all digits of the scatter. The inertia before the update is then the better figure.
  summary_.inertia = record.explained < scatter * (1 - 0x1p-32) ? scatter - record.explained : outcome.inertia;
  summary_.history.push_back(
      {summary_.inertia, record.shift,
       counts_changes ? static_cast<double>(record.changes) / static_cast<double>(tracked_rows_) : 1.0,
       refills[0].rows_taken});
  ++summary_.iterations;
  summary_.converged = state == RunState::converged || has_stalled();
  prices_ = std::move(outcome.prices);
}

void LimitedLloyd::sum_clusters(bool counts_changes) {
  const SumLayout& layout = survey_.sums;
  exec_.zero(arrays_.sums, layout.problem_words());
  exec_.zero(arrays_.column_sums, survey_.column_sums.problem_words());
  store_.sweep([&](const StoredBlock& block) {
    if (task_.cosine()) model_.prepare(block);
    auction_.label(block, counts_changes && block.tracked ? arrays_.sums + layout.changes_word() : nullptr);
    exec_.ops.sum_by_label(model_.whole(), block, layout, arrays_.sums);
    if (!shift_threshold_) exec_.ops.sum_columns(block.rows, survey_.column_sums, arrays_.column_sums);
  });
  if (!shift_threshold_) shift_threshold_ = shift_thresholds(exec_, task_, model_, survey_, arrays_.column_sums)[0];
  task_.comm().all_reduce(exec_, arrays_.sums, layout.problem_words());
}

RunState LimitedLloyd::move_centroids(bool halt_on_empty) {
  const Options& options = *task_.options;
  const RunStatus status{RunState::running, summary_.iterations, shift_threshold_.value_or(0), HUGE_VAL};
  exec_.copy_now(model_.arrays().status, &status, 1);
  exec_.ops.prepare_centroids(model_.running(), Visit::first);
  exec_.ops.finalize(
      model_.running(),
      {survey_.sums, static_cast<int32_t>(options.frozen), options.max_iter, halt_on_empty, model_.arrays().history},
      arrays_.sums);
  return exec_.download(model_.arrays().status, 1)[0].state;
}

void LimitedLloyd::describe(Checkpoint& checkpoint) const {
  checkpoint.iteration = summary_.iterations;
  checkpoint.converged = summary_.converged;
  checkpoint.history = summary_.history;
  checkpoint.centroids = exec_.download(model_.centroids(), task_.centroid_values());
  checkpoint.previous_centroids = prices_;
  checkpoint.previous_centroids.resize(summary_.iterations > 0 ? round_up(task_.clusters, task_.dims()) : 0);
}

// Rows on the edge of a full cluster change sides from one auction to the next, so the shift never dies down.
bool LimitedLloyd::has_stalled() const {
  constexpr int kPatience = 5;
  const auto own = std::span(summary_.history).subspan(monitor_.curve_points);
  return own.end() - std::ranges::min_element(own, {}, &IterationStats::inertia) > kPatience;
}

}  // namespace flashkmeans::engine
