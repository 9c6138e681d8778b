#include "flashkmeans/quantizers.hpp"

#include <optional>

#include "api/devices.hpp"
#include "cpu/quantizer_ops.hpp"
#include "cuda/backend.hpp"
#include "engine/call/engine.hpp"
#include "quantize/encoding/decode.hpp"
#include "quantize/encoding/encode.hpp"
#include "quantize/training/codebook_fits.hpp"
#include "quantize/training/train.hpp"

namespace flashkmeans {

using quantize::Call;
using quantize::require;

struct Quantizer::State {
  State(const QuantizerShape& shape, const Resources& given) : model(shape), resources(given), choice(given.device) {
    engine::check_resources(given);
  }

  /// No GPUs mean the CPU.
  quantize::Hardware& hardware_on(const std::vector<int>& wanted) {
    std::optional<quantize::Hardware>& kept = wanted.empty() ? on_cpu : on_gpus;
    if (!kept || (!wanted.empty() && wanted != gpus)) {
      kept.emplace(resources, api::backends_for(wanted, resources.allocator), [&](engine::DeviceState& state) {
        return wanted.empty() ? cpu::make_quantizer_ops(state.threads) : gpu::make_quantizer_ops(*state.backend.device);
      });
      if (!wanted.empty()) gpus = wanted;
    }
    kept->resources.stream = resources.stream;
    return *kept;
  }

  quantize::Model model;
  Resources resources;
  api::DeviceChoice choice;
  std::vector<int> gpus;
  std::optional<quantize::Hardware> on_gpus;
  std::optional<quantize::Hardware> on_cpu;  ///< Codes in host memory are decoded there.
};

Quantizer::Quantizer(const QuantizerShape& shape, const Resources& resources)
    : state_(std::make_unique<State>(shape, resources)) {}
Quantizer::Quantizer(Quantizer&&) noexcept = default;
Quantizer& Quantizer::operator=(Quantizer&&) noexcept = default;
Quantizer::~Quantizer() = default;

void Quantizer::train(const Rows& rows, const Options& options) { train_with(rows, options, {}); }

void Quantizer::train_minibatch(const Rows& rows, const Options& options, const MiniBatch& method) {
  train_with(rows, options, {.minibatch = method});
}

void Quantizer::train_with(const Rows& rows, const Options& options, const QuantizerTraining& training) {
  Communicator* ranks = state_->resources.communicator;
  quantize::Hardware& hardware = engine::before_meeting(ranks, [&]() -> quantize::Hardware& {
    api::HoldingGpu gpu;
    gpu.add(rows, "the rows");
    gpu.add(options.weights, "the weights");
    gpu.add(options.start, "the centroids");
    return state_->hardware_on(state_->choice.gpus(gpu.index));
  });
  std::optional<quantize::Model> trained;
  Call::run(hardware, options, ranks,
            [&](Call& call) { trained = quantize::train(call, state_->model, rows, options, training); });
  state_->model = std::move(*trained);
}

void Quantizer::encode(const Rows& rows, void* codes, const std::function<bool(const Progress&)>& on_progress) {
  require(codes != nullptr || (rows.source != nullptr ? rows.source->rows() : rows.view.rows) == 0, "codes is null");
  encode_to(rows, {.codes = codes}, on_progress);
}

void Quantizer::encode_to(const Rows& rows, const CodeOutputs& outputs,
                          const std::function<bool(const Progress&)>& on_progress) {
  const Resources& resources = state_->resources;
  const bool is_collective = outputs.stats != nullptr || state_->model.balance.ratio > 0;
  Communicator* ranks = is_collective && resources.rows_are_local ? resources.communicator : nullptr;
  quantize::Hardware& hardware = engine::before_meeting(ranks, [&]() -> quantize::Hardware& {
    api::HoldingGpu gpu;
    gpu.add(rows, "the rows");
    for (const void* output : std::initializer_list<const void*>{outputs.codes, outputs.labels}) {
      require(!gpu.index || output == nullptr || gpu::gpu_holding(output) == gpu.index,
              "codes must be on the GPU that holds the rows");
    }
    return state_->hardware_on(state_->choice.gpus(gpu.index));
  });
  Call::run(hardware, {.on_progress = on_progress}, ranks, [&](Call& call) {
    const quantize::Model& model = state_->model;
    const quantize::JointCodes balanced = [&](const engine::Shard& shard) {
      return quantize::balanced_codes(call, model, shard);
    };
    quantize::encode(call, model, rows, outputs, balanced);
  });
}

void Quantizer::decode(const void* codes, int64_t rows, DType type, void* out, Location location) {
  decode_from({.codes = codes, .rows = rows, .location = location}, type, out);
}

void Quantizer::decode_from(const Codes& codes, DType type, void* out) {
  std::vector<int> gpus;
  if (codes.location == Location::device && codes.rows > 0 && codes.codes != nullptr) {
    const std::optional<int> holder = gpu::gpu_holding(codes.codes);
    require(holder.has_value(), "the memory is said to be on a device, but no GPU holds it");
    for (const void* other : std::initializer_list<const void*>{codes.labels, out})
      require(other == nullptr || gpu::gpu_holding(other) == holder,
              "out and labels must be on the GPU that holds the codes");
    gpus.push_back(*holder);
  }
  Call::run(state_->hardware_on(gpus), {}, nullptr,
            [&](Call& call) { quantize::decode(call, state_->model, codes, type, out); });
}

const QuantizerShape& Quantizer::shape() const { return state_->model.shape; }
std::span<const double> Quantizer::centroids() const { return state_->model.centroids; }
std::span<const double> Quantizer::rotation() const { return state_->model.rotation; }
CodeBalance Quantizer::balance() const { return state_->model.balance; }

void Quantizer::set_centroids(std::span<const double> centroids) { state_->model.set_centroids(centroids); }
void Quantizer::set_sizes(std::span<const int64_t> sizes) { state_->model.set_sizes(sizes); }
void Quantizer::set_beam(int beam) { state_->model.set_beam(beam); }
void Quantizer::set_coarse_centroids(std::span<const double> centroids) { state_->model.set_coarse(centroids); }
void Quantizer::set_rotation(std::span<const double> rotation) { state_->model.set_rotation(rotation); }
void Quantizer::set_balance(const CodeBalance& balance) { state_->model.set_balance(balance); }
void Quantizer::set_stream(void* stream) { state_->resources.stream = stream; }

}  // namespace flashkmeans
