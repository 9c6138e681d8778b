// A pipeline is a list of stages that share one residency of the rows and one model.
#pragma once

#include <optional>
#include <vector>

#include "engine/stages/balance/limited_lloyd.hpp"
#include "engine/stages/lloyd/lloyd.hpp"
#include "engine/stages/minibatch/trainer.hpp"
#include "engine/stages/seeding/seeding.hpp"

namespace flashkmeans::engine {

struct Pipeline;

/// What one pipeline of a task leaves to the next.
struct Training {
  Checkpoint checkpoint;           ///< Where the call stands, but for the progress of a run that is under way.
  std::vector<Summary> summaries;  ///< With several runs, of the best so far.
};

/// What the stages of a pipeline have made so far. Only the stages' entries in stage_entries.cpp see it.
struct PipelineState {
  const Executor& exec;
  const Task& task;
  Monitor& monitor;
  Training& training;
  DeviceModel model;
  RowStore store;
  Survey survey = {};
  std::optional<Seeder> seeder = {};
  std::optional<Trainer> trainer = {};
  std::optional<Lloyd> lloyd = {};
  std::optional<Auction> auction = {};
  std::optional<LimitedLloyd> limited_lloyd = {};
  std::vector<double> prices = {};                     ///< What training under a size limit has ended with.
  std::vector<Summary> latest = {};                    ///< Of the run that ended last.
  std::optional<Visit> relabelling = Visit::first;     ///< What tracked blocks need to have its labels.
  std::function<void(Checkpoint&)> describe_run = {};  ///< Set while a run is under way.
  bool centroids_written = false;

  void save_checkpoint();
};

/// What a stage's memory may depend on.
struct Sizing {
  const Executor& exec;
  const Task& task;
  const Layout& rows;
  const SumLayout& sums;
};

struct Stage {
  const char* name;  ///< Of its NVTX range.
  void (*run)(PipelineState&);
  Bytes (*workspace)(const Sizing&) = nullptr;
  bool draws = false;  ///< It reads rows at random, for mini-batches.
};

struct Pipeline {
  Task task;
  Bytes held;  ///< Memory that is taken already, and counts against the budgets.
  Stage first_pass;
  std::vector<Stage> each_run = {};  ///< For each of `n_init`.
  std::vector<Stage> last = {};

  /// Whether the rows are read more than once.
  [[nodiscard]] bool iterates() const { return !each_run.empty() || task.is_limited(); }
};

Supply supply_of(Device& device, const RowInput& input, bool may_skip_staging);

/// What the memory plan has to know, if the sums have this layout. It refers to its arguments.
PlanRequest request_for(const Executor& exec, const Pipeline& pipeline, const SumLayout& sums);

/// The plan is checked between `start` and `finish`, because only the first pass shows how wide the sums are.
class PipelineRun {
 public:
  PipelineRun(const Executor& exec, ReaderPool& readers, Monitor& monitor, const Pipeline& pipeline,
              const PlanRequest& request, const RowPlan& plan, Training& training);

  const Survey& start();
  void finish();
  void save_checkpoint() { state_.save_checkpoint(); }
  [[nodiscard]] const RowStore& store() const { return state_.store; }

 private:
  void run(const Stage& stage);

  const Pipeline& pipeline_;
  PipelineState state_;
};

}  // namespace flashkmeans::engine
