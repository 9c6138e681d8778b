#include "engine/call/engine.hpp"

#include <algorithm>
#include <new>
#include <system_error>
#include <thread>

#include "base/trace.hpp"
#include "engine/call/direct_call.hpp"

namespace flashkmeans::engine {
namespace {

/// Brackets a call on a device. The lanes are drained however it ends.
class DeviceScope {
 public:
  DeviceScope(DeviceState& state, void* stream) : state_(state) { state.backend.device->enter(stream); }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    state_.backend.device->leave();
    if (!runs) return;
    state_.memory.end_call();
    state_.budgets->end_call(succeeded);
  }

  bool runs = true;
  bool succeeded = false;

 private:
  DeviceState& state_;
};

MemoryPlan combine(const std::vector<DeviceReport>& reports) {
  MemoryPlan all = reports[0].memory;
  for (size_t member = 1; member < reports.size(); ++member) {
    const MemoryPlan& part = reports[member].memory;
    all.device.append(1, ',').append(part.device, part.device.find(':') + 1);
    all.block_rows = std::max(all.block_rows, part.block_rows);
    all.resident_rows += part.resident_rows;
    all.cached_rows += part.cached_rows;
    all.streamed_rows += part.streamed_rows;
    all.device_bytes = std::max(all.device_bytes, part.device_bytes);
    all.host_bytes += part.host_bytes;
  }
  return all;
}

std::jthread start_thread(std::function<void()> body) {
  try {
    return std::jthread(std::move(body));
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::out_of_memory, std::string("cannot start a thread for a device: ") + error.what());
  }
}

bool is_peer_failure(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const PeerFailure&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

Engine::Engine(Resources resources, const std::vector<BackendFactory>& backends) : resources_(std::move(resources)) {
  check_resources(resources_);
  const auto members = static_cast<int>(backends.size());
  if (members > kMaxLocalDevices)
    refuse("at most " + std::to_string(kMaxLocalDevices) + " devices can work in one process");
  const int threads = resources_.threads > 0 ? resources_.threads : usable_cores();
  for (const BackendFactory& backend : backends)
    devices_.push_back(std::make_unique<DeviceState>(backend, std::max(1, threads / members)));
  for (const auto& state : devices_) {
    Device& device = *state->backend.device;
    const auto namesakes = std::count_if(devices_.begin(), devices_.end(), [&](const auto& other) {
      return other->backend.device->identity() == device.identity();
    });
    state->budgets =
        std::make_unique<Budgets>(device, state->memory, resources_, Sharers{static_cast<int>(namesakes), members});
  }
}

Call Engine::prepare(const Rows& rows, const MatrixView* centroids, const Options& options, const Outputs& outputs,
                     const MiniBatch* minibatch) {
  Call call = check_call(rows, centroids, options, minibatch);
  add_settings(call, settings);
  call.tuning = resources_.tuning;
  call.rows_are_local = resources_.rows_are_local;
  call.fills_result = outputs.centroids == nullptr && (call.trains || !call.start.on_device());
  check_outputs(outputs);
  const bool uses_gpu_memory = call.rows.on_device() || call.weights.on_device() || call.start.on_device() ||
                               outputs.location == Location::device ||
                               (call.nearest > 0 && settings.nearest.location == Location::device) ||
                               (call.is_limited() && call.limit.location == Location::device);
  if (uses_gpu_memory && !devices_[0]->backend.device->reaches(Location::device))
    refuse("an input or output is in GPU memory, but the device is the CPU");
  return call;
}

void Engine::aim(Call& call, const Outputs& outputs) {
  const Device& device = *devices_[0]->backend.device;
  const auto given = [&]<class T>(T* buffer) {
    return Target<T>{buffer, buffer != nullptr && device.reaches(outputs.location)};
  };
  const auto given_or_own = [&]<class T>(T* buffer, std::vector<T>& own, int64_t count) {
    own.resize(buffer != nullptr ? 0 : count);
    return own.empty() ? given(buffer) : Target<T>{own.data(), device.reaches(Location::host)};
  };
  const int64_t clusters = call.rows.problems() * call.clusters;
  const bool has_sink = outputs.sink != nullptr;
  result_.clusters = call.clusters;
  result_.dims = call.rows.dims();
  result_.problems.assign(call.rows.problems(), {});
  if (has_sink) result_.labels.clear();
  call.targets = {.centroids = given_or_own(outputs.centroids, result_.centroids,
                                            call.fills_result ? clusters * call.rows.dims() : 0),
                  .counts = given_or_own(outputs.counts, result_.counts, call.labels ? clusters : 0),
                  .labels = given_or_own(outputs.labels, has_sink ? labels_to_group_ : result_.labels,
                                         !call.labels || (has_sink && outputs.order == nullptr) ? 0 : call.rows.rows()),
                  .distances = given(outputs.distances),
                  .order = given(outputs.order),
                  .offsets = given(outputs.offsets),
                  .sink = outputs.sink,
                  .sink_wants_distances = has_sink && outputs.sink->wants_distances(),
                  .sink_turn = &sink_turn_,
                  .summaries = result_.problems.data()};
  call.targets.prices = {call.limit.prices};
  if (call.nearest == 0) return;
  const Nearest& nearest = settings.nearest;
  check_outputs(nearest);
  const bool at_hand = nearest.sink == nullptr && device.reaches(nearest.location);
  call.targets.nearest = {{nearest.centroids, at_hand}, {nearest.distances, at_hand}, nearest.sink};
}

DeviceReport Engine::serve(int member, ThreadGroup* group, const Call& call) {
  DeviceState& state = *devices_[member];
  Device& device = *state.backend.device;
  Collectives comm(resources_.communicator, group, member);
  try {
    // A stream belongs to one GPU.
    void* stream = member == 0 || device.name() == devices_[0]->backend.device->name() ? resources_.stream : nullptr;
    DeviceScope scope(state, stream);
    // Host memory is read outside the lanes, and the stream may still be writing it.
    const bool reads_host = !call.rows.on_device() || (call.weighted && !call.weights.on_device()) ||
                            (call.given > 0 && !call.start.on_device());
    if (reads_host) device.synchronize(Lane::compute);
    const bool has_budget = resources_.device_memory > 0 || resources_.host_memory > 0;
    std::optional<DeviceReport> report = has_budget ? std::nullopt : assign_directly(state, comm, call);
    if (!report) report = schedule(state, comm, call, Mode::run);
    scope.succeeded = true;
    return *std::move(report);
  } catch (...) {
    comm.fail();
  }
}

std::vector<DeviceReport> Engine::serve_together(const Call& call) {
  const auto members = static_cast<int>(devices_.size());
  ThreadGroup group(members);
  std::vector<DeviceReport> reports(members);
  std::vector<std::exception_ptr> failures(members);
  const auto take_part = [&](int member) {
    try {
      reports[member] = serve(member, &group, call);
    } catch (...) {
      failures[member] = std::current_exception();
    }
  };
  {
    std::mutex gate;
    bool all_started = false;  // If a thread cannot start, the others must not wait for it.
    std::vector<std::jthread> threads;
    before_meeting(resources_.communicator, [&] {
      const std::lock_guard closed(gate);
      for (int member = 1; member < members; ++member) {
        threads.push_back(start_thread([&, member] {
          {
            const std::lock_guard passing(gate);
          }
          if (all_started) take_part(member);
        }));
      }
      all_started = true;
    });
    take_part(0);
  }
  std::erase(failures, nullptr);
  if (failures.empty()) return reports;
  const auto cause = std::find_if_not(failures.begin(), failures.end(), is_peer_failure);
  std::rethrow_exception(cause != failures.end() ? *cause : failures[0]);
}

Result& Engine::run(const Rows& rows, const MatrixView* centroids, const Options& given, const Outputs& outputs,
                    const MiniBatch* minibatch) {
  const std::optional<Options> adapted =
      minibatch != nullptr ? std::optional(options_for(given, *minibatch)) : std::nullopt;
  const Options& options = adapted ? *adapted : given;
  const TraceRange range(centroids == nullptr ? "fit" : "assign");
  try {
    const Call call = before_meeting(resources_.communicator, [&] {
      Call checked = prepare(rows, centroids, options, outputs, minibatch);
      // A result that exceeds the budget by itself is refused before it is made.
      if (checked.fills_result && resources_.host_memory > 0 && 8 * checked.centroid_values() > resources_.host_memory)
        plan(checked);
      aim(checked, checked.labels ? outputs : Outputs{outputs.location, outputs.centroids});
      return checked;
    });
    std::vector<DeviceReport> reports;
    if (devices_.size() > 1) {
      reports = serve_together(call);
    } else {
      reports.push_back(serve(0, nullptr, call));
    }
    result_.memory = combine(reports);
    result_.seconds = std::move(reports[0].seconds);
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::out_of_memory, "the host is out of memory; try a smaller host memory budget");
  }
  return result_;
}

MemoryPlan Engine::memory_plan(const Rows& rows, const Options& options, const MiniBatch* minibatch) {
  return plan(prepare(rows, nullptr, minibatch != nullptr ? options_for(options, *minibatch) : options, {}, minibatch));
}

MemoryPlan Engine::plan(const Call& call) {
  const auto members = static_cast<int>(devices_.size());
  ThreadGroup group(members);
  std::vector<DeviceReport> reports;
  for (int member = 0; member < members; ++member) {
    Collectives comm(resources_.communicator, members > 1 ? &group : nullptr, member);
    DeviceScope scope(*devices_[member], nullptr);
    scope.runs = false;
    reports.push_back(schedule(*devices_[member], comm, call, Mode::plan_only));
  }
  return combine(reports);
}

}  // namespace flashkmeans::engine
