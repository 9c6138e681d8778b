#include <optional>

#include "api/devices.hpp"
#include "cuda/backend.hpp"
#include "engine/call/engine.hpp"
#include "engine/stages/minibatch/schedule.hpp"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans {
namespace {

/// The one GPU that holds all of a call's device memory, if it has any.
std::optional<int> gpu_of_call(const Rows& rows, const MatrixView& centroids, const Options& options,
                               const Outputs& outputs, const engine::PlanSettings& settings) {
  const Nearest& nearest = settings.nearest;
  api::HoldingGpu gpu;
  gpu.add(rows, "the rows");
  gpu.add(options.weights, "the weights");
  gpu.add(centroids, "the centroids");
  for (const void* output : std::initializer_list<const void*>{outputs.centroids, outputs.counts, outputs.labels,
                                                               outputs.distances, outputs.order, outputs.offsets})
    gpu.add(output, outputs.location, "the outputs");
  gpu.add(nearest.centroids, nearest.location, "the nearest centroids");
  gpu.add(nearest.distances, nearest.location, "the nearest distances");
  gpu.add(settings.limit.prices, settings.limit.location, "the prices");
  return gpu.index;
}

}  // namespace

struct Plan::State {
  explicit State(const Resources& given) : resources(given), choice(given.device) { engine::check_resources(given); }

  engine::Engine& engine_for(const Rows& rows, const MatrixView& centroids, const Options& options,
                             const Outputs& outputs) {
    engine::Engine& chosen = engine_on(choice.gpus(gpu_of_call(rows, centroids, options, outputs, settings)));
    chosen.settings = settings;
    return chosen;
  }

  engine::Engine& engine_on(std::vector<int> wanted) {
    if (engine && wanted == gpus) return *engine;
    engine.emplace(resources, api::backends_for(wanted, resources.allocator));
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
  std::vector<double> given_prices;
  api::DeviceChoice choice;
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

void Plan::set_size_limit(const SizeLimit& limit) { state_->settings.limit = limit; }

void Plan::set_prices(std::span<const double> prices) {
  state_->given_prices = std::vector(prices.begin(), prices.end());
  state_->settings.prices = state_->given_prices;
}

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

double default_epochs(int64_t rows, int64_t /*dims*/, int64_t clusters, const SizeLimit& limit) {
  return engine::Schedule::default_epochs(rows, clusters, limit.max_size > 0 || limit.balance > 0);
}

Result assign(const Rows& rows, const MatrixView& centroids, const Options& options, const Resources& resources,
              const Outputs& outputs) {
  Plan plan(resources);
  return std::move(const_cast<Result&>(plan.assign(rows, centroids, options, outputs)));
}

std::vector<GpuInfo> list_gpus(std::string* why_none) { return gpu::usable_gpus(why_none); }

}  // namespace flashkmeans
