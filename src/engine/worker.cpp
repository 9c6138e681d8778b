#include "engine/worker.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "engine/labelling.hpp"
#include "engine/run.hpp"
#include "engine/sampled_rows.hpp"
#include "engine/survey.hpp"

namespace flashkmeans::engine {
namespace {

constexpr int64_t kMostProblems = 1 << 14;  // In one job; each has a few kilobytes of records.
constexpr int64_t kSharedRowsAtOnce = 1 << 14;

uint64_t hash_of(const std::string& text) {
  uint64_t hash = 0;
  for (const char letter : text) hash = mix_bits(hash + static_cast<uint8_t>(letter));
  return hash;
}

/// Of everything that members must agree on, or their collectives would not match.
uint64_t hash_of(const Call& call, bool rows_are_local) {
  const Options& options = *call.options;
  uint64_t hash = 0;
  const auto add = [&](auto... values) { ((hash = mix_bits(hash + static_cast<uint64_t>(values) + 1)), ...); };
  add(call.trains, rows_are_local, call.rows.dims(), call.rows.type(), call.rows.problems(), call.clusters, call.given,
      options.metric);
  if (!rows_are_local)
    add(call.rows.rows(), call.targets.labels.data != nullptr, call.targets.distances.data != nullptr);
  if (!call.trains) return hash;
  add(options.init, options.frozen, options.max_iter, bits_as<uint64_t>(options.tol), options.seed, options.n_init,
      options.empty, options.sample, options.relabel, !options.relabel && call.targets.want_distances());
  if (const Checkpoint* resume = options.resume) add(resume->run, resume->iteration, resume->centroids.size());
  return hash;
}

struct Introduction {
  uint64_t arguments;
  uint64_t machine;
  uint64_t device;
  int64_t rows;
  int64_t weight_type;  ///< -1 without weights.
};

struct Range {
  int64_t first = 0;
  int64_t end = 0;
};

/// Shares start on the source's chunks where that keeps them about equal.
Range share_of(Range all, int part, int parts, int64_t chunk) {
  const int64_t size = all.end - all.first;
  const auto bound = [&](int index) {
    const int64_t even = all.first + static_cast<int64_t>(static_cast<__int128_t>(size) * index / parts);
    return index == 0 || index == parts || size / parts < 16 * chunk ? even : even / chunk * chunk;
  };
  return {bound(part), bound(part + 1)};
}

class Worker {
 public:
  Worker(Station& station, Team& team, const Call& call, bool rows_are_local, Mode mode)
      : team_(team),
        call_(call),
        budgets_(*station.budgets),
        rows_are_local_(rows_are_local && team.ranks() > 1),
        runs_(mode == Mode::run),
        splits_problems_(call.rows.problems() > 1 && team.ranks() == 1),
        monitor_(*call.options, team),
        context_{*station.backend.device,
                 *station.backend.ops,
                 station.memory,
                 station.threads,
                 station.readers,
                 splits_problems_ ? solo_ : team,
                 monitor_} {
    team.while_waiting = [this] { monitor_.report_if_due(); };
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { team_.while_waiting = nullptr; }

  WorkReport serve() {
    introduce();
    const int64_t problems = call_.rows.problems();
    int64_t longest = 0;
    for (int64_t problem = 0; problem < problems && !rows_are_local_; ++problem) {
      check_enough_rows(problem, rows_of(problem));
      longest = std::max(longest, rows_of(problem));
    }
    const Targets& targets = call_.targets;
    groups_on_device_ = team_.alone() && !context_.device.is_host() && targets.order.at_hand &&
                        targets.labels.at_hand && longest <= kMaxBlockRows;

    const Range own =
        splits_problems_ ? share_of({0, problems}, team_.member(), team_.members(), 1) : Range{0, problems};
    for (int64_t problem = own.first; problem < own.end;) {
      const Job job = splits_problems_ ? largest_batch({problem, own.end}) : share_of_problem(problem);
      if (is_sampled(job.longest)) {
        train_on_sample(job);
      } else {
        execute(job);
      }
      if (runs_ && team_.ranks() > 1 && !rows_are_local_) {
        complete(targets.labels, problem, job);
        complete(targets.distances, problem, job);
      }
      problem += job.problems;
    }
    if (runs_) team_.meet();
    if (runs_ && targets.order && !groups_on_device_) {
      if (team_.member() == 0) group_on_host(context_, call_);
      team_.meet();
    }
    monitor_.close_phase();
    report_.memory.device = context_.device.name();
    report_.seconds = std::move(monitor_.seconds);
    return std::move(report_);
  }

 private:
  [[nodiscard]] int64_t rows_of(int64_t problem) const {
    return call_.rows.problem_start(problem + 1) - call_.rows.problem_start(problem);
  }

  [[nodiscard]] bool is_sampled(int64_t rows) const {
    return call_.trains && call_.options->sample > 0 && call_.options->sample < rows;
  }

  void check_enough_rows(int64_t problem, int64_t rows) const {
    if (rows > kMaxRows) refuse("there are " + std::to_string(rows) + " rows; at most 2^40 are supported");
    if (!call_.trains || rows >= call_.clusters) return;
    refuse(std::to_string(call_.clusters) + " clusters are more than the " + std::to_string(rows) + " rows" +
           (call_.rows.problems() > 1 ? " of problem " + std::to_string(problem) : ""));
  }

  void introduce() {
    weighted_ = call_.weighted;
    weight_type_ = call_.weights.type();
    if (team_.alone() || !runs_) {
      budgets_.begin_call({1, team_.members()});
      return;
    }
    std::array<char, 256> machine{};
    gethostname(machine.data(), machine.size() - 1);
    const Introduction own{hash_of(call_, rows_are_local_), hash_of(machine.data()), hash_of(context_.device.name()),
                           call_.rows.rows(), weighted_ ? static_cast<int64_t>(weight_type_) : -1};
    Sharers sharers{0, 0};
    std::optional<int64_t> weight_type;
    for (const Introduction& other : team_.gather<Introduction>({own})) {
      // A rank without rows cannot be expected to have weights.
      if (other.rows > 0 && !weight_type) weight_type = other.weight_type;
      if (other.arguments != own.arguments || (other.rows > 0 && weight_type != other.weight_type))
        refuse("the ranks were given different options, shapes or outputs");
      sharers.host += other.machine == own.machine ? 1 : 0;
      sharers.device += other.machine == own.machine && other.device == own.device ? 1 : 0;
    }
    weighted_ = weight_type.value_or(-1) >= 0;
    if (weighted_) weight_type_ = static_cast<DType>(weight_type.value_or(0));
    budgets_.begin_call(sharers);
  }

  [[nodiscard]] Job job_for(Range problems, Range rows) const {
    Job job;
    static_cast<Call&>(job) = call_;
    job.problems = static_cast<int32_t>(problems.end - problems.first);
    job.rows = call_.rows.slice(rows.first, rows.end - rows.first);
    job.weighted = weighted_;
    job.weight_type = weight_type_;
    if (call_.weighted) job.weights = call_.weights.slice(rows.first, rows.end - rows.first);
    if (call_.start.problems() > 1)
      job.start = call_.start.slice(problems.first * call_.given, int64_t{job.problems} * call_.given);
    Targets& targets = job.targets;
    targets.centroids = targets.centroids.from(problems.first * job.clusters * job.dims());
    targets.counts = targets.counts.from(problems.first * job.clusters);
    targets.labels = targets.labels.from(rows.first);
    targets.distances = targets.distances.from(rows.first);
    targets.order = groups_on_device_ ? targets.order.from(rows.first) : Target<int64_t>{};
    targets.offsets = targets.offsets.from(problems.first * (job.clusters + 1));
    if (targets.summaries != nullptr) targets.summaries += problems.first;
    return job;
  }

  Job share_of_problem(int64_t problem) {
    const Range all{call_.rows.problem_start(problem), call_.rows.problem_start(problem + 1)};
    const int64_t chunk = call_.rows.preferred_rows();
    const Range of_rank = rows_are_local_ ? all : share_of(all, team_.rank(), team_.ranks(), chunk);
    const Range own = share_of(of_rank, team_.member(), team_.members(), chunk);
    Job job = job_for({problem, problem + 1}, own);
    job.longest = rows_of(problem);
    job.first_row = own.first - all.first;
    if (rows_are_local_) {
      std::vector<int64_t> rows(team_.ranks(), runs_ ? 0 : job.longest);
      if (runs_) rows[team_.rank()] = job.rows.rows();
      if (runs_) team_.sum(rows);
      job.longest = 0;
      for (int rank = 0; rank < team_.ranks(); ++rank) {
        if (rank == team_.rank()) job.first_row += job.longest;
        job.longest += rows[rank];
      }
      if (runs_) check_enough_rows(problem, job.longest);
      job.rows.number_from(job.first_row);
    }
    if (team_.ranks() > 1 && !rows_are_local_ && call_.targets.labels) job.held.host = kSharedRowsAtOnce * 8;
    if (team_.member() != 0) {
      job.targets.centroids = {};
      job.targets.counts = {};
      job.targets.summaries = nullptr;
    }
    return job;
  }

  [[nodiscard]] Job batch_of(Range problems) const {
    const int64_t first_row = call_.rows.problem_start(problems.first);
    Job job = job_for(problems, {first_row, call_.rows.problem_start(problems.end)});
    for (int64_t problem = problems.first; problem < problems.end; ++problem)
      job.longest = std::max(job.longest, rows_of(problem));
    if (job.longest * job.problems == job.rows.rows()) return job;
    for (int64_t problem = problems.first; problem <= problems.end; ++problem)
      job.starts.push_back(static_cast<int32_t>(call_.rows.problem_start(problem) - first_row));
    return job;
  }

  /// As many of the leading problems as can share a block and the budgets; one, if need be streamed, otherwise.
  Job largest_batch(Range problems) {
    const auto can_share = [&](int64_t problem) {
      const int64_t rows = call_.rows.problem_start(problem + 1) - call_.rows.problem_start(problems.first);
      // The CPU takes a block in one go, with no look at the progress callback.
      const double work = static_cast<double>(rows) * call_.clusters * call_.rows.dims();
      return rows_of(problem) > 0 && !is_sampled(rows_of(problem)) && rows <= kMaxBlockRows &&
             (problem + 1 - problems.first) * call_.clusters <= kMaxClusters &&
             (!context_.device.is_host() || work <= 0x1p33);
    };
    int64_t count = 0;
    while (count < std::min(problems.end - problems.first, kMostProblems) && can_share(problems.first + count)) ++count;
    for (; count > 1; count = count * 2 / 3) {
      Job job = batch_of({problems.first, problems.first + count});
      if (budgets_.try_plan(request_for(context_, job, widest_sums(job)))) return job;
    }
    return batch_of({problems.first, problems.first + 1});
  }

  [[nodiscard]] SumLayout widest_sums(const Job& job) const {
    SumLayout sums = expected_sums(job);
    sums.values.limbs = std::max(sums.values.limbs, found_sums_.values.limbs);
    sums.weights.limbs = std::max(sums.weights.limbs, found_sums_.weights.limbs);
    return sums;
  }

  /// Plans a job and runs it. If its sums turn out wider than planned for and no longer fit, it starts over.
  uint64_t execute(const Job& job, bool counts_rows = true) {
    const SumLayout planned = widest_sums(job);
    const PlanRequest request = request_for(context_, job, planned);
    RowPlan plan = budgets_.plan(request);
    const auto sums_fit = [&](const SumLayout& sums) {
      if (sums.cluster_words() <= planned.cluster_words() && sums.weights.limbs <= planned.weights.limbs) return true;
      found_sums_ = sums;
      const auto wider = budgets_.try_plan(request_for(context_, job, sums));
      if (context_.team.sum(wider && wider->layout == plan.layout ? 0 : 1) > 0 || !wider) return false;
      plan = *wider;
      budgets_.adopt(plan);
      return true;
    };
    std::optional<uint64_t> fingerprint = 0;
    if (runs_) {
      budgets_.adopt(plan);
      fingerprint = run_job(context_, job, request, plan, sums_fit);
    }
    if (!fingerprint) return execute_again(job);
    if (std::exchange(context_.monitor.skipped_cache, false)) plan = without_cache(request, plan);
    record(request, plan, counts_rows);
    return *fingerprint;
  }

  uint64_t execute_again(const Job& job) {
    if (job.problems == 1) return execute(job);
    const int64_t first = job.targets.summaries - call_.targets.summaries;
    for (int64_t problem = first; problem < first + job.problems;) {
      const Job smaller = largest_batch({problem, first + job.problems});
      execute(smaller);
      problem += smaller.problems;
    }
    return 0;
  }

  void record(const PlanRequest& request, const RowPlan& plan, bool counts_rows) {
    MemoryPlan& memory = report_.memory;
    memory.device_bytes = std::max(memory.device_bytes, plan.bytes.device);
    memory.host_bytes = std::max(memory.host_bytes, plan.bytes.host);
    if (!counts_rows) return;
    const int64_t resident = travels(request.values) ? plan.layout.kept_rows : request.rows;
    const int64_t cached = request.values == Supply::source ? plan.layout.cached_rows : request.rows - resident;
    memory.block_rows = std::max(memory.block_rows, plan.layout.block_rows);
    memory.resident_rows += resident;
    memory.cached_rows += cached;
    memory.streamed_rows += request.rows - resident - cached;
  }

  uint64_t fit_sample(const Job& whole, std::vector<double>& centroids, Summary& summary) {
    SampledRows rows(whole, whole.rows);
    SampledRows weights(whole, whole.weights);
    Job job = whole;
    job.only_trains = true;
    job.longest = call_.options->sample;
    job.first_row = rows.first();
    job.held += rows.reserve();
    job.held += weights.reserve();
    job.targets = {};
    job.targets.centroids.data = centroids.data();
    job.targets.summaries = &summary;
    const auto bind = [&] {
      job.rows = RowInput(rows, "the sampled rows");
      if (call_.weighted) job.weights = RowInput(weights, "the sampled weights");
    };
    bind();
    if (runs_ && job.held.device > 0) {
      budgets_.adopt(budgets_.plan(request_for(context_, job, widest_sums(job))));
      rows.collect(context_);
      weights.collect(context_);
      bind();
    }
    return execute(job);
  }

  void train_on_sample(Job job) {
    std::vector<double> centroids(job.centroid_values());
    job.held.host += bytes_for<double>(job.centroid_values());
    Job labelling = job;
    labelling.trains = false;
    labelling.start_is_final = true;
    labelling.given = job.clusters;
    labelling.start = RowInput(MatrixView{centroids.data(), DType::f64, job.clusters, job.dims()}, "the centroids");
    budgets_.plan(request_for(context_, labelling, {}));

    Summary trained;
    uint64_t fingerprint = 0;
    try {
      fingerprint = fit_sample(job, centroids, trained);
    } catch (const Error& error) {
      // A bad row of the sample need not be the first bad row.
      labelling.targets = {};
      if (error.code() == ErrorCode::invalid_data && team_.alone()) execute(labelling);
      throw;
    }
    try {
      execute(labelling, false);
    } catch (...) {
      if (is_cancellation() && monitor_.takes_checkpoints())
        monitor_.save(trained_checkpoint(fingerprint, job.runs(), centroids, trained));
      throw;
    }
    if (job.targets.summaries == nullptr) return;
    trained.inertia = job.targets.summaries->inertia;
    *job.targets.summaries = std::move(trained);
  }

  /// Gives every rank the other ranks' part of a per-row output.
  template <class T>
  void complete(const Target<T>& target, int64_t problem, const Job& job) {
    if (!target) return;
    T* all = target.data + call_.rows.problem_start(problem);
    std::vector<int64_t> words(kSharedRowsAtOnce);
    T* stage = reinterpret_cast<T*>(words.data());
    for (int64_t first = 0; first < job.longest; first += kSharedRowsAtOnce) {
      const int64_t end = std::min(first + kSharedRowsAtOnce, job.longest);
      const int64_t own_first = std::clamp(job.first_row, first, end);
      const int64_t own_end = std::clamp(job.first_row + job.rows.rows(), first, end);
      std::fill(words.begin(), words.end(), 0);
      context_.copy_now(stage + (own_first - first), all + own_first, own_end - own_first);
      team_.sum(std::span(words).first(ceil_div((end - first) * sizeof(T), sizeof(int64_t))));
      if (team_.member() == 0) context_.copy_now(all + first, stage, end - first);
    }
  }

  Team& team_;
  Team solo_;
  const Call& call_;
  Budgets& budgets_;
  bool rows_are_local_;
  bool runs_;
  bool splits_problems_;  ///< Members take whole problems, rather than a share of each.
  bool groups_on_device_ = false;
  bool weighted_ = false;
  DType weight_type_ = DType::f64;
  SumLayout found_sums_;
  Monitor monitor_;
  Context context_;
  WorkReport report_;
};

}  // namespace

WorkReport work(Station& station, Team& team, const Call& call, bool rows_are_local, Mode mode) {
  return Worker(station, team, call, rows_are_local, mode).serve();
}

}  // namespace flashkmeans::engine
