#include "engine/call/pipeline.hpp"

#include <algorithm>

#include "base/trace.hpp"

namespace flashkmeans::engine {
namespace {

Shape shape_of(const Pipeline& pipeline, Supply values, int64_t block_rows) {
  const Task& task = pipeline.task;
  return {
      .type = task.rows.type(),
      .dims = task.dims(),
      .clusters = task.clusters,
      .problems = task.problems,
      .metric = task.options->metric,
      .rows = std::max<int64_t>(task.rows.rows(), 1),
      .block_rows = static_cast<int32_t>(block_rows),
      .aligned = travels(values) ? task.rows.row_bytes() % 16 == 0 : is_aligned(task.rows.in_place(0, 0)),
      .iterates = pipeline.iterates(),
      .tuning = task.tuning,
      .search = task.nearest > 0 && !pipeline.iterates() ? Switch::off : task.search,
      .one_pass = !pipeline.iterates() && !task.minibatch && !task.weighted && task.nearest == 0 && !task.has_prices(),
      .has_lloyd = (task.minibatch ? task.minibatch->max_iter : task.options->max_iter) > 0};
}

Demand demand_of(const Pipeline& pipeline, const Sizing& sizing, const Shape& shape) {
  Bytes bytes = pipeline.held + workspace_bytes<ModelArrays>(sizing.exec, sizing.task, shape);
  bytes.device += bytes_for<int32_t>(std::ssize(sizing.task.starts));
  const auto add = [&](const Stage& stage) { bytes += stage.workspace != nullptr ? stage.workspace(sizing) : Bytes{}; };
  add(pipeline.first_pass);
  std::ranges::for_each(pipeline.each_run, add);
  std::ranges::for_each(pipeline.last, add);
  const Footprint footprint = sizing.exec.ops.footprint(shape);
  return {bytes, static_cast<int64_t>(footprint.state_per_row), static_cast<int64_t>(footprint.copy_per_row)};
}

}  // namespace

void PipelineState::save_checkpoint() {
  if (describe_run) describe_run(training.checkpoint);
  monitor.save(training.checkpoint);
}

Supply supply_of(Device& device, const RowInput& input, bool may_skip_staging) {
  if (!input.in_memory()) return Supply::source;
  if (input.lies_where(device)) return Supply::at_hand;
  const bool pinned =
      may_skip_staging && input.rows() > 0 && input.evenly_spaced() && device.is_pinned(input.address(0));
  return pinned ? Supply::pinned : Supply::pageable;
}

PlanRequest request_for(const Executor& exec, const Pipeline& pipeline, const SumLayout& sums) {
  const Task& task = pipeline.task;
  const Supply values = supply_of(exec.device, task.rows, true);
  const bool draws = pipeline.first_pass.draws || std::ranges::any_of(pipeline.each_run, &Stage::draws);
  return {.rows = task.rows.rows(),
          .row_bytes = task.rows.row_bytes(),
          .values = values,
          .weights = task.weighted ? supply_of(exec.device, task.weights, false) : Supply::none,
          .on_cpu = exec.device.reaches(Location::host),
          .iterates = pipeline.iterates(),
          .one_block = task.problems > 1,
          .divisors = task.cosine(),

          .preferred_rows = task.rows.preferred_rows(),
          .read_overhead_bytes = std::max(task.rows.read_overhead_bytes(), task.weights.read_overhead_bytes()),
          .window_bytes = draws ? Trainer::useful_window_bytes(task) : 0,
          .best_block_rows = std::min(kMaxBlockRows, exec.ops.footprint(shape_of(pipeline, values, 1)).best_block_rows),
          .clusters = task.clusters,
          .dims = task.dims(),
          .threads = exec.threads.size(),
          .tuning = task.tuning,
          .demand = [&exec, &pipeline, sums, values](const Layout& layout) {
            return demand_of(pipeline, {exec, pipeline.task, layout, sums},
                             shape_of(pipeline, values, layout.block_rows));
          }};
}

PipelineRun::PipelineRun(const Executor& exec, ReaderPool& readers, Monitor& monitor, const Pipeline& pipeline,
                         const PlanRequest& request, const RowPlan& plan, Training& training)
    : pipeline_(pipeline),
      state_{exec,
             pipeline.task,
             monitor,
             training,
             DeviceModel(exec, pipeline.task, shape_of(pipeline, request.values, plan.layout.block_rows)),
             RowStore(exec, readers, pipeline.task, request, plan, pipeline.task.targets.labels.direct(),
                      monitor.progress)} {}

void PipelineRun::run(const Stage& stage) {
  const TraceRange range(stage.name);
  stage.run(state_);
}

const Survey& PipelineRun::start() {
  run(pipeline_.first_pass);
  return state_.survey;
}

void PipelineRun::finish() {
  for (int number = state_.training.checkpoint.run; pipeline_.iterates() && number < pipeline_.task.runs(); ++number) {
    state_.monitor.progress.run = number;
    for (const Stage& stage : pipeline_.each_run) run(stage);
  }
  for (const Stage& stage : pipeline_.last) run(stage);
  state_.exec.device.synchronize(Lane::compute);
}

}  // namespace flashkmeans::engine
