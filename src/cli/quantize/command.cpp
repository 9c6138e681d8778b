// `quantize`. Every rank runs all of this on its own range of the rows; the leader alone owns the files and speaks.
#include "cli/commands.hpp"
#include "cli/destinations.hpp"
#include "cli/interrupts.hpp"
#include "cli/json.hpp"
#include "cli/placement.hpp"
#include "cli/problem.hpp"
#include "cli/progress.hpp"
#include "cli/quantize/checkpoints.hpp"
#include "cli/quantize/design.hpp"
#include "cli/quantize/exports.hpp"
#include "cli/quantize/summary.hpp"
#include "cli/ranks.hpp"
#include "cli/shard_folders.hpp"
#include "cli/values.hpp"
#include "io/result/forwarding_source.hpp"
#include "io/result/model_columns.hpp"

namespace flashkmeans::cli {
namespace {

/// One rank's even share of a source. It starts on a chunk where that keeps the shares about equal.
class RankRows final : public io::ForwardingSource {
 public:
  RankRows(const RowSource& all, const Ranks& ranks) : ForwardingSource(all) {
    const int64_t chunk = all.rows() / ranks.size() < 16 * all.preferred_rows() ? 1 : all.preferred_rows();
    const auto bound = [&](int rank) {
      return rank == ranks.size() ? all.rows() : all.rows() * rank / ranks.size() / chunk * chunk;
    };
    first_ = bound(ranks.rank());
    count_ = bound(ranks.rank() + 1) - first_;
  }

  [[nodiscard]] int64_t first() const { return first_; }
  [[nodiscard]] int64_t rows() const override { return count_; }
  void read(int64_t first, int64_t count, void* out) const override { source_.read(first_ + first, count, out); }
  [[nodiscard]] std::string describe_row(int64_t row) const override { return source_.describe_row(first_ + row); }

 private:
  int64_t first_;
  int64_t count_;
};

class Quantizing {
 public:
  Quantizing(const Arguments& arguments, Ranks& ranks, const Console& console)
      : arguments_(arguments), ranks_(ranks), console_(console) {}

  void run() {
    claim_files();
    open_inputs();
    require_one_job();
    lay_out_file();
    budget_.spend([&] {
      if (!trained_) train();
      encode();
    });
    ranks_.meet();
    if (ranks_.leads()) conclude();
    ranks_.meet();
  }

 private:
  /// What needs no input comes first, since opening one can take long.
  void claim_files() {
    check_quantizer_flags(arguments_);
    if (ranks_.leads()) {
      destinations_.emplace(arguments_, io::FileKind::quantizer, console_);
      file_.emplace(arguments_.output);
    }
    ranks_.meet();
  }

  void open_inputs() {
    Resources resources = place(arguments_.resources, ranks_.seat(), console_);
    const std::string& model =
        arguments_.quantizer.trained.empty() ? arguments_.start.path : arguments_.quantizer.trained;
    if (!arguments_.quantizer.trained.empty()) trained_.emplace(model);
    if (!arguments_.start.path.empty()) coarse_file_ = open_centroids(arguments_.start, arguments_, console_);
    columns_ = io::stored_columns(model);
    if (coarse_file_ && std::ssize(columns_) != coarse_file_->dims()) columns_ = coarse_file_->column_names();
    rows_ = open_rows(arguments_, console_, columns_, model);
    if (!rows_->column_names().empty()) columns_ = rows_->column_names();
    own_rows_.emplace(*rows_, ranks_);
    if (coarse_file_ && coarse_file_->dims() != rows_->dims()) {
      io::refuse(model, "its centroids have ", count_text(coarse_file_->dims(), "dimension"), ", but the rows have ",
                 count_text(rows_->dims()));
    }
    record_ = {
        design_for(arguments_, trained_ ? &*trained_ : nullptr, rows_->dims(), coarse_file_ ? coarse_file_->rows() : 0),
        rows_->rows(), std::nullopt, arguments_.command_line};
    check_quantizer_exports(arguments_.exports, record_.design, arguments_.output);
    if (ranks_.leads()) check_destinations();

    divide_budget();
    resources.host_memory = budget_.for_library();
    resources.communicator = ranks_.communicator();
    resources.rows_are_local = true;
    quantizer_ = record_.design.make(resources);
    if (trained_) trained_->restore(*quantizer_);
  }

  void check_destinations() {
    keep_exports_apart(arguments_.exports, input_folders(arguments_), rows_->shards(), "", console_);
    destinations_->add_shards(rows_->shards());
    destinations_->spare(*rows_);
    if (coarse_file_) destinations_->spare(*coarse_file_);
  }

  void divide_budget() {
    const io::QuantizerDesign& design = record_.design;
    const QuantizerShape& shape = design.shape;
    const int64_t values =
        shape.codebooks * shape.clusters * shape.codebook_dims() + design.rotated * shape.dims * shape.dims;
    // Training holds a checkpoint, the one that it resumes and a rival start beside them.
    const int64_t copies = trained_ ? 2 : 3 + design.rotated;
    budget_ = HostBudget(arguments_.resources.host_memory, *rows_);
    budget_.charge(trained_ ? "the codebooks of " + trained_->path() : "the codebooks",
                   copies * values * int64_t{sizeof(double)});
    budget_.charge("the coarse centroids", 2 * design.coarse_clusters * shape.dims * int64_t{sizeof(double)});
    budget_.charge("writing the codes", 4 * io::WholePageWriter::kPageBytes);
  }

  /// Ranks that were given different jobs would write codes that do not belong together.
  void require_one_job() {
    const std::string job = concat(arguments_.output, " ", record_.rows, " ", design_text(record_.design), " ",
                                   io::checksum(quantizer_->centroids()));
    const auto hash = static_cast<int64_t>(std::hash<std::string>()(job));
    const Ranks::Values extremes = ranks_.meet({hash, ~hash});
    if (extremes[0] != ~extremes[1]) {
      misuse(
          "the ranks were given different inputs or options. To run each process as a job of its own, set "
          "FLASHKMEANS_MPI=off.");
    }
  }

  void lay_out_file() {
    std::vector<double> coarse = trained_ ? trained_->coarse_centroids() : std::vector<double>();
    if (coarse_file_) {
      coarse.resize(coarse_file_->rows() * coarse_file_->dims());
      read_leading_rows(*coarse_file_, coarse);
    }
    try {
      quantizer_->set_coarse_centroids(coarse);
    } catch (const Error& error) {
      io::refuse(trained_ ? trained_->path() : arguments_.start.path, error.what());
    }
    if (ranks_.leads()) layout_ = writer_.emplace(*file_, record_, columns_, coarse).layout();
    const Ranks::Values shared = ranks_.meet({layout_.codes, layout_.labels});
    layout_ = {shared[0], shared[1]};
    if (!exists(io::StagedFile::temporary_path_for(arguments_.output)))
      io::refuse(arguments_.output, "its folder must be on a file system that all ranks share");
  }

  [[nodiscard]] io::QuantizerJob job_for(const Options& options) const {
    const QuantizerShape& shape = record_.design.shape;
    return {{.rows = record_.rows,
             .dims = shape.codebook_dims(),
             .settings = {.clusters = shape.clusters,
                          .init = name_in(kInits, options.init),
                          .max_iter = options.max_iter,
                          .tol = options.tol,
                          .seed = options.seed,
                          .n_init = options.n_init,
                          .sample = options.sample,
                          .method = name_in(kMethods, arguments_.method.is_minibatch),
                          .epochs = arguments_.method.minibatch.epochs}},
            design_text(record_.design)};
  }

  void train() {
    Options options = arguments_.options;
    options.sample = sample_rows(arguments_, *rows_);
    options.checkpoint_seconds = arguments_.checkpoint_seconds.value_or(options.checkpoint_seconds);
    checkpoints_.emplace(arguments_, job_for(options), ranks_.leads(), console_);
    QuantizerTraining training{.rotate = arguments_.quantizer.rotate,
                               .refine = arguments_.quantizer.refine,
                               .balance = arguments_.limit.balance,
                               .resume = checkpoints_->earlier()};
    if (arguments_.method.is_minibatch) training.minibatch = arguments_.method.minibatch;
    training.on_checkpoint = [&](const QuantizerCheckpoint& state) {
      if (ranks_.leads()) rows_->verify_unchanged();
      checkpoints_->save(state);
    };

    ProgressDisplay display(console_, rows_->dims() * size_of(rows_->type()), ranks_.size());
    if (!training.minibatch) display.suggest_minibatch_if_long();
    struct {
      QuantizerStep step = QuantizerStep::codebook;
      int index = 0;
      int count = 0;
    } now;
    training.on_step = [&](QuantizerStep step, int index, int count) {
      now = {step, index, count};
      display.set_heading(step == QuantizerStep::codebook ? concat("codebook ", index + 1, "/", count, ", ") : "");
    };
    options.on_progress = [&](const Progress& progress) {
      if (now.step == QuantizerStep::codebook) {
        display.show(progress, options);
      } else if (progress.phase == Phase::training) {
        display.show(now.step == QuantizerStep::rotation ? "learning the rotation" : "refitting",
                     now.index * progress.rows_total + progress.rows_done, now.count * progress.rows_total);
      }
      return Interrupts::signal() == 0;
    };
    call_library([&] { quantizer_->train_with(*own_rows_, options, training); });
  }

  void encode() {
    io::CodeWriter codes(arguments_.output, layout_, record_.design);
    ProgressDisplay display(console_, rows_->dims() * size_of(rows_->type()), ranks_.size());
    const CodeOutputs outputs{
        .write = [&](int64_t first, auto some_codes,
                     auto labels) { codes.write(own_rows_->first() + first, some_codes, labels); },
        .stats = &record_.stats.emplace()};
    call_library([&] {
      quantizer_->encode_to(*own_rows_, outputs, [&](const Progress& progress) {
        display.show("encoding", progress.rows_done, progress.rows_total);
        return Interrupts::signal() == 0;
      });
    });
    const std::string leftovers = codes.finish_pages();
    ranks_.collect(leftovers, std::bind_front(&io::CodeWriter::complete, &codes));
    if (ranks_.leads()) codes.complete(leftovers);
    rows_->verify_unchanged();
  }

  void call_library(const std::function<void()>& call) {
    ranks_.meet();
    const Interrupts::Grace grace;
    try {
      call();
    } catch (const Error& error) {
      // No rank may end the job before the leader has written the checkpoint.
      if (error.code() == ErrorCode::cancelled || error.code() == ErrorCode::peer_failed) ranks_.meet();
      if (dynamic_cast<const engine::CheckpointError*>(&error) != nullptr) checkpoints_->refuse(error.what());
      throw;
    }
  }

  void conclude() {
    writer_->finish(*quantizer_, record_);
    file_->flush();  // The slow part, which a signal may cut short.
    destinations_->check_output();
    {
      const Interrupts::Hold hold;
      file_->commit();
      if (checkpoints_) checkpoints_->remove();
      hold.set_farewell(concat(arguments_.output, " is complete"));
    }
    std::vector<std::string> written =
        write_quantizer_exports(io::QuantizerReader(arguments_.output), arguments_.exports, rows_->shards());
    if (arguments_.json) return console_.answer(quantizer_json(arguments_.output, record_, console_.elapsed()));
    written.insert(written.begin(), arguments_.output);
    Facts facts = quantizer_facts(record_);
    facts.push_back({"time", duration_text(console_.elapsed())});
    facts.push_back({"written", joined(written, ", ")});
    console_.summary(facts_text(headline(record_), facts));
  }

  const Arguments& arguments_;
  Ranks& ranks_;
  const Console& console_;

  std::optional<Destinations> destinations_;
  std::optional<io::StagedFile> file_;
  std::optional<io::QuantizerReader> trained_;
  std::unique_ptr<io::Input> coarse_file_;
  std::unique_ptr<io::Input> rows_;
  std::optional<RankRows> own_rows_;
  std::vector<std::string> columns_;
  HostBudget budget_;
  io::QuantizerRecord record_;
  io::CodeLayout layout_;
  std::optional<io::QuantizerWriter> writer_;
  std::optional<QuantizerCheckpoints> checkpoints_;
  std::optional<Quantizer> quantizer_;
};

}  // namespace

void run_quantize(const Arguments& arguments, Ranks& ranks, Console& console) {
  Quantizing(arguments, ranks, console).run();
}

}  // namespace flashkmeans::cli
