#include "cli/json.hpp"

#include <nlohmann/json.hpp>

#include "cli/check_text.hpp"
#include "cli/quantize/summary.hpp"
#include "cli/values.hpp"

namespace flashkmeans::cli {
namespace {

using Json = nlohmann::ordered_json;

/// File names need not be UTF-8.
std::string line_of(const Json& object) { return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }

Json to_json(const MemoryPlan& plan) {
  return {
      {"device", plan.device},           {"block_rows", plan.block_rows},       {"resident_rows", plan.resident_rows},
      {"cached_rows", plan.cached_rows}, {"streamed_rows", plan.streamed_rows}, {"device_bytes", plan.device_bytes},
      {"host_bytes", plan.host_bytes}};
}

Json to_json(const FinishedRun& run) {
  const io::RunRecord& record = run.record;
  const auto if_labelled = [&](auto value) { return run.sizes.known ? Json(value) : Json(); };
  return {{"rows", record.rows},
          {"skipped_rows", record.skipped_rows},
          {"dims", record.dims},
          {"clusters", record.settings.clusters},
          {"nearest", record.nearest},
          {"iterations", record.summary.iterations},
          {"converged", record.summary.converged},
          {"inertia", record.summary.inertia},
          {"device", record.device},
          {"ranks", record.ranks},
          {"seconds", record.total_seconds},
          {"metric", record.settings.metric},
          {"method", record.settings.method},
          {"epochs", record.settings.epochs},
          {"max_size", record.settings.is_limited() ? Json(size_limit_of(record)) : Json()},
          {"seed", record.settings.seed},
          {"resumed", record.resumed},
          {"smallest_cluster", if_labelled(run.sizes.smallest)},
          {"largest_cluster", if_labelled(run.sizes.largest)},
          {"empty_clusters", if_labelled(run.sizes.empty)},
          {"imbalance", if_labelled(run.sizes.imbalance)},
          {"phase_seconds",
           {{"checking", record.seconds.checking},
            {"seeding", record.seconds.seeding},
            {"iterating", record.seconds.iterating},
            {"labelling", record.seconds.labelling}}},
          {"iteration_seconds", record.seconds.iterations},
          {"output", run.path.empty() ? Json() : Json(run.path)}};
}

Json to_json(const std::pair<std::string, io::SavedRun>& checkpoint) {
  const auto& [job, state] = checkpoint.second;
  return {{"path", checkpoint.first},          {"rows", job.rows}, {"dims", job.dims},
          {"clusters", job.settings.clusters}, {"run", state.run}, {"iteration", io::finished_iterations(job, state)},
          {"method", job.settings.method}};
}

Json to_json(const std::string& path, const io::QuantizerRecord& record) {
  const io::QuantizerDesign& design = record.design;
  Json used;
  Json perplexity;
  for (const CodeUsage& usage : code_usage(record)) {
    used.push_back(usage.used);
    perplexity.push_back(usage.perplexity);
  }
  return {{"rows", record.rows},
          {"dims", design.shape.dims},
          {"kind", name_in(kQuantizerKinds, design.shape.kind)},
          {"codebooks", design.shape.codebooks},
          {"clusters", design.shape.clusters},
          {"sizes", design.sizes},
          {"beam", design.beam},
          {"balance", design.balance.ratio > 0 ? Json(design.balance.ratio) : Json()},
          {"rotated", design.rotated},
          {"coarse_clusters", design.coarse_clusters},
          {"error", record.stats ? Json(record.stats->error) : Json()},
          {"used_codes", used},
          {"perplexity", perplexity},
          {"output", path}};
}

Json to_json(const io::QuantizerReader& file) { return to_json(file.path(), file.record()); }

Json to_json(const GpuInfo& gpu) {
  return {{"index", gpu.index},
          {"name", gpu.name},
          {"compute_capability", gpu.compute_capability},
          {"memory", gpu.total_memory}};
}

Json to_json(const io::Contents& file) {
  Json arrays = Json::array();
  for (const io::ArrayInfo& array : file.arrays) {
    arrays.push_back({{"name", array.name}, {"shape", array.shape}, {"type", array.type}, {"layout", array.layout}});
  }
  return {{"path", file.path}, {"format", file.format}, {"bytes", file.bytes}, {"arrays", arrays}};
}

Json to_json(const api::DeviceCheck& check) {
  Json object = {{"device", check.device}, {"passed", check.passes()}};
  if (const auto& card = check.card) {
    object.update({{"driver", cuda_version_text(card->driver)},
                   {"runtime", cuda_version_text(card->runtime)},
                   {"probe_seconds", card->probe_seconds}});
    for (const gpu::ProbeFinding& finding : card->findings)
      object["probe"].push_back(
          {{"instruction", finding.instruction}, {"error", finding.error}, {"allowed", finding.allowed}});
  }
  for (const api::PathCheck& path : check.paths)
    object["kernels"].push_back({{"name", path.path}, {"labels", path.labels}, {"faults", path.faults}});
  return object;
}

template <class T>
Json list_of(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(to_json(item));
  return list;
}

}  // namespace

std::string run_json(const FinishedRun& run, const MemoryPlan& plan) {
  Json object = to_json(run);
  object["memory_plan"] = to_json(plan);
  return line_of(object);
}

std::string survey_json(const Survey& survey) {
  Json object = {{"version", version()},
                 {"cores", survey.machine.usable_cores},
                 {"gpus", list_of(survey.machine.gpus)},
                 {"files", list_of(survey.files)},
                 {"results", list_of(survey.results)},
                 {"checkpoints", list_of(survey.checkpoints)},
                 {"quantizers", list_of(survey.quantizers)}};
  if (survey.machine.gpus.empty()) object["why_no_gpu"] = survey.machine.why_no_gpu;
  if (!survey.checks.empty()) object["checks"] = list_of(survey.checks);
  if (!survey.why_no_input.empty()) object["why_no_rows"] = survey.why_no_input;
  if (survey.input != nullptr) {
    object["rows"] = survey.input->rows();
    object["dims"] = survey.input->dims();
    object["type"] = survey.input->stored_type();
    object["dataset"] = survey.input->dataset();
  }
  if (survey.plan) object["memory_plan"] = to_json(*survey.plan);
  return line_of(object);
}

std::string blobs_json(const std::string& path, const io::Blobs& blobs, double seconds) {
  return line_of({{"rows", blobs.rows},
                  {"dims", blobs.dims},
                  {"clusters", blobs.clusters},
                  {"type", io::element_of(blobs.type).name()},
                  {"seconds", seconds},
                  {"output", path}});
}

std::string quantizer_json(const std::string& path, const io::QuantizerRecord& record, double seconds) {
  Json object = to_json(path, record);
  object["seconds"] = seconds;
  return line_of(object);
}

}  // namespace flashkmeans::cli
