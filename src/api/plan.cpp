#include <algorithm>
#include <charconv>
#include <optional>

#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "engine/call/engine.hpp"
#include "engine/stages/minibatch/schedule.hpp"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans {
namespace {

using engine::refuse;

struct DeviceChoice {
  enum class Kind { automatic, cpu, any_gpu, all_gpus, listed };
  Kind kind = Kind::automatic;
  std::vector<int> gpus;
};

DeviceChoice parse_device(const std::string& name) {
  using enum DeviceChoice::Kind;
  if (name == "auto") return {automatic, {}};
  if (name == "cpu") return {cpu, {}};
  if (name == "cuda") return {any_gpu, {}};
  if (name == "cuda:all") return {all_gpus, {}};
  DeviceChoice choice{listed, {}};
  const char* end = name.data() + name.size();
  for (const char* next = name.starts_with("cuda:") ? name.data() + 5 : end; next != end;) {
    int index = 0;
    const auto [stop, error] = std::from_chars(next, end, index);
    if (error != std::errc() || index < 0 || (stop != end && *stop != ',')) break;
    choice.gpus.push_back(index);
    if (stop == end) return choice;
    next = stop + 1;
  }
  refuse("the device \"" + name + "\" is unknown; use auto, cpu, cuda, cuda:1, cuda:0,1 or cuda:all");
}

/// The one GPU that holds all of a call's device memory, if it has any.
std::optional<int> gpu_of_call(const Rows& rows, const MatrixView& centroids, const Options& options,
                               const Outputs& outputs, const Nearest& nearest) {
  std::optional<int> gpu;
  const auto add = [&](const void* memory, Location location, const char* name) {
    if (memory == nullptr || location != Location::device) return;
    const std::optional<int> holder = gpu::gpu_holding(memory);
    if (!holder) refuse(std::string(name) + " are said to be on a device, but no GPU holds them");
    if (gpu && gpu != holder) refuse(std::string(name) + " are on another GPU than the other arguments");
    gpu = holder;
  };
  const auto add_input = [&](const Rows& input, const char* name) {
    const MatrixView view = input.source != nullptr ? input.source->view().value_or(MatrixView{}) : input.view;
    add(view.data, view.location, name);
  };
  add_input(rows, "the rows");
  add_input(options.weights, "the weights");
  add_input(centroids, "the centroids");
  for (const void* output : std::initializer_list<const void*>{outputs.centroids, outputs.counts, outputs.labels,
                                                               outputs.distances, outputs.order, outputs.offsets})
    add(output, outputs.location, "the outputs");
  add(nearest.centroids, nearest.location, "the nearest centroids");
  add(nearest.distances, nearest.location, "the nearest distances");
  return gpu;
}

/// Empty means the CPU.
std::vector<int> gpus_without_hint(const DeviceChoice& choice) {
  using enum DeviceChoice::Kind;
  if (choice.kind == cpu || choice.kind == listed) return choice.gpus;
  std::string why_none;
  std::vector<int> gpus;
  for (const GpuInfo& info : gpu::usable_gpus(&why_none)) {
    if (gpus.empty() || choice.kind == all_gpus) gpus.push_back(info.index);
  }
  if (gpus.empty() && choice.kind != automatic) throw Error(ErrorCode::device, "there is no usable GPU: " + why_none);
  return gpus;
}

}  // namespace

struct Plan::State {
  explicit State(const Resources& given) : resources(given), choice(parse_device(given.device)) {
    engine::check_resources(given);
  }

  std::vector<int> choose_gpus(std::optional<int> holder) {
    using enum DeviceChoice::Kind;
    if (holder && (choice.kind == automatic || choice.kind == any_gpu)) return std::vector<int>(1, *holder);
    if (!default_gpus) default_gpus = gpus_without_hint(choice);
    if (holder && std::any_of(default_gpus->begin(), default_gpus->end(), [&](int gpu) { return gpu != *holder; }))
      refuse("an argument is on GPU " + std::to_string(*holder) + ", but the device is " + resources.device);
    return *default_gpus;
  }

  engine::Engine& engine_for(const Rows& rows, const MatrixView& centroids, const Options& options,
                             const Outputs& outputs) {
    engine::Engine& chosen = engine_on(choose_gpus(gpu_of_call(rows, centroids, options, outputs, settings.nearest)));
    chosen.settings = settings;
    return chosen;
  }

  engine::Engine& engine_on(std::vector<int> wanted) {
    if (engine && wanted == gpus) return *engine;
    std::vector<engine::BackendFactory> backends;
    backends.reserve(wanted.size());
    for (const int index : wanted)
      backends.emplace_back([this, index](ThreadPool&) { return gpu::make_backend(index, resources.allocator); });
    if (wanted.empty()) backends.emplace_back(cpu::make_backend);
    engine.emplace(resources, backends);
    gpus = std::move(wanted);
    return *engine;
  }

  Result& run(const Rows& rows, const MatrixView* centroids, const Options& options, const Outputs& outputs,
              const MiniBatch* minibatch = nullptr) {
    const auto choose = [&]() -> engine::Engine& {
      return engine_for(rows, centroids != nullptr ? *centroids : options.start, options, outputs);
    };
    return engine::before_meeting(resources.communicator, choose).run(rows, centroids, options, outputs, minibatch);
  }

  Resources resources;
  engine::PlanSettings settings;
  DeviceChoice choice;
  std::optional<std::vector<int>> default_gpus;
  std::vector<int> gpus;
  std::optional<engine::Engine> engine;
};

Plan::Plan(const Resources& resources) : state_(std::make_unique<State>(resources)) {}
Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

const Result& Plan::fit(const Rows& rows, const Options& options, const Outputs& outputs) {
  return state_->run(rows, nullptr, options, outputs);
}

const Result& Plan::fit_minibatch(const Rows& rows, const Options& options, const MiniBatch& method,
                                  const Outputs& outputs) {
  return state_->run(rows, nullptr, options, outputs, &method);
}

const Result& Plan::assign(const Rows& rows, const MatrixView& centroids, const Options& options,
                           const Outputs& outputs) {
  return state_->run(rows, &centroids, options, outputs);
}

MemoryPlan Plan::memory_plan(const Rows& rows, const Options& options) {
  return state_->engine_for(rows, options.start, options, {}).memory_plan(rows, options);
}

MemoryPlan Plan::minibatch_memory_plan(const Rows& rows, const Options& options, const MiniBatch& method) {
  return state_->engine_for(rows, options.start, options, {}).memory_plan(rows, options, &method);
}

void Plan::set_stream(void* stream) {
  state_->resources.stream = stream;
  if (state_->engine) state_->engine->set_stream(stream);
}

void Plan::set_nearest(const Nearest& nearest) { state_->settings.nearest = nearest; }

void Plan::set_search(Switch search) { state_->settings.search = search; }

// The plan ends here, so its result can be moved rather than copied.
Result fit(const Rows& rows, const Options& options, const Resources& resources, const Outputs& outputs) {
  Plan plan(resources);
  return std::move(const_cast<Result&>(plan.fit(rows, options, outputs)));
}

Result fit_minibatch(const Rows& rows, const Options& options, const MiniBatch& method, const Resources& resources,
                     const Outputs& outputs) {
  Plan plan(resources);
  return std::move(const_cast<Result&>(plan.fit_minibatch(rows, options, method, outputs)));
}

double default_epochs(int64_t rows, int64_t /*dims*/, int64_t clusters) {
  return engine::Schedule::default_epochs(rows, clusters);
}

Result assign(const Rows& rows, const MatrixView& centroids, const Options& options, const Resources& resources,
              const Outputs& outputs) {
  Plan plan(resources);
  return std::move(const_cast<Result&>(plan.assign(rows, centroids, options, outputs)));
}

std::vector<GpuInfo> list_gpus(std::string* why_none) { return gpu::usable_gpus(why_none); }

}  // namespace flashkmeans
