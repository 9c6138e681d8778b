#include "cli/check_text.hpp"
#include "cli/checkpoints.hpp"
#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/placement.hpp"
#include "cli/problem.hpp"
#include "cli/quantize/summary.hpp"
#include "cli/values.hpp"
#include "io/result/kind.hpp"
#include "io/result/result_reader.hpp"

namespace flashkmeans::cli {
namespace {

constexpr size_t kMostFilesShown = 12;

std::string file_text(const io::Contents& file) {
  Facts arrays;
  for (const io::ArrayInfo& array : file.arrays) {
    arrays.push_back(
        {array.name.empty() ? "array" : array.name,
         concat(io::shape_text(array.shape), " ", array.type, array.layout.empty() ? "" : ", ", array.layout)});
  }
  return facts_text(concat(file.path, ": ", file.format, ", ", size_text(file.bytes)), arrays);
}

std::string result_text(const FinishedRun& run) {
  Facts facts = outcome_facts(run.record, run.sizes);
  for (const auto& [name, value] : setting_facts(run.record)) facts.push_back({io::lower_case(name), value});
  return facts_text(concat(run.path, ": a result. ", headline(run.record)), facts);
}

std::string checkpoint_text(const std::string& path, const io::SavedRun& saved) {
  if (!io::holds_progress(saved.state))
    return path + ": a checkpoint of a run that was stopped before its first iteration\n";
  return concat(path, ": a checkpoint from ", position_text(saved.job, saved.state), ", for ",
                shape_text(saved.job.rows, saved.job.dims), " and ", count_text(saved.job.settings.clusters, "cluster"),
                "\n");
}

std::string devices_text(const Machine& machine) {
  Facts devices = {{"cpu", count_text(machine.usable_cores, "core")}};
  for (const GpuInfo& gpu : machine.gpus) {
    devices.push_back({concat("cuda:", gpu.index),
                       concat(gpu.name, ", sm_", gpu.compute_capability, ", ", size_text(gpu.total_memory))});
  }
  if (machine.gpus.empty()) devices.push_back({"cuda", "none: " + machine.why_no_gpu});
  return facts_text("Devices", devices);
}

std::string survey_text(const Survey& survey) {
  std::string text;
  for (const FinishedRun& run : survey.results) text += result_text(run);
  for (const auto& [path, saved] : survey.checkpoints) text += checkpoint_text(path, saved);
  for (const io::QuantizerReader& file : survey.quantizers) {
    Facts facts = quantizer_facts(file.record());
    facts.push_back({"command", file.record().command_line});
    text += facts_text(concat(file.path(), ": a quantizer. ", headline(file.record())), facts);
  }
  const size_t shown = std::min(survey.files.size(), kMostFilesShown);
  for (size_t index = 0; index < shown; ++index) text += file_text(survey.files[index]);
  if (shown < survey.files.size()) {
    text += concat("and ", count_text(static_cast<int64_t>(survey.files.size() - shown), "more file"),
                   "; --json lists all\n");
  }
  if (const io::Input* input = survey.input) {
    text += concat("Rows to cluster: ", shape_text(input->rows(), input->dims()), " of ", input->stored_type(), ", ",
                   size_text(input->rows() * input->dims() * size_of(input->type())), "\n");
  }
  if (!survey.why_no_input.empty()) text += survey.why_no_input + "\n";
  text += devices_text(survey.machine);
  if (!survey.checks.empty()) text += check_text(survey.checks);
  if (survey.plan)
    text += facts_text("Memory plan on " + describe_device(survey.plan->device), plan_facts(*survey.plan));
  return text;
}

/// Adds results, checkpoints and quantizers to the survey, and returns the other paths.
std::vector<std::string> survey_own_files(const std::vector<std::string>& paths, Survey& survey) {
  std::vector<std::string> others;
  for (const std::string& path : paths) {
    const io::FileKind kind = io::kind_of(path);
    if (kind == io::FileKind::result) {
      const io::ResultReader result(path);
      survey.results.push_back({path, result.record(), ClusterSizes(result.counts())});
    } else if (kind == io::FileKind::checkpoint) {
      survey.checkpoints.emplace_back(path, io::read_checkpoint(path));
    } else if (kind == io::FileKind::quantizer) {
      survey.quantizers.emplace_back(path);
    } else {
      others.push_back(path);
    }
  }
  return others;
}

}  // namespace

void run_info(const Arguments& arguments, Console& console) {
  const bool plans = arguments.options.clusters > 0 || !arguments.start.path.empty();
  if (plans && arguments.inputs.empty())
    misuse("a memory plan needs an input, as in `flashkmeans info data.h5 -k 4096`");
  const bool wants_rows = plans || !arguments.reading.dataset.empty();

  Survey survey;
  survey.machine = this_machine(true);
  if (arguments.check) survey.checks = api::check_devices(arguments.resources.device);

  Arguments data = arguments;
  if (!wants_rows) data.inputs = survey_own_files(arguments.inputs, survey);
  if (!data.inputs.empty()) survey.files = io::list_contents(data.inputs, data.reading);
  std::optional<Problem> problem;
  std::unique_ptr<io::Input> rows;
  if (plans) {
    survey.input = &problem.emplace(arguments, arguments.resources, console).rows();
    Plan plan = make_plan(arguments, problem->resources());
    survey.plan = problem->budget().spend(
        [&] { return arguments.method.memory_plan(plan, problem->rows(), problem->options()); });
  } else if (!data.inputs.empty()) {
    try {
      rows = open_rows(data, console);
      survey.input = rows.get();
    } catch (const Error& error) {
      // Whoever asks what a file holds need not have chosen among its arrays yet.
      const auto offers_a_choice = [](const io::Contents& file) { return file.arrays.size() > 1; };
      if (wants_rows || std::ranges::none_of(survey.files, offers_a_choice)) throw;
      survey.why_no_input = error.what();
    }
  }
  console.answer(arguments.json ? survey_json(survey) : survey_text(survey));
  if (!std::ranges::all_of(survey.checks, &api::DeviceCheck::passes))
    throw Error(ErrorCode::device, "the check failed; please report all that it has printed");
}

}  // namespace flashkmeans::cli
