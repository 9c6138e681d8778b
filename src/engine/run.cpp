#include "engine/run.hpp"

#include <algorithm>

#include "base/trace.hpp"
#include "engine/labelling.hpp"
#include "engine/lloyd.hpp"
#include "engine/seeding.hpp"

namespace flashkmeans::engine {
namespace {

Supply supply_of(Device& device, const RowInput& input, bool may_skip_staging) {
  if (!input.in_memory()) return Supply::source;
  if (input.on_device() || device.is_host()) return Supply::at_hand;
  const bool pinned =
      may_skip_staging && input.rows() > 0 && input.evenly_spaced() && device.is_pinned(input.address(0));
  return pinned ? Supply::pinned : Supply::pageable;
}

Shape shape_of(const Job& job, Supply values, int64_t block_rows) {
  return {.type = job.rows.type(),
          .dims = job.dims(),
          .clusters = job.clusters,
          .problems = job.problems,
          .metric = job.options->metric,
          .rows = std::max<int64_t>(job.rows.rows(), 1),
          .block_rows = static_cast<int32_t>(block_rows),
          .aligned = travels(values) ? job.rows.row_bytes() % 16 == 0 : is_aligned(job.rows.in_place(0, 0)),
          .iterates = job.trains,
          .tuning = job.tuning};
}

Demand demand_of(const Context& context, const Job& job, const SumLayout& sums, Supply values, const Layout& layout) {
  const Footprint footprint = context.ops.footprint(shape_of(job, values, layout.block_rows));
  Bytes bytes = job.held;
  bytes.device += bytes_for(static_cast<int64_t>(footprint.workspace)) + bytes_for<int32_t>(std::ssize(job.starts));
  bytes += DeviceModel::reserve(context, job);
  bytes += reserve_for_survey(job);
  bytes += Labelling::reserve(context, job);
  bytes += RowReturns::reserve(context, layout.return_rows);
  if (job.targets.want_distances() || (job.trains && job.options->empty == EmptyClusters::farthest))
    bytes.device += bytes_for<double>(layout.block_rows);
  if (job.trains) bytes += Lloyd::reserve(context, job, sums, layout.return_rows);
  if (job.seeds()) bytes += Seeder::reserve(context, job, layout);
  if (job.runs() > 1) bytes.host += 2 * bytes_for<double>(job.centroid_values());
  return {bytes, static_cast<int64_t>(footprint.state_per_row), static_cast<int64_t>(footprint.copy_per_row)};
}

class Run {
 public:
  Run(const Context& context, const Job& job, const PlanRequest& request, const RowPlan& plan)
      : context_(context),
        job_(job),
        monitor_(context.monitor),
        model_(context, job, shape_of(job, request.values, plan.layout.block_rows)),
        store_(context, job, request, plan),
        summaries_(job.problems) {}

  std::optional<uint64_t> execute(const SumsCheck& sums_fit) {
    try {
      if (!job_.trains) {
        assign();
      } else if (!train(sums_fit)) {
        return std::nullopt;
      }
    } catch (...) {
      if (job_.trains && is_cancellation() && monitor_.takes_checkpoints()) save();
      throw;
    }
    const Targets& targets = job_.targets;
    if (targets.order) group_on_device(context_, job_, store_);
    if (!handed_over_) copy_centroids();
    if (targets.summaries != nullptr) std::move(summaries_.begin(), summaries_.end(), targets.summaries);
    context_.device.synchronize(Lane::compute);
    return findings_.fingerprint;
  }

 private:
  void assign() {
    monitor_.enter(Phase::labelling);
    model_.load_start();
    Labelling labelling(context_, job_, store_, model_, {});
    findings_ = survey(context_, job_, store_, model_, [&](const StoredBlock& block) { labelling.visit(block); });
    set_inertia(labelling.finish());
  }

  bool train(const SumsCheck& sums_fit) {
    if (const Checkpoint* resume = job_.options->resume) standing_ = *resume;
    if (standing_.run > 0) {
      summaries_[0] = {standing_.best_inertia, static_cast<int>(standing_.best_history.size()),
                       standing_.best_converged, standing_.best_history};
    }
    monitor_.progress.run = std::min(standing_.run, job_.runs() - 1);
    monitor_.enter(Phase::checking);
    model_.load_start();
    const int first_to_seed = standing_.run + (standing_.centroids.empty() ? 0 : 1);
    if (job_.seeds() && first_to_seed < job_.runs()) seeder_.emplace(context_, job_, store_, first_to_seed);
    findings_ = survey(context_, job_, store_, model_, [&](const StoredBlock& block) {
      if (seeder_) seeder_->visit(block);
    });
    if (first_to_seed > 0 && standing_.data_fingerprint != findings_.fingerprint)
      throw Error(ErrorCode::invalid_data, "the checkpoint was made from other rows or weights");
    standing_.data_fingerprint = findings_.fingerprint;
    if (!sums_fit(findings_.sums)) return false;

    lloyd_.emplace(context_, job_, store_, model_, findings_);
    if (job_.runs() == 1 && standing_.run == 0) {
      iterate();
      for (int32_t problem = 0; problem < job_.problems; ++problem) summaries_[problem] = lloyd_->summary(problem);
      if (!job_.only_trains) label_last_run();
      return true;
    }
    while (standing_.run < job_.runs()) {
      iterate();
      keep_if_best();
    }
    context_.copy_now(model_.centroids(), standing_.best_centroids.data(), job_.centroid_values());
    if (!job_.only_trains) set_inertia(label({}));
    return true;
  }

  void iterate() {
    monitor_.progress.run = standing_.run;
    if (standing_.centroids.empty() && seeder_) {
      monitor_.progress.iteration = 0;
      monitor_.enter(Phase::seeding);
      if (standing_.run > 0) model_.load_start();
      seeder_->seed(standing_.run, model_.centroids());
      if (standing_.run + 1 == job_.runs()) seeder_.reset();
      context_.device.synchronize(Lane::compute);  // So that the time goes to the right phase.
    }
    lloyd_->start(standing_);
    run_is_live_ = true;
    monitor_.enter(Phase::iterating);
    std::function<void()> hand_over;
    if (hands_over_early())
      hand_over = [this] {
        copy_counts(context_, job_, findings_.sums, lloyd_->last_sums());
        copy_centroids();
      };
    handed_over_ = lloyd_->run([this] { save(); }, hand_over);
  }

  /// Without a last pass, these copies would be all that the device has left to do, after waiting for the host.
  [[nodiscard]] bool hands_over_early() const {
    return !job_.relabels() && !context_.device.is_host() && job_.targets.centroids.at_hand &&
           job_.targets.counts.at_hand && lloyd_->keeps_last_sums();
  }

  void copy_centroids() {
    if (const Target<double>& target = job_.targets.centroids)
      context_.device.copy(target.data, model_.centroids(), job_.centroid_values() * sizeof(double), Lane::compute);
  }

  void keep_if_best() {
    const std::vector<double> inertia = label({.tracked = relabelling(), .counts = false, .per_row = false});
    const int64_t values = int64_t{job_.clusters} * job_.dims();
    const std::vector<double> centroids = context_.download(model_.centroids(), job_.centroid_values());
    standing_.best_centroids.resize(centroids.size());
    for (int32_t problem = 0; problem < job_.problems; ++problem) {
      if (standing_.run > 0 && inertia[problem] >= summaries_[problem].inertia) continue;
      summaries_[problem] = lloyd_->summary(problem);
      summaries_[problem].inertia = inertia[problem];
      std::copy_n(centroids.begin() + problem * values, values, standing_.best_centroids.begin() + problem * values);
    }
    run_is_live_ = false;
    standing_ = trained_checkpoint(findings_.fingerprint, standing_.run + 1, std::move(standing_.best_centroids),
                                   summaries_[0]);
  }

  /// What tracked blocks need in order to have the labels of the final centroids.
  [[nodiscard]] std::optional<Visit> relabelling() const {
    if (!lloyd_->has_labels()) return Visit::first;
    // Among very small values, a shift can underflow to 0 although a centroid moved.
    bool settled = findings_.lowest_bit > -400;
    for (int32_t problem = 0; problem < job_.problems; ++problem)
      settled = settled && lloyd_->summary(problem).history.back().shift == 0;
    return settled ? std::nullopt : std::optional(Visit::again);
  }

  /// Whether the last iteration's own figure is as good as a measured inertia.
  [[nodiscard]] bool inertia_is_known(int32_t problem) const {
    const IterationStats& last = summaries_[problem].history.back();
    return last.refilled == 0 && !job_.targets.want_distances() &&
           last.inertia > findings_.weighted_scatter[problem] * 0x1p-20 && std::isfinite(last.inertia);
  }

  void label_last_run() {
    if (job_.relabels() || summaries_[0].iterations == 0) {
      set_inertia(label({.tracked = relabelling()}));
      return;
    }
    LabelTask task{.basis = lloyd_->centroids_before_last(), .inertia = false};
    if (lloyd_->has_labels()) task.tracked.reset();
    for (int32_t problem = 0; problem < job_.problems; ++problem) task.inertia |= !inertia_is_known(problem);
    task.counts = task.inertia || lloyd_->last_sums() == nullptr;
    if (!task.counts && !handed_over_) copy_counts(context_, job_, findings_.sums, lloyd_->last_sums());
    const std::vector<double> measured = label(task);
    for (int32_t problem = 0; problem < job_.problems; ++problem) {
      Summary& summary = summaries_[problem];
      summary.inertia = inertia_is_known(problem) ? summary.history.back().inertia : measured[problem];
    }
  }

  std::vector<double> label(const LabelTask& task) {
    const TraceRange range("label");
    monitor_.enter(Phase::labelling);
    Labelling labelling(context_, job_, store_, model_, task);
    const auto visit = [&](const StoredBlock& block) {
      if (labelling.reads_rows(block)) model_.prepare(block);
      labelling.visit(block);
    };
    if (labelling.needs_pass()) store_.sweep(visit, {.last = task.per_row});
    return labelling.finish();
  }

  void set_inertia(const std::vector<double>& inertia) {
    for (int32_t problem = 0; problem < job_.problems; ++problem) summaries_[problem].inertia = inertia[problem];
  }

  void save() {
    if (run_is_live_) lloyd_->describe(standing_);
    monitor_.save(standing_);
  }

  const Context& context_;
  const Job& job_;
  Monitor& monitor_;
  DeviceModel model_;
  RowStore store_;
  Findings findings_;
  std::optional<Seeder> seeder_;
  std::optional<Lloyd> lloyd_;
  std::vector<Summary> summaries_;  ///< With several runs, of the best so far.
  Checkpoint standing_;             ///< Where the call stands, but for the progress of a live run.
  bool run_is_live_ = false;
  bool handed_over_ = false;  ///< The final centroids and counts are on their way to the targets.
};

}  // namespace

PlanRequest request_for(const Context& context, const Job& job, const SumLayout& sums) {
  const Supply values = supply_of(context.device, job.rows, true);
  return {.rows = job.rows.rows(),
          .row_bytes = job.rows.row_bytes(),
          .values = values,
          .weights = job.weighted ? supply_of(context.device, job.weights, false) : Supply::none,
          .on_cpu = context.device.is_host(),
          .iterates = job.trains,
          .one_block = job.problems > 1,
          .divisors = job.cosine(),

          .preferred_rows = job.rows.preferred_rows(),
          .read_overhead_bytes = std::max(job.rows.read_overhead_bytes(), job.weights.read_overhead_bytes()),
          .best_block_rows = std::min(kMaxBlockRows, context.ops.footprint(shape_of(job, values, 1)).best_block_rows),
          .threads = context.threads.size(),
          .tuning = job.tuning,
          .demand = [&context, &job, sums, values](const Layout& layout) {
            return demand_of(context, job, sums, values, layout);
          }};
}

std::optional<uint64_t> run_job(const Context& context, const Job& job, const PlanRequest& request, const RowPlan& plan,
                                const SumsCheck& sums_fit) {
  return Run(context, job, request, plan).execute(sums_fit);
}

Checkpoint trained_checkpoint(uint64_t fingerprint, int runs, std::vector<double> centroids, const Summary& best) {
  Checkpoint checkpoint;
  checkpoint.data_fingerprint = fingerprint;
  checkpoint.run = runs;
  checkpoint.best_centroids = std::move(centroids);
  checkpoint.best_history = best.history;
  checkpoint.best_inertia = best.inertia;
  checkpoint.best_converged = best.converged;
  return checkpoint;
}

}  // namespace flashkmeans::engine
