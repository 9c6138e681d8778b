#include "engine/stages/lloyd/lloyd.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/trace.hpp"
#include "engine/errors.hpp"
#include "engine/stages/lloyd/refill.hpp"
#include "engine/stages/lloyd/tolerance.hpp"

namespace flashkmeans::engine {
namespace {

int iterations_per_poll(double seconds) {
  constexpr int kMost = 12;
  static_assert(kPolls * kMost < kHistoryDepth);
  return static_cast<int>(std::clamp(2e-3 / seconds, 1.0, double{kMost}));
}

}  // namespace

Lloyd::Arrays::Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& rows, const SumLayout& sums,
                      bool relabels) {
  const Options& options = *task.options;
  const int64_t words = task.problems * sums.problem_words();
  const int64_t column_words = task.problems * (sums.cluster_words() + 1);
  const bool checkpoints = options.on_checkpoint || options.resume != nullptr;
  persistent = carver.device<int64_t>(words);
  totals = carver.device<int64_t>(words);
  column_sums = carver.device<int64_t>(column_words);
  counts = carver.device<int64_t>(relabels ? 0 : task.all_clusters());
  before_last = carver.device<double>(!relabels || rows.kept_rows < task.rows.rows() ? task.centroid_values() : 0);
  before_refill = carver.device<double>(checkpoints ? task.centroid_values() : 0);
  status_out = carver.pinned<RunStatus>(task.problems);
  polls = carver.pinned(kPolls * poll_record_bytes(task.problems));
  carver.allow(
      {0, bytes_for<int64_t>(column_words + int64_t{task.problems} * task.dims()) + bytes_for<Track>(task.problems)});
  carver.allow(task.comm().staging_for(exec, 8 * words));
  if (options.tol > 0) carver.allow(task.comm().staging_for(exec, 8 * column_words));
  if (checkpoints) carver.allow({0, 3 * bytes_for<double>(task.centroid_values())});
  if (options.empty == EmptyClusters::farthest) carver.allow(refill_workspace(exec, task, sums, rows));
}

Lloyd::Lloyd(const Executor& exec, const Task& task, Monitor& monitor, RowStore& store, const DeviceModel& model,
             const Survey& survey, bool relabels)
    : exec_(exec),
      task_(task),
      monitor_(monitor),
      store_(store),
      model_(model),
      survey_(survey),
      layout_(survey.sums),
      relabels_(relabels),
      words_(task.problems * layout_.problem_words()),
      incremental_(task.tuning.changed_rows_only),
      tracked_rows_(task.comm().sum(incremental_ ? store.layout().tracked_rows : 0)),
      uses_totals_(!task.comm().alone() || tracked_rows_ < store.rows()),
      keeps_before_last_(!store.all_tracked() || (!relabels && monitor.takes_checkpoints())),
      needs_thresholds_(task.options->tol > 0),
      arrays_(take_workspace<Arrays>(exec.memory, exec, task, store.layout(), layout_, relabels)),
      tracks_(task.problems) {}

bool Lloyd::any_in(RunState state) const {
  return std::any_of(tracks_.begin(), tracks_.end(), [&](const Track& track) { return track.state == state; });
}

int Lloyd::iterations_left() const {
  int left = 0;
  for (const Track& track : tracks_) {
    if (track.state == RunState::running) left = std::max(left, task_.options->max_iter - track.summary.iterations);
  }
  return left - std::accumulate(polls_.begin(), polls_.end(), 0);
}

bool Lloyd::is_halted() const {
  return any_in(RunState::needs_refill) || std::ranges::any_of(tracks_, &Track::imprecise);
}

// The inertia is the scatter less what the centroids explain. Far outliers can cancel all of its digits.
double Lloyd::most_explained(int32_t problem) const { return survey_.weighted_scatter[problem] * (1 - 0x1p-32); }

void Lloyd::start(const Checkpoint& checkpoint) {
  const bool status_is_blank =
      task_.problems == 1 && checkpoint.run == 0 && checkpoint.iteration == 0 && task_.options->max_iter > 0;
  passes_ = 0;
  first_iteration_ = checkpoint.iteration;
  polls_.clear();
  monitor_.progress.iteration = checkpoint.iteration;
  monitor_.progress.last = checkpoint.history.empty() ? IterationStats{} : checkpoint.history.back();
  monitor_.seconds.iterations.clear();
  const bool exhausted = checkpoint.iteration >= task_.options->max_iter;
  const RunState state = checkpoint.converged ? RunState::converged
                         : exhausted          ? RunState::exhausted
                                              : RunState::running;
  for (Track& track : tracks_)
    track = {{0, checkpoint.iteration, checkpoint.converged, checkpoint.history}, state, track.threshold};
  if (!checkpoint.centroids.empty()) resume(checkpoint);
  if (!status_is_blank) upload_status();
  if (tracked_rows_ > 0) exec_.device.transfer({clearing(arrays_.persistent, words_)});
}

void Lloyd::resume(const Checkpoint& checkpoint) {
  exec_.copy_now(model_.centroids(), checkpoint.centroids.data(), task_.centroid_values());
  const std::vector<double>& previous = checkpoint.previous_centroids;
  Track& track = tracks_[0];
  if (track.state != RunState::running) {
    if (relabels_ || checkpoint.iteration == 0) return;
    if (previous.empty()) throw CheckpointError("is of a finished run with relabel on; resume with it on");
    exec_.copy_now(arrays_.before_last, previous.data(), std::ssize(previous));
  } else if (!previous.empty()) {
    exec_.copy_now(arrays_.before_refill, previous.data(), std::ssize(previous));
    track.label_hash = hash_assignment(exec_, task_, store_, model_, arrays_.before_refill);
    track.halted_at = checkpoint.iteration;
  }
}

// The host waits for the compute lane between any two calls, so the last upload has left the buffer.
void Lloyd::upload_status() {
  for (int32_t problem = 0; problem < task_.problems; ++problem) {
    const Track& track = tracks_[problem];
    arrays_.status_out[problem] = {track.state, track.summary.iterations, track.threshold, most_explained(problem)};
  }
  exec_.copy(model_.arrays().status, arrays_.status_out, task_.problems);
}

void Lloyd::run(const std::function<void()>& save) {
  // A paced host would read each poll an iteration late, and so misreport progress and times.
  const bool runs_ahead =
      exec_.device.queues_work() && !uses_totals_ && !store_.is_paced() && store_.all_kept() && !keeps_before_last_;
  // Without a last pass, these copies would be all that the device has left to do, after waiting for the host.
  const bool hands_over_early =
      runs_ahead && !relabels_ && task_.targets.centroids.at_hand && task_.targets.counts.at_hand;
  const int per_poll = iterations_per_poll(store_.expected_seconds());
  since_iteration_.lap();
  while (any_in(RunState::running)) {
    const bool ahead = runs_ahead && !monitor_.checkpoint_due();
    if (polls_.empty()) enqueue(ahead ? per_poll : 1);
    if (ahead && polls_.size() < kPolls) enqueue(per_poll);
    if (ahead && hands_over_early && !handed_over_ && iterations_left() <= 0) hand_over(true);
    read_poll();
    if (is_halted()) {
      handed_over_ = false;
      while (!polls_.empty()) read_poll();
      if (any_in(RunState::needs_refill)) refill_halted();
      if (is_halted()) measure_imprecise();
    }
    if (polls_.empty() && monitor_.checkpoint_due()) save();
    monitor_.report();
  }
}

void Lloyd::enqueue(int iterations) {
  iterations = std::min(iterations, iterations_left());
  for (int i = 0; i < iterations; ++i, ++passes_) enqueue_iteration();
  if (iterations > 0) post_poll(iterations);
}

void Lloyd::enqueue_iteration() {
  const TraceRange range("iteration");
  Ops& ops = exec_.ops;
  const Visit visit = passes_ > 0 && incremental_ ? Visit::again : Visit::first;
  ops.prepare_centroids(model_.running(), visit);
  if (uses_totals_) exec_.zero(arrays_.totals, words_);
  if (needs_thresholds_) exec_.zero(arrays_.column_sums, task_.problems * survey_.column_sums.problem_words());
  store_.sweep([&](const StoredBlock& block) {
    const bool persists = block.tracked && incremental_;
    model_.prepare(block);
    ops.assign(model_.running(), block, persists ? visit : Visit::first, layout_,
               persists ? arrays_.persistent : arrays_.totals);
    if (!needs_thresholds_) return;
    RowBlock unweighted = block.rows;
    unweighted.weights = nullptr;
    ops.sum_columns(unweighted, survey_.column_sums, arrays_.column_sums);
  });
  if (needs_thresholds_) set_thresholds();
  if (uses_totals_ && tracked_rows_ > 0) ops.add(arrays_.totals, arrays_.persistent, words_);
  if (uses_totals_) task_.comm().all_reduce(exec_, arrays_.totals, words_);
  if (keeps_before_last_) exec_.copy(arrays_.before_last, model_.centroids(), task_.centroid_values());
  finalize(sums(), task_.options->empty == EmptyClusters::farthest);
}

void Lloyd::finalize(const int64_t* sums, bool halt_on_empty) {
  const Options& options = *task_.options;
  exec_.ops.finalize(model_.running(),
                     {layout_, static_cast<int32_t>(options.frozen), options.max_iter, halt_on_empty,
                      model_.arrays().history, task_.problems == 1 ? most_explained(0) : 0},
                     sums);
}

void Lloyd::set_thresholds() {
  const std::vector<double> thresholds = shift_thresholds(exec_, task_, model_, survey_, arrays_.column_sums);
  for (int32_t problem = 0; problem < task_.problems; ++problem) tracks_[problem].threshold = thresholds[problem];
  needs_thresholds_ = false;
  upload_status();
}

void Lloyd::post_poll(int iterations) {
  const auto slot = static_cast<int>(polls_posted_ % kPolls);
  const int64_t bytes = poll_record_bytes(task_.problems);
  exec_.device.transfer({{arrays_.polls + slot * bytes, model_.arrays().status, bytes}});
  exec_.device.record(event::polled + slot, Lane::compute);
  ++polls_posted_;
  polls_.push_back(iterations);
}

void Lloyd::read_poll() {
  const auto slot = static_cast<int>((polls_posted_ - std::ssize(polls_)) % kPolls);
  exec_.device.synchronize(event::polled + slot);
  polls_.pop_front();
  const std::byte* poll = arrays_.polls + slot * poll_record_bytes(task_.problems);
  const auto* status = reinterpret_cast<const RunStatus*>(poll);
  const auto* history = reinterpret_cast<const IterationRecord*>(poll + bytes_for<RunStatus>(task_.problems));
  Progress& progress = monitor_.progress;
  const int before = progress.iteration;
  for (int32_t problem = 0; problem < task_.problems; ++problem) {
    Track& track = tracks_[problem];
    Summary& summary = track.summary;
    const auto counted =
        static_cast<double>(task_.problems > 1 && incremental_ ? task_.rows_of(problem) : tracked_rows_);
    while (summary.iterations < status[problem].iterations) {
      const IterationRecord& record = history[int64_t{problem} * kHistoryDepth + summary.iterations % kHistoryDepth];
      const bool comparable = summary.iterations > first_iteration_ && counted > 0;
      ++summary.iterations;
      summary.inertia = std::max(0.0, survey_.weighted_scatter[problem] - record.explained);
      summary.history.push_back({summary.inertia, record.shift,
                                 comparable ? static_cast<double>(record.changes - track.changes) / counted : 1.0,
                                 track.halted_at == summary.iterations ? track.refilled : 0});
      track.changes = record.changes;
      track.imprecise = record.explained > most_explained(problem);
    }
    track.state = status[problem].state;
    summary.converged = track.state == RunState::converged;
    if (summary.iterations > progress.iteration) {
      progress.iteration = summary.iterations;
      progress.last = summary.history.back();
    }
  }
  if (const int finished = progress.iteration - before; finished > 0) {
    std::vector<double>& times = monitor_.seconds.iterations;
    times.insert(times.end(), finished, since_iteration_.lap() / finished);
  }
}

void Lloyd::catch_up() {
  while (!polls_.empty()) read_poll();
  post_poll(0);
  read_poll();
}

// Without empty clusters, unchanged labels give a shift of 0, so only here do labels have to be compared.
void Lloyd::refill_halted() {
  std::vector<Refill> refills;
  for (int32_t problem = 0; problem < task_.problems; ++problem) {
    if (tracks_[problem].state == RunState::needs_refill) refills.push_back({problem});
  }
  if (!uses_totals_) exec_.copy(arrays_.totals, arrays_.persistent, words_);
  const bool counts_all_changes =
      task_.problems > 1 ? incremental_
                         : tracked_rows_ == task_.longest && tracks_[0].summary.iterations > first_iteration_;
  refill(exec_, task_, store_, model_, layout_, arrays_.totals, refills, !counts_all_changes);
  if (monitor_.takes_checkpoints()) exec_.copy(arrays_.before_refill, model_.centroids(), task_.centroid_values());

  // The two groups swap states, so that `finalize` passes over the problems that are still running.
  const auto swap_groups = [&] {
    for (Track& track : tracks_) {
      if (track.state == RunState::running || track.state == RunState::needs_refill)
        track.state = track.state == RunState::running ? RunState::needs_refill : RunState::running;
    }
  };
  std::vector<bool> may_repeat;
  for (const Refill& done : refills) {
    Track& track = tracks_[done.problem];
    may_repeat.push_back(track.halted_at == track.summary.iterations &&
                         (counts_all_changes || track.label_hash == done.label_hash));
    track.halted_at = track.summary.iterations + 1;
    track.refilled = done.rows_taken;
    track.label_hash = done.label_hash;
  }
  swap_groups();
  upload_status();
  finalize(arrays_.totals, false);
  catch_up();
  for (size_t i = 0; i < refills.size(); ++i) {
    Track& track = tracks_[refills[i].problem];
    if (!may_repeat[i] || (counts_all_changes && track.summary.history.back().changed > 0)) continue;
    track.state = RunState::converged;
    track.summary.converged = true;
  }
  for (Track& track : tracks_) {
    if (track.state == RunState::needs_refill) track.state = RunState::running;
  }
  upload_status();
}

void Lloyd::measure_imprecise() {
  const LabelRequest last_labels{
      .tracked = std::nullopt, .basis = arrays_.before_last, .counts = false, .per_row = false};
  const std::vector<double> measured = Labelling(exec_, task_, store_, model_, last_labels).run(store_);
  if (!store_.all_tracked()) exec_.ops.prepare_centroids(model_.whole(), Visit::first);
  for (int32_t problem = 0; problem < task_.problems; ++problem) {
    Track& track = tracks_[problem];
    if (!std::exchange(track.imprecise, false)) continue;
    track.summary.inertia = track.summary.history.back().inertia = measured[problem];
    if (track.summary.iterations == monitor_.progress.iteration) monitor_.progress.last = track.summary.history.back();
    if (track.state == RunState::needs_measuring) track.state = RunState::running;
  }
  upload_status();
}

std::optional<Visit> Lloyd::relabelling() const {
  if (passes_ == 0) return Visit::first;
  // Among very small values, a shift can underflow to 0 although a centroid moved.
  const bool settled = survey_.lowest_bit > -400 && std::ranges::all_of(tracks_, [](const Track& track) {
                         return track.summary.history.back().shift == 0;
                       });
  return settled ? std::nullopt : std::optional(Visit::again);
}

void Lloyd::hand_over(bool with_counts) {
  const Targets& targets = task_.targets;
  if (with_counts && targets.counts) {
    copy_cluster_words(exec_.ops, layout_, sums(), task_.problems, layout_.count_word(), 1,
                       targets.counts.at_hand ? targets.counts.data : arrays_.counts);
    if (!targets.counts.at_hand) exec_.copy(targets.counts.data, arrays_.counts, task_.all_clusters());
  }
  model_.write_centroids();
  handed_over_ = true;
}

std::vector<double> Lloyd::keep_last_labels() {
  // Whether the last iteration's own figure is as good as a measured inertia.
  const auto is_known = [&](int32_t problem) {
    const IterationStats& last = summary(problem).history.back();
    return last.refilled == 0 && !task_.targets.want_distances() &&
           last.inertia > survey_.weighted_scatter[problem] * 0x1p-20 && std::isfinite(last.inertia);
  };
  LabelRequest request{.basis = arrays_.before_last, .inertia = false};
  if (passes_ > 0) request.tracked.reset();
  for (int32_t problem = 0; problem < task_.problems; ++problem) request.inertia |= !is_known(problem);
  request.counts = request.inertia || passes_ == 0 || !keeps_last_sums();
  if (!handed_over_) hand_over(!request.counts);
  std::vector<double> inertia = Labelling(exec_, task_, store_, model_, request).run(store_);
  inertia.resize(task_.problems);
  for (int32_t problem = 0; problem < task_.problems; ++problem) {
    if (is_known(problem)) inertia[problem] = summary(problem).history.back().inertia;
  }
  return inertia;
}

void Lloyd::describe(Checkpoint& checkpoint) {
  catch_up();
  const Track& track = tracks_[0];
  checkpoint.iteration = track.summary.iterations;
  checkpoint.converged = track.summary.converged;
  checkpoint.history = track.summary.history;
  checkpoint.centroids = exec_.download(model_.centroids(), task_.centroid_values());
  const bool finished = track.state == RunState::converged || track.state == RunState::exhausted;
  const bool halted = track.halted_at == track.summary.iterations;
  const double* previous = finished ? (relabels_ || track.summary.iterations == 0 ? nullptr : arrays_.before_last)
                           : halted ? arrays_.before_refill
                                    : nullptr;
  checkpoint.previous_centroids = exec_.download(previous, previous != nullptr ? task_.centroid_values() : 0);
}

}  // namespace flashkmeans::engine
