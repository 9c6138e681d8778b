// The commands that turn a result file into something else.
#include <numeric>

#include "cli/commands.hpp"
#include "cli/destinations.hpp"
#include "cli/exports.hpp"
#include "cli/quantize/exports.hpp"
#include "cli/shard_folders.hpp"
#include "cli/summary.hpp"
#include "cli/values.hpp"
#include "io/result/quantizer_file.hpp"
#include "io/result/result_reader.hpp"

namespace flashkmeans::cli {

void run_export(const Arguments& arguments, const Console& console) {
  Destinations destinations(arguments, io::FileKind::other, console);
  const std::string& path = arguments.inputs.front();
  std::vector<std::string> written = arguments.exports.paths();
  if (written.empty())
    misuse("export needs --centroids, --labels, --distances or --nearest; of a quantizer, --codes or --codebooks");
  if (io::kind_of(path) == io::FileKind::quantizer) {
    destinations.add_shards({});
    const io::QuantizerReader file(path);
    check_quantizer_exports(arguments.exports, file.record().design, path);
    write_quantizer_exports(file, arguments.exports, {});
  } else {
    const io::RunRecord run = io::ResultReader(path).record();
    const Exports& exports = arguments.exports;
    if (!(exports.codes + exports.coarse_labels + exports.rotation + exports.decoded).empty() || exports.levels > 0)
      io::refuse(path, "it is a result; --codes, --coarse-labels, --rotation, --decoded and --levels need a quantizer");
    if (run.settings.no_labels && !(arguments.exports.labels.empty() && arguments.exports.distances.empty())) {
      io::refuse(path, "it was made with --no-labels; `flashkmeans assign` labels rows with its centroids");
    }
    keep_exports_apart(arguments.exports, run.folders, run.shards, run.working_directory, console);
    destinations.add_shards(run.shards);
    written = write_exports(path, arguments.exports, nullptr, console);
  }
  console.summary(concat("Wrote ", joined(written, ", "), "\n"));
}

void run_report(const Arguments& arguments, const Console& console) {
  const Destinations destinations(arguments, io::FileKind::other, console);
  const std::string& path = arguments.inputs.front();
  const io::ResultReader result(path);
  const io::RunRecord& record = result.record();
  const io::ResultReader::Preview preview = result.preview();

  report::Run run;
  run.title = io::base_name(path);
  run.facts = setting_facts(record);
  if (!record.device.empty()) run.facts.push_back({"Device", device_text(record)});
  if (record.total_seconds > 0) run.facts.push_back({"Time", time_text(record)});
  run.rows = result.has_labels() ? std::reduce(result.counts().begin(), result.counts().end()) : record.rows;
  run.clusters = record.settings.clusters;
  run.epochs = record.settings.epochs;
  run.trained_rows = record.settings.sample;
  run.dims = record.dims;
  run.metric = value_in(kMetrics, record.settings.metric).value_or(Metric::l2);
  run.summary = record.summary;
  run.counts = result.counts();
  run.columns = record.columns;
  run.profile = result.profile();
  run.read_centroids = std::bind_front(&io::ResultReader::read_centroids, &result);
  run.sample = preview.rows;
  run.sample_labels = preview.labels;
  run.sample_row_numbers = preview.row_numbers;
  report::write(arguments.output, run);
  console.summary(concat("Wrote ", arguments.output, "\n"));
}

}  // namespace flashkmeans::cli
