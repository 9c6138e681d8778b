#include "engine/call/scheduler.hpp"

#include <algorithm>

#include "engine/call/partition.hpp"
#include "engine/call/stage_list.hpp"
#include "engine/stages/grouping.hpp"

namespace flashkmeans::engine {
namespace {

constexpr int64_t kMostProblems = 1 << 14;  // In one task; each has a few kilobytes of records.

class Scheduler {
 public:
  Scheduler(DeviceState& device, Collectives& comm, const Call& call, Mode mode)
      : comm_(comm),
        call_(call),
        budgets_(*device.budgets),
        readers_(device.readers),
        runs_(mode == Mode::run),
        monitor_(*call.options, comm),
        exec_{*device.backend.device, *device.backend.ops, device.memory, device.threads, [this] { monitor_.tick(); }},
        partition_(call, comm, exec_.device, runs_) {
    const bool has_result = runs_ && call.fills_result;
    budgets_.begin_call(partition_.sharers(), has_result ? 8 * call.centroid_values() / comm.members() : 0);
    if (call.minibatch) monitor_.curve_points = kCurvePoints;
  }

  DeviceReport serve() {
    const Range own = partition_.own_problems();
    for (int64_t problem = own.first; problem < own.end;) {
      const Task task = partition_.splits_problems() ? largest_batch({problem, own.end}) : partition_.share_of(problem);
      if (!execute(task)) continue;
      if (runs_) partition_.share_outputs(exec_, problem, task);
      problem += task.problems;
    }
    if (runs_) {
      comm_.meet();
      if (call_.targets.order && !partition_.groups_on_device() && comm_.member() == 0) group_on_host(exec_, call_);
      comm_.meet();
    }
    monitor_.close_phase();
    report_.memory.device = exec_.device.name();
    report_.seconds = std::move(monitor_.seconds);
    return std::move(report_);
  }

 private:
  /// As many of the leading problems as can share a block and the budgets; one, if need be streamed, otherwise.
  Task largest_batch(Range problems) {
    const auto can_share = [&](int64_t problem) {
      const int64_t own_rows = partition_.rows_of({problem, problem + 1});
      const int64_t rows = partition_.rows_of({problems.first, problem + 1});
      return own_rows > 0 && !call_.minibatch && !call_.has_prices() && !is_sampled(call_, own_rows) &&
             rows <= kMaxBlockRows && (problem + 1 - problems.first) * call_.clusters <= kMaxClusters &&
             static_cast<double>(rows) * call_.clusters * call_.dims() <= exec_.device.work_per_call();
    };
    int64_t count = 0;
    while (count < std::min(problems.end - problems.first, kMostProblems) && can_share(problems.first + count)) ++count;
    for (; count > 1; count = count * 2 / 3) {
      Task task = partition_.whole({problems.first, problems.first + count});
      if (budgets_.try_plan(request(StageList(call_, task).pipelines[0]))) return task;
    }
    return partition_.whole({problems.first, problems.first + 1});
  }

  [[nodiscard]] SumLayout widest_sums(const Task& task) const {
    SumLayout sums = expected_sums(task);
    sums.values.limbs = std::max(sums.values.limbs, found_sums_.values.limbs);
    sums.weights.limbs = std::max(sums.weights.limbs, found_sums_.weights.limbs);
    return sums;
  }

  [[nodiscard]] PlanRequest request(const Pipeline& pipeline) const {
    return request_for(exec_, pipeline, widest_sums(pipeline.task));
  }

  /// A refusal advises what does for every pipeline, and for the longest problem, of which no member has more.
  RowPlan plan_or_refuse(const PlanRequest& wanted, const StageList& stages) {
    if (const auto plan = budgets_.try_plan(wanted)) return *plan;
    const Task longest = partition_.whole({partition_.longest_problem(), partition_.longest_problem() + 1});
    const StageList of_longest(call_, longest);
    Bytes needed;
    for (const StageList* list : {&stages, &of_longest}) {
      for (const Pipeline& pipeline : list->pipelines) needed = larger_of(needed, least_memory(request(pipeline)));
    }
    budgets_.refuse(needed);
  }

  /// Returns false if the sums have turned out wider than planned for and no longer fit, so that it must start over.
  bool execute(const Task& task) {
    StageList stages(call_, task);
    Training training{{}, std::vector<Summary>(task.problems)};
    if (const Checkpoint* resume = call_.trains ? call_.options->resume : nullptr) {
      training.checkpoint = *resume;
      training.summaries[0] = {resume->best_inertia, static_cast<int>(resume->best_history.size()),
                               resume->best_converged, resume->best_history};
    }
    if (stages.pipelines.size() > 1 && !train_on_sample(stages, training)) return false;
    if (!execute(stages, stages.pipelines.back(), training)) return false;
    for (Summary& summary : training.summaries) summary.iterations -= monitor_.curve_points;
    if (task.targets.summaries != nullptr) std::ranges::move(training.summaries, task.targets.summaries);
    return true;
  }

  bool train_on_sample(StageList& stages, Training& training) {
    Pipeline& labelling = stages.pipelines.back();
    plan_or_refuse(request(labelling), stages);
    if (runs_ && stages.pipelines[0].held.device > 0) {
      budgets_.adopt(plan_or_refuse(request(stages.pipelines[0]), stages));
      stages.collect_sample(exec_);
    }
    try {
      return execute(stages, stages.pipelines[0], training);
    } catch (const Error& error) {
      // A bad row of the sample need not be the first bad row.
      labelling.task.targets = {};
      labelling.task.nearest = 0;
      labelling.last.clear();
      if (error.code() == ErrorCode::invalid_data && comm_.alone()) execute(stages, labelling, training);
      throw;
    }
  }

  bool execute(const StageList& stages, const Pipeline& pipeline, Training& training) {
    const PlanRequest wanted = request(pipeline);
    RowPlan plan = plan_or_refuse(wanted, stages);
    if (runs_) {
      budgets_.adopt(plan);
      PipelineRun run(exec_, readers_, monitor_, pipeline, wanted, plan, training);
      try {
        const Survey& survey = run.start();
        if (pipeline.iterates() && !make_room_for(survey.sums, pipeline, plan)) return false;
        run.finish();
      } catch (...) {
        if (call_.trains && is_cancellation() && monitor_.takes_checkpoints()) run.save_checkpoint();
        throw;
      }
      if (!run.store().caches()) plan = without_cache(wanted, plan);
    }
    record(wanted, plan, &pipeline == stages.pipelines.data());
    return true;
  }

  /// Whether these sums fit with the rows where they are.
  bool make_room_for(const SumLayout& sums, const Pipeline& pipeline, RowPlan& plan) {
    const SumLayout planned = widest_sums(pipeline.task);
    if (sums.cluster_words() <= planned.cluster_words() && sums.weights.limbs <= planned.weights.limbs) return true;
    found_sums_ = sums;
    const auto wider = budgets_.try_plan(request_for(exec_, pipeline, sums));
    if (pipeline.task.comm().sum(wider && wider->layout == plan.layout ? 0 : 1) > 0 || !wider) return false;
    plan = *wider;
    budgets_.adopt(plan);
    return true;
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

  Collectives& comm_;
  const Call& call_;
  Budgets& budgets_;
  ReaderPool& readers_;
  bool runs_;
  SumLayout found_sums_;
  Monitor monitor_;
  Executor exec_;
  Partition partition_;
  DeviceReport report_;
};

}  // namespace

DeviceReport schedule(DeviceState& device, Collectives& comm, const Call& call, Mode mode) {
  return Scheduler(device, comm, call, mode).serve();
}

}  // namespace flashkmeans::engine
