// A quantizer's bits do not depend on where its rows live, on budgets, or on devices and ranks.
#include "cpu/backend.hpp"
#include "cpu/quantizer_ops.hpp"
#include "engine/call/partition.hpp"
#include "engine/errors.hpp"
#include "engine/harness.hpp"
#include "quantize/encoding/encode.hpp"
#include "quantize/training/codebook_fits.hpp"
#include "quantize/training/train.hpp"

namespace flashkmeans::test {
namespace {

/// The CPU's arithmetic, in its turn on a simulated GPU's compute lane.
class QuantizerOpsInTurn final : public engine::QuantizerOps {
 public:
  explicit QuantizerOpsInTurn(engine::DeviceState& state)
      : device_(*state.backend.device), cpu_(cpu::make_quantizer_ops(state.threads)) {}

  void for_each(int64_t rows, int32_t parts, const quantize::Step& step) override {
    in_turn().for_each(rows, parts, step);
  }
  void multiply(const quantize::MatrixProduct<float>& product) override { in_turn().multiply(product); }
  void multiply(const quantize::MatrixProduct<double>& product) override { in_turn().multiply(product); }
  void extend(const quantize::BeamLevel& level) override { in_turn().extend(level); }

 private:
  engine::QuantizerOps& in_turn() {
    device_.synchronize(engine::Lane::compute);
    return *cpu_;
  }

  engine::Device& device_;
  std::unique_ptr<engine::QuantizerOps> cpu_;
};

struct QuantizerJob {
  const char* name;
  QuantizerKind kind;
  int beam = 1;
  int refine = 0;
  bool rotate = false;
  bool coarse = false;
  int64_t sample = 0;
  double balance = 0;
};

class QuantizerPlacement : public ::testing::TestWithParam<QuantizerJob> {
 protected:
  static constexpr int64_t kCount = 3000;

  struct Outcome {
    std::vector<double> centroids;
    std::vector<double> rotation;
    std::vector<uint8_t> codes = std::vector<uint8_t>(kCount * 3);
    QuantizerStats stats;
    bool operator==(const Outcome& other) const {
      return centroids == other.centroids && rotation == other.rotation && codes == other.codes &&
             stats.error == other.stats.error && stats.counts == other.stats.counts;
    }
  };

  enum class From { source, host, device };

  Outcome run(const Resources& resources, int gpu_count = 0, From from = From::source) {
    const QuantizerJob& job = GetParam();
    Outcome outcome;
    Rig rig({}, gpu_count);
    std::vector<engine::BackendFactory> backends;
    for (SimulatedGpu& gpu : rig.gpus) backends.push_back(gpu.factory());
    if (gpu_count == 0) backends.emplace_back(cpu::make_backend);
    quantize::Hardware hardware(resources, backends,
                                [](auto& state) { return std::make_unique<QuantizerOpsInTurn>(state); });
    const Rows rows = from == From::source ? Rows(source_)
                      : from == From::host ? source_.in_memory()
                                           : rig.lend(source_);

    quantize::Model model({job.kind, values_.dims, 3, 9});
    model.set_beam(job.beam);
    if (job.coarse) model.set_coarse(some_rows(values_, 11).values);
    Options options{.max_iter = 2, .sample = job.sample};
    if (job.sample > 0) options.weights = weights_.view();
    quantize::Call::run(hardware, options, resources.communicator, [&](quantize::Call& call) {
      model = quantize::train(call, model, rows, options,
                              {.rotate = job.rotate, .refine = job.refine, .balance = job.balance});
    });
    quantize::Call::run(hardware, {}, nullptr, [&](quantize::Call& call) {
      quantize::encode(call, model, rows, {.codes = outcome.codes.data(), .stats = &outcome.stats},
                       [&](const engine::Shard& shard) { return quantize::balanced_codes(call, model, shard); });
    });
    outcome.centroids = model.centroids;
    outcome.rotation = model.rotation;
    if (gpu_count > 0 && resources.device_memory > 0) {
      EXPECT_LE(rig.gpu().counters.peak_bytes[0], resources.device_memory);
    }
    return outcome;
  }

  /// What a refusal advises.
  Resources least(int gpu_count) {
    try {
      run({.device_memory = 1, .host_memory = 1, .threads = 2}, gpu_count);
    } catch (const engine::BudgetError& refusal) {
      return {.device_memory = refusal.device.needed, .host_memory = refusal.host.needed, .threads = 2};
    }
    ADD_FAILURE() << "one byte was enough";
    return {};
  }

  Random random_{5};
  Matrix values_ = blobs_of(DType::f32, kCount, 18, 7, random_);
  Matrix weights_ = [this] {
    Matrix weights(kCount, 1);
    for (double& weight : weights.values) weight = random_.uniform();
    return weights;
  }();
  CountingSource source_{values_, DType::f32};
};

TEST_P(QuantizerPlacement, ChangesNoBit) {
  source_.chunk_rows = 70;
  const Outcome want = run({.threads = 1}, 0, From::host);
  EXPECT_TRUE(run({.threads = 3}) == want);
  EXPECT_TRUE(run(least(0)) == want);
  EXPECT_TRUE(run(least(1), 1) == want);
  EXPECT_TRUE(run({.tuning = {.block_rows = 257}}, 1, From::host) == want);
  EXPECT_TRUE(run({}, 1, From::device) == want);
  EXPECT_TRUE(run({}, 2) == want);
  Resources small = least(0);
  small.host_memory += engine::Partition::kSharedBytes;
  for (const auto& error : on_ranks(3, [&](Communicator& ranks) {
         Resources own = ranks.rank() == 1 ? small : Resources{.threads = 1};
         own.communicator = &ranks;
         EXPECT_TRUE(run(own) == want);
       }))
    EXPECT_FALSE(error) << error->what();
}

TEST_P(QuantizerPlacement, AFailedReadEndsAllRanks) {
  for (const int64_t reads : {1, 3}) {
    std::atomic<int64_t> left = reads;
    source_.before_read = [&](int64_t first, int64_t count) {
      if (first + count > kCount - 100 && --left <= 0) throw Error(ErrorCode::io, "the disk failed");
    };
    const auto errors = on_ranks(2, [&](Communicator& ranks) { run({.threads = 1, .communicator = &ranks}); });
    EXPECT_TRUE(is_error(errors[1], ErrorCode::io, "the disk failed"));
    EXPECT_TRUE(errors[0]);
  }
}

INSTANTIATE_TEST_SUITE_P(, QuantizerPlacement,
                         ::testing::Values(QuantizerJob{"product", QuantizerKind::product},
                                           QuantizerJob{"residual", QuantizerKind::residual, 1, 1},
                                           QuantizerJob{"beam", QuantizerKind::residual, 4, 3, false, true, 2500},
                                           QuantizerJob{"coarse", QuantizerKind::product, 1, 1, false, true},
                                           QuantizerJob{"balanced", QuantizerKind::residual, 1, 0, false, true, 0, 1.1},
                                           QuantizerJob{"rotated", QuantizerKind::product, 1, 1, true, true, 200}),
                         [](const auto& job) { return job.param.name; });

}  // namespace
}  // namespace flashkmeans::test
