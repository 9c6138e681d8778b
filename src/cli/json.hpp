// The answers of --json. Each is one object on one line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/self_check.hpp"
#include "cli/placement.hpp"
#include "cli/summary.hpp"
#include "flashkmeans/quantizers.hpp"
#include "io/input.hpp"
#include "io/result/blobs.hpp"
#include "io/result/checkpoint.hpp"
#include "io/result/quantizer_file.hpp"

namespace flashkmeans::cli {

struct FinishedRun {
  std::string path;
  io::RunRecord record;
  ClusterSizes sizes;
};

/// What `info` found.
struct Survey {
  std::vector<FinishedRun> results;
  std::vector<std::pair<std::string, io::SavedRun>> checkpoints;
  std::vector<io::QuantizerReader> quantizers;
  std::vector<io::Contents> files;
  const io::Input* input = nullptr;
  std::string why_no_input;
  Machine machine;
  std::vector<api::DeviceCheck> checks;
  std::optional<MemoryPlan> plan;
};

std::string run_json(const FinishedRun& run, const MemoryPlan& plan);
std::string survey_json(const Survey& survey);
std::string blobs_json(const std::string& path, const io::Blobs& blobs, double seconds);
std::string quantizer_json(const std::string& path, const io::QuantizerRecord& record, double seconds);

}  // namespace flashkmeans::cli
