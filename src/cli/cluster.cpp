// `fit` and `assign`. Every rank runs all of this; the leader alone owns the files and speaks.
#include <filesystem>

#include "cli/checkpoints.hpp"
#include "cli/commands.hpp"
#include "cli/destinations.hpp"
#include "cli/exports.hpp"
#include "cli/interrupts.hpp"
#include "cli/json.hpp"
#include "cli/placement.hpp"
#include "cli/problem.hpp"
#include "cli/progress.hpp"
#include "cli/ranks.hpp"
#include "cli/shard_folders.hpp"
#include "cli/values.hpp"
#include "engine/errors.hpp"
#include "io/export/cluster_table.hpp"
#include "io/result/distance_tally.hpp"
#include "io/result/result_writer.hpp"
#include "io/result/spreading_sink.hpp"

namespace flashkmeans::cli {
namespace {

constexpr int64_t kLeastListMemory = 64 << 10;
constexpr int64_t kMostListMemory = int64_t{512} << 20;

std::string working_directory() {
  std::error_code removed;
  return std::filesystem::current_path(removed);
}

class Clustering {
 public:
  Clustering(const Arguments& arguments, Ranks& ranks, const Console& console)
      : arguments_(arguments), ranks_(ranks), console_(console), fits_(arguments.command == Command::fit) {}

  void run() {
    claim_files();
    open_inputs();
    require_one_job();
    const Result result = problem_->budget().spend([&] { return compute(); });
    ranks_.meet();
    if (ranks_.leads()) conclude(result);
    ranks_.meet();
  }

 private:
  /// What needs no input comes first, since opening one can take long.
  void claim_files() {
    check_clustering_flags(arguments_);
    path_ = result_path_for(arguments_);
    if (ranks_.leads()) {
      destinations_.emplace(arguments_, io::FileKind::result, console_);
      file_.emplace(path_);
    }
    if (fits_) checkpoints_.emplace(arguments_, ranks_.leads(), console_);
    ranks_.meet();
  }

  void open_inputs() {
    Resources resources = place(arguments_.resources, ranks_.seat(), console_);
    resources.communicator = ranks_.communicator();
    plan_.emplace(resources);  // Refuses a wrong --device before the inputs take their time.
    problem_.emplace(arguments_, resources, console_);
    plan_ = make_plan(arguments_, problem_->resources());
    const io::Input& rows = problem_->rows();
    if (!arguments_.exports.table.empty()) io::check_table_ids(rows, arguments_.nearest);
    sample_.emplace(rows, arguments_.preview_rows, std::bind_front(&io::Input::stored_row, &rows));

    record_.command = fits_ ? "fit" : "assign";
    record_.rows = rows.stored_rows();
    record_.skipped_rows = rows.stored_rows() - rows.rows();
    record_.dims = rows.dims();
    record_.nearest = arguments_.nearest;
    record_.settings = problem_->settings();
    record_.shards = rows.shards();
    record_.folders = input_folders(arguments_);
    record_.columns = problem_->columns();
    record_.program_version = version();
    record_.command_line = arguments_.command_line;
    record_.working_directory = working_directory();
    record_.ranks = ranks_.size();
    if (ranks_.leads()) check_destinations();
  }

  /// As far as that needs the inputs.
  void check_destinations() {
    keep_exports_apart(arguments_.exports, record_.folders, record_.shards, "", console_);
    destinations_->add_shards(record_.shards);
    for (const io::Input* input : problem_->inputs()) destinations_->spare(*input);
  }

  /// Ranks that were given different jobs would hang, or add up sums that do not belong together.
  void require_one_job() {
    std::string job = concat(record_.command, record_.rows, " ", record_.skipped_rows, " ", record_.dims, " ", path_,
                             " ", arguments_.preview_rows, " ", record_.nearest, arguments_.resume ? " resume" : "");
    io::for_each_setting(
        [&](const char* name, const char* /*flag*/, auto member) { job += concat(name, record_.settings.*member); });
    const auto hash = static_cast<int64_t>(std::hash<std::string>()(job));
    const Ranks::Values extremes = ranks_.meet({hash, ~hash});
    if (extremes[0] != ~extremes[1]) {
      misuse(
          "the ranks were given different inputs or options. To run each process as a job of its own, set "
          "FLASHKMEANS_MPI=off.");
    }
  }

  io::RowLayout lay_out_result() {
    io::RowLayout at;
    if (ranks_.leads()) {
      const bool distances = arguments_.distances || arguments_.exports.need_distances();
      at = writer_.emplace(*file_, record_, io::ResultParts{distances, arguments_.lists}, *sample_).layout();
    }
    const Ranks::Values shared = ranks_.meet({at.labels, at.distances, at.sample_rows, at.sample_labels});
    const Ranks::Values nearest = ranks_.meet({at.nearest, at.nearest_distances, at.nearest_count});
    if (!exists(io::StagedFile::temporary_path_for(path_))) {
      io::refuse(path_, "its folder must be on a file system that all ranks share");
    }
    return {shared[0], shared[1], shared[2], shared[3], nearest[0], nearest[1], nearest[2]};
  }

  void announce(const MemoryPlan& plan) const {
    if (plan.cached_rows + plan.streamed_rows == 0 || ranks_.size() > 1) return;  // Ranks share out memory later.
    console_.note(concat(count_text(plan.resident_rows), " rows are resident, ", count_text(plan.cached_rows),
                         " cached in host memory and ", count_text(plan.streamed_rows), " read in every pass"));
  }

  Result compute() {
    Options options = problem_->options();
    if (fits_) {
      options.resume =
          checkpoints_->begin({sample_->rows(), record_.dims, record_.settings, problem_->first_row_checksum()});
      options.on_checkpoint = [&](const Checkpoint& state) {
        if (ranks_.leads()) problem_->verify_unchanged();  // Or it might hold sums over a mixture of old and new rows.
        checkpoints_->save(state);
      };
      announce(arguments_.method.memory_plan(*plan_, *sample_, options));
    }
    record_.resumed = options.resume != nullptr;

    io::RowWriter rows(path_, lay_out_result(), *sample_);
    ProgressDisplay display(console_, record_.dims * size_of(sample_->type()), ranks_.size());
    if (fits_ && !arguments_.method.is_minibatch) display.suggest_minibatch_if_long();
    options.on_progress = [&](const Progress& progress) {
      display.show(progress, options);
      return Interrupts::signal() == 0;
    };
    std::optional<io::DistanceTally> tally;
    std::optional<io::TallyingSink> tallying;
    RowSink* sink = &rows;
    if (arguments_.preview_rows > 0) sink = &tallying.emplace(tally.emplace(options.clusters), rows);
    std::optional<io::SpreadingSink> spreading;
    NearestSink* nearest = &rows.nearest();
    std::optional<io::SpreadingNearestSink> spreading_nearest;
    if (record_.skipped_rows > 0) {
      sink = &spreading.emplace(problem_->rows(), *sink);
      nearest = &spreading_nearest.emplace(problem_->rows(), record_.nearest, *nearest);
    }
    plan_->set_nearest({.count = arguments_.nearest, .sink = nearest});
    plan_->set_prices(problem_->prices());
    if (record_.settings.is_limited()) {
      prices_.resize(options.clusters);
      plan_->set_size_limit({record_.settings.max_size, record_.settings.balance, Location::host, prices_.data()});
    }
    IdleSink unlabelled(false);
    if (record_.settings.no_labels) sink = &unlabelled;
    ranks_.meet();
    Result result = call_library(options, {.sink = sink});
    const std::string leftovers = rows.finish_pages();
    ranks_.collect(leftovers, std::bind_front(&io::RowWriter::complete, &rows));
    if (ranks_.leads()) rows.complete(leftovers);
    problem_->verify_unchanged();
    plan_.reset();  // The lists need its memory.
    if (tally) record_profile(*tally, result);
    return result;
  }

  void record_profile(io::DistanceTally& tally, const Result& result) {
    for (int64_t piece = 0; piece < tally.pieces(); ++piece) {
      ranks_.collect(tally.piece(piece), std::bind_front(&io::DistanceTally::merge, &tally, piece));
    }
    if (!ranks_.leads()) return;
    record_.profile = tally.profile(result.counts);
    try {
      io::add_ids(record_.profile, problem_->rows());
    } catch (const Error& error) {  // That must not cost the whole run.
      console_.warn(concat("the report will show row numbers, since the ids cannot be read: ", error.what()));
    }
  }

  Result call_library(const Options& options, const Outputs& outputs) {
    const Interrupts::Grace grace;
    try {
      const Result& result = fits_ ? arguments_.method.fit(*plan_, *sample_, options, outputs)
                                   : plan_->assign(*sample_, options.start, options, outputs);
      // The plan is not used again, and the budget has no room for a copy.
      return std::move(const_cast<Result&>(result));
    } catch (const Error& error) {
      // No rank may end the job before the leader has written the checkpoint.
      if (error.code() == ErrorCode::cancelled || error.code() == ErrorCode::peer_failed) ranks_.meet();
      if (dynamic_cast<const engine::CheckpointError*>(&error) != nullptr) checkpoints_->refuse(error.what());
      throw;
    }
  }

  /// What the library has left behind, less the result and two positions for each list.
  [[nodiscard]] int64_t list_memory(const Result& result) const {
    const int64_t budget = problem_->resources().host_memory;
    const int64_t held = result.clusters * (result.dims + 3) * int64_t{sizeof(double)};
    return budget > 0 ? std::clamp(budget - held, kLeastListMemory, kMostListMemory) : kMostListMemory;
  }

  void conclude(const Result& result) {
    writer_->write_clusters(result, list_memory(result));
    writer_->write_prices(prices_);
    record_.summary = result.problems.front();
    record_.seconds = result.seconds;
    record_.device = result.memory.device;
    const ClusterSizes sizes(record_.settings.no_labels ? std::span<const int64_t>() : result.counts);
    if (fits_ && sizes.empty > 0) console_.warn(explain_empty_clusters(problem_->rows(), record_, sizes));
    record_.total_seconds = console_.elapsed();
    writer_->finish(record_);
    const bool keeps_result = !arguments_.output.empty();
    if (keeps_result) commit();

    std::vector<std::string> written =
        write_exports(keeps_result ? path_ : file_->temporary_path(), arguments_.exports, &problem_->rows(), console_);
    if (arguments_.json) return console_.answer(run_json({arguments_.output, record_, sizes}, result.memory));
    if (keeps_result) written.insert(written.begin(), arguments_.output);
    record_.device = describe_device(record_.device);
    Facts facts = outcome_facts(record_, sizes);
    facts.push_back({"written", joined(written, ", ")});
    console_.summary(facts_text(headline(record_), facts));
  }

  void commit() {
    file_->flush();  // The slow part, which a signal may cut short.
    destinations_->check_output();
    const Interrupts::Hold hold;
    file_->commit();
    if (checkpoints_) checkpoints_->remove();
    hold.set_farewell(concat(arguments_.output, " is complete"));
  }

  const Arguments& arguments_;
  Ranks& ranks_;
  const Console& console_;
  bool fits_;
  std::string path_;

  std::optional<Destinations> destinations_;
  std::optional<io::StagedFile> file_;
  std::optional<Checkpoints> checkpoints_;
  std::optional<Problem> problem_;
  std::optional<io::RowSample> sample_;
  std::optional<io::ResultWriter> writer_;
  std::optional<Plan> plan_;
  io::RunRecord record_;
  std::vector<double> prices_;
};

}  // namespace

void run_clustering(const Arguments& arguments, Ranks& ranks, Console& console) {
  Clustering(arguments, ranks, console).run();
}

}  // namespace flashkmeans::cli
