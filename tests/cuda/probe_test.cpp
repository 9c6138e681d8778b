// The probe passes every card that docs/bound.md allows for, and no other.
#include "cuda/probe.hpp"

#include <gtest/gtest.h>

#include "api/self_check.hpp"
#include "cuda/backend.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::gpu {
namespace {

using kernels::ProbeCase;

/// A tensor core as docs/bound.md describes it.
struct CardModel {
  int terms = 16;
  int kept_bits = 25;
  bool flushes_subnormals = false;

  [[nodiscard]] float step(const ProbeCase& step, bool shortened) const {
    const auto operand = [&](Half value) {
      if (shortened) return to_double(ProbeCase::shortened(value));
      return flushes_subnormals && (value.bits & 0x7c00) == 0 ? 0 : to_double(value);
    };
    const auto exponent = [](Half value) { return std::max(value.bits >> 10 & 31, 1) - 15; };
    const auto cut = [](double value, int place) { return std::ldexp(std::trunc(std::ldexp(value, -place)), place); };
    double sum = step.start();
    for (int first = 0; first < kernels::kProbeDepth; first += terms) {
      int largest = sum != 0 ? std::ilogb(sum) : -126;
      for (int place = first; place < first + terms; ++place)
        largest = std::max(largest, exponent(step.value(place)) + exponent(step.factor()));
      sum = cut(sum, largest - kept_bits);
      for (int place = first; place < first + terms; ++place)
        sum += cut(operand(step.value(place)) * operand(step.factor()), largest - kept_bits);
      if (sum != 0) sum = cut(sum, std::ilogb(sum) - 23);
    }
    return static_cast<float>(sum);
  }

  [[nodiscard]] std::vector<kernels::ProbeAnswer> answers() const {
    std::vector<kernels::ProbeAnswer> all;
    for (int index = 0; index < kernels::kProbeCases; ++index) {
      const ProbeCase one(index);
      int32_t product = one.adds_codes() ? ProbeCase::kCodeStart : 0;
      for (int j = 0; j < ProbeCase::kCodeDepth; ++j)
        product +=
            static_cast<int8_t>(one.row_codes() >> j % 4 * 8) * static_cast<int8_t>(one.column_codes() >> j % 4 * 8);
      const float sum = step(one, false);
      all.push_back({sum, sum, sum, product, product, step(one, true)});
    }
    return all;
  }
};

std::string failures(std::span<const kernels::ProbeAnswer> answers, bool hopper) {
  std::string names;
  for (const ProbeFinding& finding : judge_probe(answers, hopper))
    names += finding.passes() ? "" : finding.instruction + ";";
  return names;
}

TEST(Probe, PassesTheModelsOfKnownCardsAndNearlyReachesTheirBounds) {
  const auto hopper = CardModel{16, 25}.answers();
  EXPECT_EQ(failures(hopper, true), "");
  EXPECT_GT(judge_probe(hopper, true)[3].error, 3.9);
  EXPECT_GT(judge_probe(hopper, true)[5].error, 3.9);
  const auto ampere = CardModel{8, 24}.answers();
  EXPECT_EQ(failures(ampere, false), "");
  EXPECT_GT(judge_probe(ampere, false)[0].error, 7.9);
}

TEST(Probe, FailsOneBitFewerAndFlushedSubnormals) {
  EXPECT_EQ(failures(CardModel{16, 24}.answers(), true), "fp16 wgmma;bf16 wgmma;");
  for (const CardModel card : {CardModel{16, 23}, CardModel{8, 23}, CardModel{16, 13}, CardModel{16, 25, true}})
    EXPECT_EQ(failures(card.answers(), false), "fp16 mma.sync;fp16 mma.sync k8;") << card.kept_bits;
}

TEST(Probe, FailsOneNanOrOneWrongInteger) {
  auto answers = CardModel().answers();
  answers[77].mma_k8 = NAN;
  ++answers[4000].codes_by_wgmma;
  EXPECT_EQ(failures(answers, true), "fp16 mma.sync k8;int8 wgmma;");
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs.
TEST(Probe, EachGpuIsJudgedOnceAndAFailureIsNotedOnce) {
  int probes = 0;
  const auto trusts = [&](int index, int kept_bits) {
    return trusts_tensor_cores(index, [&] {
      ++probes;
      return judge_probe(CardModel{16, kept_bits}.answers(), false);
    });
  };
  take_notes();
  unsetenv("FLASHKMEANS_TENSOR_CORES");
  EXPECT_TRUE(trusts(100, 25));
  EXPECT_FALSE(trusts(101, 22));
  EXPECT_FALSE(trusts(101, 25));
  const std::vector<std::string> notes = take_notes();
  ASSERT_EQ(notes.size(), 1U);
  EXPECT_TRUE(notes[0].starts_with("cuda:101 runs without its tensor cores")) << notes[0];
  EXPECT_TRUE(take_notes().empty());

  setenv("FLASHKMEANS_TENSOR_CORES", "on", 1);
  EXPECT_TRUE(trusts(102, 22));
  setenv("FLASHKMEANS_TENSOR_CORES", "off", 1);
  EXPECT_FALSE(trusts(103, 25));
  EXPECT_EQ(take_notes().size(), 1U);
  setenv("FLASHKMEANS_TENSOR_CORES", "no", 1);
  EXPECT_THROW(trusts(104, 25), Error);
  unsetenv("FLASHKMEANS_TENSOR_CORES");
  EXPECT_EQ(probes, 2);
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(Probe, ACardThatFailedGetsNoKernelWithTensorCores) {
  for (const Kernel kernel : {Kernel::automatic, Kernel::wgmma, Kernel::mma, Kernel::mma_k8}) {
    for (const int32_t size : {16, 1000}) {
      const engine::Shape shape = {
          .dims = size, .clusters = size, .rows = 1 << 30, .tuning = {.kernel = kernel}, .search = Switch::on};
      const Tiling tiling = choose_tiling(shape, {.hopper = true, .multiprocessors = 132, .tensor_cores = false});
      EXPECT_EQ(tiling.filter, Filter::plain);
      EXPECT_EQ(tiling.search_depth, 0);
      EXPECT_EQ(tiling.format.centroids, kernels::kGroupCentroids);
      EXPECT_FALSE(tiling.format.for_wgmma || tiling.has_allowances);
    }
  }
}

TEST(ProbeOnGpu, ThisCardPassesWithEveryKernelPath) {
  SKIP_WITHOUT_A_GPU();
  const api::DeviceCheck check = api::check_devices("cuda").at(1);
  ASSERT_TRUE(check.card);
  const std::vector<ProbeFinding> findings = check.card.value_or(CardReport()).findings;
  for (const ProbeFinding& finding : findings) EXPECT_LE(finding.error, finding.allowed) << finding.instruction;
  EXPECT_GT(findings.at(0).error, 0.4) << "no float32 sum is that exact";
  for (const api::PathCheck& path : check.paths) EXPECT_EQ(path.faults, std::vector<std::string>()) << path.path;
}

}  // namespace
}  // namespace flashkmeans::gpu
