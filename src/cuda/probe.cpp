#include "cuda/probe.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "assign/bound.hpp"
#include "cuda/backend.hpp"
#include "cuda/device.hpp"

namespace flashkmeans::gpu {
namespace {

using kernels::ProbeCase;

/// Of a step's allowance, what the float32 sum behind a row's norm may take.
constexpr double kUnitsForTheNorm = 0.5;

struct ExactStep {
  double sum = 0;
  double unit = 0;  ///< 2^-23 of the largest partial sum, in whatever order a card adds.
};

ExactStep exact_step(const ProbeCase& step, bool shortened) {
  const auto wide = [&](Half operand) {
    return shortened ? to_double(ProbeCase::shortened(operand)) : to_double(operand);
  };
  const auto as_aligned = [](double operand) { return std::max<double>(std::abs(operand), kernels::kSmallestNormal); };
  const double factor = wide(step.factor());
  double sum = step.start();
  double positive = std::max(sum, 0.0);
  double negative = std::max(-sum, 0.0);
  for (int place = 0; place < kernels::kProbeDepth; ++place) {
    const double value = wide(step.value(place));
    sum += value * factor;
    (value * factor > 0 ? positive : negative) += as_aligned(value) * as_aligned(factor);
  }
  return {sum, std::max(positive, negative) * 0x1p-23};
}

double exact_code_product(const ProbeCase& step) {
  double four = 0;
  for (int shift = 0; shift < 32; shift += 8)
    four += static_cast<int8_t>(step.row_codes() >> shift) * static_cast<int8_t>(step.column_codes() >> shift);
  return (step.adds_codes() ? ProbeCase::kCodeStart : 0) + four * ProbeCase::kCodeDepth / 4;
}

struct Verdicts {
  std::mutex mutex;
  std::map<int, bool> trusted;
  std::vector<std::string> notes;
};

Verdicts& verdicts() {
  static Verdicts all;
  return all;
}

/// Empty if they may be used.
std::string objection(const std::function<std::vector<ProbeFinding>()>& findings) {
  const char* given = std::getenv("FLASHKMEANS_TENSOR_CORES");  // NOLINT(concurrency-mt-unsafe): we never set any.
  const std::string setting = given != nullptr && *given != 0 ? given : "auto";
  if (setting == "on") return "";
  if (setting == "off") return "FLASHKMEANS_TENSOR_CORES is off";
  if (setting != "auto") {
    throw Error(ErrorCode::invalid_argument,
                "FLASHKMEANS_TENSOR_CORES is '" + setting + "', but must be one of: auto on off");
  }
  for (const ProbeFinding& finding : findings()) {
    if (!finding.passes())
      return finding.instruction + " errs more than exact labels allow; please report `flashkmeans info --check`";
  }
  return "";
}

}  // namespace

std::vector<ProbeFinding> judge_probe(std::span<const kernels::ProbeAnswer> answers, bool hopper) {
  std::vector<ProbeFinding> findings = {{"fp16 mma.sync", 0, kernels::kAnyCardUnits - kUnitsForTheNorm},
                                        {"fp16 mma.sync k8", 0, kernels::kAnyCardUnits - kUnitsForTheNorm},
                                        {"int8 mma.sync", 0, 0},
                                        {"fp16 wgmma", 0, kHopperUnits - kUnitsForTheNorm},
                                        {"int8 wgmma", 0, 0},
                                        {"bf16 wgmma", 0, kHopperUnits - kUnitsForTheNorm}};
  if (!hopper) findings.resize(3);
  for (int index = 0; index < std::ssize(answers); ++index) {
    const kernels::ProbeAnswer& answer = answers[index];
    const auto [sum, unit] = exact_step(ProbeCase(index), false);
    const auto [short_sum, short_unit] = exact_step(ProbeCase(index), true);
    const double product = exact_code_product(ProbeCase(index));
    const double errors[] = {(answer.mma - sum) / unit,       (answer.mma_k8 - sum) / unit,
                             answer.codes_by_mma - product,   (answer.wgmma - sum) / unit,
                             answer.codes_by_wgmma - product, (answer.wgmma_bf16 - short_sum) / short_unit};
    for (size_t i = 0; i < findings.size(); ++i)
      findings[i].error = std::isnan(errors[i]) ? HUGE_VAL : std::max(findings[i].error, std::abs(errors[i]));
  }
  return findings;
}

std::vector<ProbeFinding> probe(const kernels::Launch& launch, const Card& card) {
  std::vector<kernels::ProbeAnswer> answers(kernels::kProbeCases);
  // Waiting for a stream of our own cannot disturb a capture, but is refused during one unless the thread says so.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cudaError_t status = kernels::probe_tensor_cores(launch, answers.data());
  cudaThreadExchangeStreamCaptureMode(&mode);
  check(status, "probing the tensor cores");
  return judge_probe(answers, card.hopper);
}

bool trusts_tensor_cores(int index, const std::function<std::vector<ProbeFinding>()>& findings) {
  Verdicts& all = verdicts();
  const std::scoped_lock lock(all.mutex);
  if (const auto known = all.trusted.find(index); known != all.trusted.end()) return known->second;
  const std::string cause = objection(findings);
  if (!cause.empty()) {
    all.notes.push_back("cuda:" + std::to_string(index) +
                        " runs without its tensor cores, with the same results but far more slowly: " + cause);
  }
  return all.trusted[index] = cause.empty();
}

std::vector<std::string> take_notes() {
  const std::scoped_lock lock(verdicts().mutex);
  return std::exchange(verdicts().notes, {});
}

}  // namespace flashkmeans::gpu
