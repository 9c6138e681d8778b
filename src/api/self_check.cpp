#include "api/self_check.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "api/devices.hpp"
#include "cpu/backend.hpp"
#include "cpu/ops.hpp"
#include "cuda/backend.hpp"
#include "engine/call/engine.hpp"

namespace flashkmeans::api {
namespace {

/// Between them, they reach every filter, skipping, the search, the tree, the lists and mini-batch training.
struct Trial {
  const char* name;
  DType type;
  int64_t rows;
  int64_t dims;
  int64_t clusters;
  int iterations = 0;
  Switch skipping = Switch::off;
  Switch search = Switch::off;
  int nearest = 0;
  bool minibatch = false;
};

constexpr std::array<Trial, 8> kTrials = {
    {{"few centroids", DType::f16, 3000, 16, 40, 2},
     {"near ties", DType::f32, 1000, 200, 200},
     {"wide rows", DType::f16, 500, 800, 100, 1},
     {"skipping", DType::f16, 2000, 64, 300, 4, Switch::on},
     {"search", DType::f32, 2000, 32, 600, 2, Switch::off, Switch::on},
     {"tree", DType::f32, 1000, 3, 300, 1, Switch::off, Switch::on},
     {"nearest", DType::f32, 1000, 48, 200, 0, Switch::off, Switch::off, 5},
     {"mini-batches", DType::f32, 2000, 160, 150, 0, Switch::off, Switch::off, 0, true}}};

struct Outcome {
  Result result;
  std::vector<int32_t> nearest;
};

/// The first rows are the centroids. Each other row lies halfway between two of them, as nearly as fp16 can.
class TrialRows {
 public:
  explicit TrialRows(const Trial& trial) : trial_(trial) {
    const RandomStream random{static_cast<uint64_t>(trial.dims)};
    const auto fraction = [&](int64_t row, int64_t j) { return random.bits(row * trial.dims + j) % 1024; };
    for (int64_t row = 0; row < trial.rows; ++row) {
      const int64_t other =
          row < trial.clusters ? row : static_cast<int64_t>(random.fork(1).bits(row) % trial.clusters);
      for (int64_t j = 0; j < trial.dims; ++j) {
        const uint64_t middle = (fraction(row % trial.clusters, j) + fraction(other, j) + j % 2) / 2;
        halves_.push_back({static_cast<uint16_t>(0x3c00 | middle)});
        floats_.push_back(to_float(halves_.back()) + static_cast<float>(random.fork(2).uniform(floats_.size())) / 2048);
      }
    }
  }

  [[nodiscard]] MatrixView first(int64_t rows) const {
    return {trial_.type == DType::f16 ? static_cast<const void*>(halves_.data()) : floats_.data(), trial_.type, rows,
            trial_.dims};
  }

  [[nodiscard]] Outcome run(const engine::BackendFactory& backend, Kernel kernel) const {
    engine::Engine engine({.tuning = {.kernel = kernel, .skipping = trial_.skipping}}, {backend});
    Outcome outcome;
    outcome.nearest.resize(trial_.rows * trial_.nearest);
    std::vector<double> distances(outcome.nearest.size());
    engine.settings.search = trial_.search;
    if (trial_.nearest > 0)
      engine.settings.nearest = {trial_.nearest, Location::host, outcome.nearest.data(), distances.data()};
    const MiniBatch method{2};
    outcome.result = engine.run(first(trial_.rows), nullptr,
                                {.start = first(trial_.clusters), .max_iter = trial_.iterations, .tol = 0}, {},
                                trial_.minibatch ? &method : nullptr);
    return outcome;
  }

  /// Replaces the labels and lists with those that the definition gives for the outcome's centroids.
  void label_by_definition(Outcome& outcome) const {
    std::vector<double> values(trial_.rows * trial_.dims);
    engine::convert_to_double(first(trial_.rows).data, trial_.type, std::ssize(values), values.data());
    std::vector<std::pair<double, int32_t>> ranking(trial_.clusters);
    for (int64_t row = 0; row < trial_.rows; ++row) {
      for (int32_t k = 0; k < trial_.clusters; ++k) {
        const double* centroid = &outcome.result.centroids[k * trial_.dims];
        ranking[k] = {squared_distance(&values[row * trial_.dims], centroid, static_cast<int>(trial_.dims)), k};
      }
      std::ranges::partial_sort(ranking, ranking.begin() + std::max(1, trial_.nearest));
      outcome.result.labels[row] = ranking[0].second;
      for (int i = 0; i < trial_.nearest; ++i) outcome.nearest[row * trial_.nearest + i] = ranking[i].second;
    }
  }

 private:
  Trial trial_;
  std::vector<Half> halves_;
  std::vector<float> floats_;
};

engine::BackendFactory cpu_with(const cpu::Kernels& kernels) {
  return [&kernels](ThreadPool& threads) {
    return engine::Backend{cpu::make_backend(threads).device, cpu::make_ops(threads, kernels)};
  };
}

/// Empty if there is none.
std::string difference(const Outcome& got, const Outcome& want) {
  const std::vector<int32_t>& labels = got.result.labels;
  const int64_t wrong = std::inner_product(labels.begin(), labels.end(), want.result.labels.begin(), int64_t{0},
                                           std::plus(), std::not_equal_to());
  if (wrong > 0) return std::to_string(wrong) + " of " + std::to_string(labels.size()) + " labels are wrong";
  if (got.result.centroids != want.result.centroids) return "the centroids differ";
  return got.nearest != want.nearest ? "the lists differ" : "";
}

DeviceCheck check_gpu(int index) {
  const gpu::CardReport card = gpu::examine(index);
  DeviceCheck found = {"cuda:" + std::to_string(index), card};
  const auto add = [&](const char* name, Kernel kernel, gpu::TensorCores use) {
    const auto backend = [=](ThreadPool& threads) { return gpu::make_backend(index, nullptr, threads, use); };
    found.paths.push_back(check_path(name, backend, kernel));
  };
  add("auto", Kernel::automatic, gpu::TensorCores::always);
  if (card.hopper) add("wgmma", Kernel::wgmma, gpu::TensorCores::always);
  add("mma", Kernel::mma, gpu::TensorCores::always);
  add("mma-k8", Kernel::mma_k8, gpu::TensorCores::always);
  add("no tensor cores", Kernel::automatic, gpu::TensorCores::never);
  return found;
}

}  // namespace

bool DeviceCheck::passes() const {
  return std::ranges::all_of(paths, [](const PathCheck& path) { return path.faults.empty(); }) &&
         (!card || std::ranges::all_of(card->findings, &gpu::ProbeFinding::passes));
}

PathCheck check_path(std::string name, const engine::BackendFactory& backend, Kernel kernel) {
  static const auto kExpected = [] {
    std::vector<std::pair<TrialRows, Outcome>> all;
    for (const Trial& trial : kTrials) {
      auto& [rows, outcome] = all.emplace_back(TrialRows(trial), Outcome());
      outcome = rows.run(cpu_with(cpu::kPortableKernels), Kernel::automatic);
      rows.label_by_definition(outcome);
    }
    return all;
  }();
  PathCheck found = {std::move(name)};
  for (size_t trial = 0; trial < kTrials.size(); ++trial) {
    const auto& [rows, expected] = kExpected[trial];
    std::string fault;
    try {
      fault = difference(rows.run(backend, kernel), expected);
      found.labels += kTrials[trial].rows;
    } catch (const Error& error) {
      fault = error.what();
    }
    if (!fault.empty()) found.faults.push_back(kTrials[trial].name + (": " + fault));
  }
  return found;
}

std::vector<DeviceCheck> check_devices(const std::string& device) {
  const bool takes_all = device == "auto" && !gpu::usable_gpus(nullptr).empty();
  const std::vector<int> gpus = DeviceChoice(takes_all ? "cuda:all" : device).gpus(std::nullopt);
  std::vector<DeviceCheck> found = {{"cpu", std::nullopt}};
  for (const cpu::Kernels* kernels : cpu::usable_kernels())
    found[0].paths.push_back(check_path(kernels->name, cpu_with(*kernels)));
  for (const int index : gpus) found.push_back(check_gpu(index));
  return found;
}

}  // namespace flashkmeans::api
