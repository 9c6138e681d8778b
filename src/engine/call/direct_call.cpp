#include "engine/call/direct_call.hpp"

#include <cmath>

#include "engine/memory/workspace.hpp"
#include "engine/stages/monitor.hpp"

namespace flashkmeans::engine {
namespace {

constexpr int64_t kMostDirectProblems = 1 << 14;

struct DirectArrays {
  DirectArrays(Carver& carver, const DirectStep& step)
      : workspace(carver.device(static_cast<int64_t>(step.workspace_bytes))),
        inertia(carver.pinned<double>(step.work.rows.problems)) {}

  std::byte* workspace;
  double* inertia;
};

bool asks_for_labels_alone(const Call& call, const Device& device) {
  const Tuning& tuning = call.tuning;
  const Targets& targets = call.targets;
  const bool is_tuned = tuning.kernel != Kernel::automatic || tuning.block_rows > 0 || tuning.centroid_splits > 0 ||
                        call.search == Switch::on;
  return !call.trains && !call.weighted && call.nearest == 0 && !call.has_prices() && !is_tuned &&
         call.rows.lies_where(device) && call.start.lies_where(device) && targets.labels.at_hand &&
         targets.counts.at_hand && targets.centroids.at_hand && !targets.order && targets.sink == nullptr;
}

}  // namespace

std::optional<DirectStep> DirectStep::of(Ops& ops, const RowInput& rows, const RowInput& centroids, Metric metric,
                                         bool measures) {
  auto* direct = dynamic_cast<DirectOps*>(&ops);
  const int64_t problems = rows.problems();
  const int64_t clusters = centroids.rows() / centroids.problems();
  if (direct == nullptr || metric != Metric::l2 || rows.rows() == 0 || rows.rows() > kMaxBlockRows ||
      problems > kMostDirectProblems || problems * clusters > kMaxClusters)
    return {};
  const int64_t rows_each = rows.rows() / problems;
  for (int64_t problem = 1; problem <= problems; ++problem) {
    if (rows.problem_start(problem) != problem * rows_each) return {};
  }
  const auto in_problems = [&](const RowInput& input, int64_t each) {
    RowBlock block = input.in_place(0, problems * each);
    block.problems = static_cast<int32_t>(problems);
    block.longest = static_cast<int32_t>(each);
    if (input.problems() < problems) block.problem_skew = -each * block.row_stride;
    return block;
  };
  const DirectAssignment work = {in_problems(rows, rows_each), in_problems(centroids, clusters)};
  const size_t bytes = direct->direct_workspace(work, measures);
  return bytes > 0 ? std::optional(DirectStep{direct, work, bytes}) : std::nullopt;
}

std::optional<DeviceReport> assign_directly(DeviceState& state, Collectives& comm, const Call& call) {
  Device& device = *state.backend.device;
  if (!comm.alone() || !asks_for_labels_alone(call, device)) return {};
  std::optional<DirectStep> step =
      DirectStep::of(*state.backend.ops, call.rows, call.start, call.options->metric, true);
  if (!step) return {};

  const int64_t rows = call.rows.rows();
  Monitor monitor(*call.options, comm);
  monitor.progress.phase = Phase::labelling;
  monitor.progress.rows_total = rows;
  monitor.report();
  state.budgets->begin_call({}, 0);
  const auto arrays = take_workspace<DirectArrays>(state.memory, *step);
  const Targets& targets = call.targets;
  DirectAssignment& work = step->work;
  work.labels = targets.labels.data;
  work.counts = targets.counts.data;
  work.inertia = arrays.inertia;
  work.distances = targets.distances.data;
  work.wide_centroids = targets.centroids.data;
  step->ops->assign_directly(work, arrays.workspace);
  device.synchronize(Lane::compute);
  if (std::isnan(arrays.inertia[0])) return {};

  for (int32_t problem = 0; problem < work.rows.problems; ++problem)
    targets.summaries[problem].inertia = arrays.inertia[problem];
  monitor.close_phase();
  const Bytes bytes = workspace_bytes<DirectArrays>(*step);
  return DeviceReport{{.device = device.name(),
                       .block_rows = rows,
                       .resident_rows = rows,
                       .device_bytes = bytes.device,
                       .host_bytes = bytes.host},
                      std::move(monitor.seconds)};
}

}  // namespace flashkmeans::engine
