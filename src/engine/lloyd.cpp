#include "engine/lloyd.hpp"

#include <algorithm>
#include <numeric>

#include "base/distance.hpp"
#include "base/trace.hpp"
#include "engine/refill.hpp"

namespace flashkmeans::engine {
namespace {

int iterations_per_poll(double seconds) {
  constexpr int kMost = 12;
  static_assert(kPolls * kMost < kHistoryDepth);
  return static_cast<int>(std::clamp(2e-3 / seconds, 1.0, double{kMost}));
}

bool worth_replaying(double seconds, int done, int left) { return seconds < 200e-6 && done >= 12 && left >= 24; }

}  // namespace

Lloyd::Lloyd(const Context& context, const Job& job, RowStore& store, const DeviceModel& model,
             const Findings& findings)
    : context_(context),
      job_(job),
      store_(store),
      model_(model),
      findings_(findings),
      layout_(findings.sums),
      words_(job.problems * layout_.problem_words()),
      incremental_(model.running().shape.tuning.changed_rows_only),
      tracked_rows_(context.team.sum(incremental_ ? store.layout().tracked_rows : 0)),
      uses_totals_(!context.team.alone() || tracked_rows_ < store.rows()),
      needs_thresholds_(job.options->tol > 0),
      expected_seconds_(job.expected_seconds()),
      persistent_(context.memory.take<int64_t>(tracked_rows_ > 0 ? words_ : 0)),
      totals_(context.memory.take<int64_t>(uses_totals_ ? words_ : 0)),
      tracks_(job.problems) {
  one_iteration_ = [this] {
    context_.ops.prepare_centroids(model_.running(), Visit::again);
    for (const StoredBlock& block : store_.blocks()) assign_block(block, Visit::again);
    finalize(persistent_.get(), job_.options->empty == EmptyClusters::farthest);
  };
}

Bytes Lloyd::reserve(const Context& context, const Job& job, const SumLayout& layout, int64_t return_rows) {
  const Options& options = *job.options;
  const int64_t sums = bytes_for<int64_t>(job.problems * layout.problem_words());
  const int64_t centroids = bytes_for<double>(job.centroid_values());
  const int64_t columns = bytes_for<int64_t>(job.problems * (layout.cluster_words() + 1 + job.dims()));
  const int64_t records = kPolls * Records(nullptr, job.problems).poll_bytes + bytes_for<RunStatus>(job.problems);
  Bytes bytes{2 * sums + columns, columns + records + bytes_for<Track>(job.problems)};
  if (!job.relabels()) bytes.device += centroids;
  if (options.on_checkpoint || options.resume != nullptr) bytes += {centroids, 3 * centroids};
  if (options.empty == EmptyClusters::farthest) bytes += reserve_for_refill(context, job, layout, return_rows);
  return bytes += context.staging_for(sums);
}

bool Lloyd::keeps_before_last() const {
  return !job_.relabels() && (!store_.all_tracked() || context_.monitor.takes_checkpoints());
}

bool Lloyd::any_in(RunState state) const {
  return std::any_of(tracks_.begin(), tracks_.end(), [&](const Track& track) { return track.state == state; });
}

int Lloyd::iterations_left() const {
  int left = 0;
  for (const Track& track : tracks_) {
    if (track.state == RunState::running) left = std::max(left, job_.options->max_iter - track.summary.iterations);
  }
  return left - std::accumulate(polls_.begin(), polls_.end(), 0);
}

const int64_t* Lloyd::last_sums() const {
  if (passes_ == 0 || !keeps_last_sums()) return nullptr;
  return uses_totals_ ? totals_.get() : persistent_.get();
}

void Lloyd::start(const Checkpoint& checkpoint) {
  const bool records_are_blank = !started_ && checkpoint.centroids.empty();
  started_ = true;
  passes_ = 0;
  first_iteration_ = checkpoint.iteration;
  polls_.clear();
  context_.monitor.progress.iteration = checkpoint.iteration;
  context_.monitor.progress.last = checkpoint.history.empty() ? IterationStats{} : checkpoint.history.back();
  context_.monitor.seconds.iterations.clear();
  const bool exhausted = checkpoint.iteration >= job_.options->max_iter;
  const RunState state = checkpoint.converged ? RunState::converged
                         : exhausted          ? RunState::exhausted
                                              : RunState::running;
  for (Track& track : tracks_)
    track = {{0, checkpoint.iteration, checkpoint.converged, checkpoint.history}, state, track.threshold};
  if (!checkpoint.centroids.empty()) resume(checkpoint);
  if (!records_are_blank) upload_status();
  if (persistent_) context_.device.zero(persistent_.get(), words_ * sizeof(int64_t), Lane::compute);
}

void Lloyd::resume(const Checkpoint& checkpoint) {
  context_.copy_now(model_.centroids(), checkpoint.centroids.data(), job_.centroid_values());
  Track& track = tracks_[0];
  if (track.state != RunState::running) {
    if (job_.relabels() || checkpoint.iteration == 0) return;
    if (checkpoint.previous_centroids.empty())
      throw Error(ErrorCode::invalid_data, "the checkpoint is of a finished run with relabel on; resume with it on");
    before_last_ = context_.upload(checkpoint.previous_centroids);
  } else if (!checkpoint.previous_centroids.empty()) {
    before_refill_ = context_.upload(checkpoint.previous_centroids);
    track.label_hash = hash_assignment(context_, job_, store_, model_, before_refill_.get());
    track.halted_at = checkpoint.iteration;
  }
}

// The host waits for the compute lane between any two calls, so the last upload has left the buffer.
void Lloyd::upload_status() {
  if (!status_out_) status_out_ = context_.memory.take<RunStatus>(job_.problems, Space::pinned);
  std::transform(tracks_.begin(), tracks_.end(), status_out_.get(),
                 [](const Track& track) { return RunStatus{track.state, track.summary.iterations, track.threshold}; });
  context_.device.copy(model_.records().status, status_out_.get(), job_.problems * sizeof(RunStatus), Lane::compute);
}

bool Lloyd::run(const std::function<void()>& save, const std::function<void()>& hand_over) {
  const TraceRange range("iterate");
  Monitor& monitor = context_.monitor;
  // A paced host would read each poll an iteration late, and so misreport progress and times.
  const bool runs_ahead = !context_.device.is_host() && !uses_totals_ && !store_.is_paced() &&
                          store_.layout().kept_rows == store_.rows() && !keeps_before_last();
  bool handed_over = false;
  since_iteration_.lap();
  while (any_in(RunState::running)) {
    const bool pausing = monitor.checkpoint_due() || any_in(RunState::needs_refill);
    if (polls_.empty()) enqueue(runs_ahead && !pausing ? iterations_per_poll(expected_seconds_) : 1);
    if (runs_ahead && !pausing && polls_.size() < kPolls) enqueue(iterations_per_poll(expected_seconds_));
    if (hand_over && !handed_over && !pausing && iterations_left() <= 0) {
      hand_over();
      handed_over = true;
    }
    read_poll();
    if (any_in(RunState::needs_refill)) {
      handed_over = false;
      while (!polls_.empty()) read_poll();
      refill_halted();
    }
    if (polls_.empty() && monitor.checkpoint_due()) save();
    monitor.report();
  }
  return handed_over;
}

void Lloyd::enqueue(int iterations) {
  const int left = iterations_left();
  iterations = std::min(iterations, left);
  if (iterations <= 0) return;
  if (!captured_ && iterations > 1 && worth_replaying(expected_seconds_, passes_, left)) {
    context_.device.capture(one_iteration_);
    captured_ = true;
  }
  for (int i = 0; i < iterations; ++i, ++passes_) {
    if (captured_ && passes_ > 0) {
      context_.device.replay();
    } else {
      iterate();
    }
  }
  post_poll(iterations);
}

void Lloyd::assign_block(const StoredBlock& block, Visit visit) {
  const bool persists = block.tracked && incremental_;
  model_.prepare(block);
  context_.ops.assign(model_.running(), block, persists ? visit : Visit::first, layout_,
                      persists ? persistent_.get() : totals_.get());
}

void Lloyd::iterate() {
  const TraceRange range("iteration");
  const Visit visit = passes_ > 0 && incremental_ ? Visit::again : Visit::first;
  const auto column_sums =
      context_.zeros<int64_t>(needs_thresholds_ ? job_.problems * findings_.column_sums.problem_words() : 0);
  context_.ops.prepare_centroids(model_.running(), visit);
  if (uses_totals_) context_.device.zero(totals_.get(), words_ * sizeof(int64_t), Lane::compute);
  store_.sweep([&](const StoredBlock& block) {
    assign_block(block, visit);
    if (!column_sums) return;
    RowBlock unweighted = block.rows;
    unweighted.weights = nullptr;
    context_.ops.sum_columns(unweighted, findings_.column_sums, column_sums.get());
  });
  if (column_sums) set_thresholds(column_sums.get());
  if (uses_totals_ && persistent_) context_.ops.add(totals_.get(), persistent_.get(), words_);
  if (uses_totals_) context_.all_reduce(totals_.get(), words_);
  if (keeps_before_last()) stash(before_last_);
  finalize(uses_totals_ ? totals_.get() : persistent_.get(), job_.options->empty == EmptyClusters::farthest);
}

void Lloyd::finalize(const int64_t* sums, bool halt_on_empty) {
  const Options& options = *job_.options;
  context_.ops.finalize(
      model_.running(),
      {layout_, static_cast<int32_t>(options.frozen), options.max_iter, halt_on_empty, model_.records().history}, sums);
}

void Lloyd::stash(Buffer<double>& copy) {
  if (!copy) copy = context_.memory.take<double>(job_.centroid_values());
  context_.device.copy(copy.get(), model_.centroids(), job_.centroid_values() * sizeof(double), Lane::compute);
}

void Lloyd::set_thresholds(int64_t* column_sums) {
  const SumLayout& layout = findings_.column_sums;
  const int64_t words = job_.problems * layout.problem_words();
  const int32_t dims = job_.dims();
  context_.all_reduce(column_sums, words);
  const auto sums = context_.download(column_sums, words);
  const auto origins = context_.download(model_.running().origins, int64_t{job_.problems} * dims);
  for (int32_t problem = 0; problem < job_.problems; ++problem) {
    const auto rows = static_cast<double>(job_.rows_of(problem));
    const int64_t* own = sums.data() + problem * layout.problem_words();
    const double* origin = origins.data() + int64_t{problem} * dims;
    const double offset =
        sum_of_squares(dims, [&](int j) { return round_exact(layout.values, own + j, dims) / rows - origin[j]; });
    const double variance = std::max(0.0, findings_.plain_scatter[problem] / rows - offset) / dims;
    tracks_[problem].threshold = job_.options->tol * variance;
  }
  needs_thresholds_ = false;
  upload_status();
}

void Lloyd::post_poll(int iterations) {
  const Records& records = model_.records();
  const auto slot = static_cast<int>(polls_posted_ % kPolls);
  if (!mirrors_[slot]) mirrors_[slot] = context_.memory.take(records.poll_bytes, Space::pinned);
  context_.device.copy(mirrors_[slot].get(), records.status, records.poll_bytes, Lane::compute);
  context_.device.record(event::polled + slot, Lane::compute);
  ++polls_posted_;
  polls_.push_back(iterations);
}

void Lloyd::read_poll() {
  const auto slot = static_cast<int>((polls_posted_ - std::ssize(polls_)) % kPolls);
  context_.device.synchronize(event::polled + slot);
  polls_.pop_front();
  const auto* status = reinterpret_cast<const RunStatus*>(mirrors_[slot].get());
  const auto* history =
      reinterpret_cast<const IterationRecord*>(mirrors_[slot].get() + bytes_for<RunStatus>(job_.problems));
  Progress& progress = context_.monitor.progress;
  const int before = progress.iteration;
  for (int32_t problem = 0; problem < job_.problems; ++problem) {
    Track& track = tracks_[problem];
    Summary& summary = track.summary;
    const auto counted = static_cast<double>(job_.problems > 1 && incremental_ ? job_.rows_of(problem) : tracked_rows_);
    while (summary.iterations < status[problem].iterations) {
      const IterationRecord& record = history[int64_t{problem} * kHistoryDepth + summary.iterations % kHistoryDepth];
      const bool comparable = summary.iterations > first_iteration_ && counted > 0;
      ++summary.iterations;
      summary.inertia = std::max(0.0, findings_.weighted_scatter[problem] - record.explained);
      summary.history.push_back({summary.inertia, record.shift,
                                 comparable ? static_cast<double>(record.changes - track.changes) / counted : 1.0,
                                 track.halted_at == summary.iterations ? track.refilled : 0});
      track.changes = record.changes;
    }
    track.state = status[problem].state;
    summary.converged = track.state == RunState::converged;
    if (summary.iterations > progress.iteration) {
      progress.iteration = summary.iterations;
      progress.last = summary.history.back();
    }
  }
  if (const int finished = progress.iteration - before; finished > 0) {
    std::vector<double>& times = context_.monitor.seconds.iterations;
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
  for (int32_t problem = 0; problem < job_.problems; ++problem) {
    if (tracks_[problem].state == RunState::needs_refill) refills.push_back({problem});
  }
  if (!uses_totals_) {
    if (!totals_) totals_ = context_.memory.take<int64_t>(words_);
    context_.device.copy(totals_.get(), persistent_.get(), words_ * sizeof(int64_t), Lane::compute);
  }
  const bool counts_all_changes =
      job_.problems > 1 ? incremental_
                        : tracked_rows_ == job_.longest && tracks_[0].summary.iterations > first_iteration_;
  refill(context_, job_, store_, model_, layout_, totals_.get(), refills, !counts_all_changes);
  if (context_.monitor.takes_checkpoints()) stash(before_refill_);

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
  finalize(totals_.get(), false);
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

void Lloyd::describe(Checkpoint& checkpoint) {
  catch_up();
  const Track& track = tracks_[0];
  checkpoint.iteration = track.summary.iterations;
  checkpoint.converged = track.summary.converged;
  checkpoint.history = track.summary.history;
  checkpoint.centroids = context_.download(model_.centroids(), job_.centroid_values());
  const bool finished = track.state == RunState::converged || track.state == RunState::exhausted;
  const bool halted = track.halted_at == track.summary.iterations;
  const double* previous = finished ? before_last_.get() : halted ? before_refill_.get() : nullptr;
  checkpoint.previous_centroids = context_.download(previous, previous != nullptr ? job_.centroid_values() : 0);
}

}  // namespace flashkmeans::engine
