#include "cli/check_text.hpp"

#include <sys/utsname.h>

#include "cli/summary.hpp"
#include "cli/values.hpp"

namespace flashkmeans::cli {
namespace {

Facts card_facts(const gpu::CardReport& card) {
  Facts facts = {
      {"CUDA", concat("driver ", cuda_version_text(card.driver), ", built with ", cuda_version_text(card.runtime))},
      {"card", concat(count_text(card.multiprocessors, "multiprocessor"), ", ", size_text(card.shared_bytes),
                      " of shared memory a block")},
      {"probe", concat(fixed_text(card.probe_seconds * 1e3, 2), " ms")}};
  for (const gpu::ProbeFinding& finding : card.findings) {
    facts.push_back(
        {finding.instruction, concat(finding.passes() ? "ok" : "FAILED", ": error ", number_text(finding.error, 3),
                                     ", allowed ", number_text(finding.allowed, 3))});
  }
  return facts;
}

}  // namespace

std::string cuda_version_text(int version) { return concat(version / 1000, ".", version % 1000 / 10); }

std::string check_text(std::span<const api::DeviceCheck> checks) {
  utsname system = {};
  uname(&system);
  std::string text =
      facts_text("Program", {{"version", version()},
                             {"compiler", __VERSION__},
                             {"system", concat(system.sysname, " ", system.release, " ", system.machine)}});
  for (const api::DeviceCheck& check : checks) {
    Facts facts = check.card ? card_facts(*check.card) : Facts();
    for (const api::PathCheck& path : check.paths) {
      facts.push_back({"kernels: " + path.path, path.faults.empty() ? "ok: " + count_text(path.labels, "label")
                                                                    : "FAILED: " + joined(path.faults, "; ")});
    }
    text += facts_text("Check of " + check.device, facts);
  }
  return checks.size() > 1 ? text : text + "Only the CPU was checked.\n";
}

}  // namespace flashkmeans::cli
