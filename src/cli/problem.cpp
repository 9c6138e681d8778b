#include "cli/problem.hpp"

#include <cmath>

#include "cli/destinations.hpp"
#include "cli/placement.hpp"
#include "cli/values.hpp"
#include "io/result/checkpoint.hpp"
#include "io/result/distance_tally.hpp"
#include "io/result/kind.hpp"
#include "io/result/model_columns.hpp"
#include "io/result/result_reader.hpp"
#include "io/result/row_sample.hpp"
#include "io/result/whole_pages.hpp"

namespace flashkmeans::cli {
namespace {

std::unique_ptr<io::Input> with_notes_shown(std::unique_ptr<io::Input> input, const Console& console) {
  for (const std::string& note : input->notes()) console.note(note);
  return input;
}

std::unique_ptr<io::Input> open_side(const SideInput& file, io::Role role, const Arguments& arguments,
                                     const Console& console) {
  io::InputOptions options;
  options.role = role;
  options.dataset = file.dataset;
  options.memory_budget = arguments.resources.host_memory;
  return with_notes_shown(io::open_input({&file.path, 1}, options), console);
}

}  // namespace

std::unique_ptr<io::Input> open_rows(const Arguments& arguments, const Console& console,
                                     std::span<const std::string> columns, const std::string& model) {
  io::InputOptions options = arguments.reading;
  options.memory_budget = arguments.resources.host_memory;
  options.threads = arguments.resources.threads > 0 ? arguments.resources.threads : this_machine(false).usable_cores;
  auto [input, warning] = io::open_matching(arguments.inputs, options, columns, model);
  if (!warning.empty()) console.warn(warning);
  return with_notes_shown(std::move(input), console);
}

std::unique_ptr<io::Input> open_centroids(SideInput file, const Arguments& arguments, const Console& console) {
  const io::FileKind kind = io::kind_of(file.path);
  if (file.dataset.empty() && kind == io::FileKind::quantizer) {
    io::refuse(file.path, "it is a quantizer, not centroids; `flashkmeans quantize --quantizer` encodes with it");
  }
  if (file.dataset.empty() && (kind == io::FileKind::result || kind == io::FileKind::checkpoint))
    file.dataset = "centroids";
  return open_side(file, io::Role::centroids, arguments, console);
}

void read_leading_rows(const io::Input& file, std::span<double> values) {
  const int64_t count = std::ssize(values);
  // The stored values go to the end of the buffer, and widen in place.
  void* stored = reinterpret_cast<std::byte*>(values.data() + count) - count * size_of(file.type());
  file.read(0, count / file.dims(), stored);
  std::ignore = io::convert(io::element_of(file.type()), stored, count, DType::f64, values.data());
}

int64_t sample_rows(const Arguments& arguments, const RowSource& rows) {
  if (arguments.sample_percent == 0) return arguments.options.sample;
  return std::max<int64_t>(std::llround(static_cast<double>(rows.rows()) * arguments.sample_percent / 100), 1);
}

void check_clustering_flags(const Arguments& arguments) {
  if (arguments.output.empty() && arguments.exports.paths().empty())
    misuse("assign needs -o FILE, or an export such as --export-labels FILE");
  if (arguments.output.empty() && arguments.lists) misuse("--lists are kept in the result, and need -o FILE");
  if (arguments.exports.need_nearest() && arguments.nearest == 0)
    misuse("--export-nearest and --export-nearest-distances need --nearest N");
  if (arguments.output.empty() && arguments.nearest > 0 && !arguments.exports.need_nearest() &&
      arguments.exports.table.empty()) {
    misuse("--nearest needs -o FILE, --export-nearest FILE or --export-table FILE to hold its lists");
  }
  if (!arguments.start.path.empty()) return;
  if (arguments.options.clusters == 0) misuse("give the number of clusters with -k, or centroids with --init FILE");
  if (arguments.options.frozen > 0) misuse("--frozen needs centroids from --init FILE");
  if (arguments.grow) misuse("--grow needs centroids from --init FILE");
}

Plan make_plan(const Arguments& arguments, const Resources& resources) {
  Plan plan(resources);
  plan.set_search(arguments.search);
  plan.set_nearest({.count = arguments.nearest});
  plan.set_size_limit(arguments.limit);
  return plan;
}

Problem::Problem(const Arguments& arguments, Resources resources, const Console& console)
    : options_(arguments.options),
      method_(arguments.method),
      limit_(arguments.limit),
      resources_(std::move(resources)) {
  options_.metric = arguments.metric.value_or(Metric::l2);
  if (!arguments.start.path.empty()) open_start(arguments, console);
  rows_ = open_rows(arguments, console, columns_, arguments.start.path);
  if (!rows_->column_names().empty()) columns_ = rows_->column_names();
  options_.sample = sample_rows(arguments, *rows_);
  if (start_file_) check_start(arguments.start.path);
  settle_clusters(arguments);
  if (!arguments.weights.path.empty()) {
    weights_ = open_side(arguments.weights, io::Role::weights, arguments, console);
    if (weights_->rows() != rows_->stored_rows()) {
      io::refuse(arguments.weights.path, "it holds ", count_text(weights_->rows(), "weight"), " for ",
                 count_text(rows_->stored_rows(), "row"));
    }
    weights_->leave_out(rows_->skipped());
    options_.weights = *weights_;
  }
  divide_budget(arguments);
  if (budget_.overdrawn()) refuse_budget(arguments);
  if (start_file_) load_start(arguments);
}

void Problem::open_start(const Arguments& arguments, const Console& console) {
  const SideInput& file = arguments.start;
  const io::FileKind kind = io::kind_of(file.path);
  if (kind == io::FileKind::result && !arguments.metric) {
    const Metric trained =
        value_in(kMetrics, io::ResultReader(file.path).record().settings.metric).value_or(Metric::l2);
    if (arguments.command == Command::assign) options_.metric = trained;
    if (trained != Metric::l2) {
      console.note(concat(file.path, " was made with --metric ", name_in(kMetrics, trained), "; this run uses ",
                          name_in(kMetrics, options_.metric)));
    }
  }

  start_file_ = open_centroids(file, arguments, console);
  if (arguments.by_prices && kind == io::FileKind::result && file.dataset.empty())
    prices_ = io::ResultReader(file.path).prices();
  if (arguments.by_prices && prices_.empty())
    io::refuse(file.path, "it holds no prices for --prices; a result with --max-size or --balance has them");
  columns_ = kind == io::FileKind::result ? io::stored_columns(file.path) : start_file_->column_names();
  if (std::ssize(columns_) != start_file_->dims()) columns_.clear();  // They are of another dataset.
}

void Problem::check_start(const std::string& path) {
  if (start_file_->dims() != rows_->dims()) {
    io::refuse(path, "its centroids have ", count_text(start_file_->dims(), "dimension"), ", but the rows have ",
               count_text(rows_->dims()));
  }
  if (start_file_->rows() > kMaxClusters) {
    io::refuse(path, "it holds ", count_text(start_file_->rows()), " centroids; the limit is ",
               count_text(kMaxClusters), " clusters");
  }
  // Unlike a vector's, these zeros take no memory until they are overwritten.
  start_.reset(static_cast<double*>(std::calloc(start_file_->rows() * rows_->dims(), sizeof(double))));
  if (!start_) throw std::bad_alloc();
  options_.start = {.data = start_.get(), .type = DType::f64, .rows = start_file_->rows(), .dims = rows_->dims()};
}

std::span<double> Problem::start() const {
  return {start_.get(), static_cast<size_t>(options_.start.rows * options_.start.dims)};
}

void Problem::load_start(const Arguments& arguments) {
  constexpr double kLargestValue = 1e100;
  const std::span<double> values = start();
  read_leading_rows(*start_file_, values);
  const auto bad = std::ranges::find_if_not(values, [](double value) { return std::abs(value) <= kLargestValue; });
  if (bad == values.end()) return;
  const char* kind = std::isinf(*bad) ? "an infinite value" : "a value that is too large";
  io::refuse(arguments.start.path, "row ", (bad - values.begin()) / rows_->dims(), " of the centroids holds ",
             std::isnan(*bad) ? "NaN" : kind);
}

void Problem::divide_budget(const Arguments& arguments) {
  // A run keeps checkpoints, so every plan for it must have room for them.
  if (arguments.command != Command::assign) options_.on_checkpoint = [](const Checkpoint&) {};
  const double checkpoint_bytes = 2.0 * sizeof(double) * static_cast<double>(options_.clusters * rows_->dims());
  options_.checkpoint_seconds = arguments.checkpoint_seconds.value_or(std::max(30.0, checkpoint_bytes / 1e8));
  budget_ = HostBudget(resources_.host_memory, *rows_);
  if (start_file_) {
    budget_.charge("the centroids of " + arguments.start.path,
                   static_cast<int64_t>(start().size_bytes()) + start_file_->read_overhead_bytes());
  }
  if (arguments.preview_rows > 0) {
    budget_.charge(
        "the report, which --preview-rows 0 goes without",
        io::RowSample::memory_for(*rows_, arguments.preview_rows) + io::DistanceTally::memory_for(options_.clusters));
  }
  budget_.charge("writing the result", (arguments.nearest > 0 ? 8 : 4) * io::WholePageWriter::kPageBytes);
  if (limit_.max_size > 0 || limit_.balance > 0 || arguments.by_prices)
    budget_.charge("the prices", 2 * options_.clusters * int64_t{sizeof(double)});
  // Also before there is one, so that a budget that starts a run with --resume can continue it.
  if (arguments.resume || (arguments.command == Command::fit && exists(io::checkpoint_path_for(arguments.output)))) {
    const int64_t sets = options_.n_init > 1 ? 3 : 2;
    const int64_t training_state = method_.is_minibatch ? 16 : 0;  // At most so many more values for each cluster.
    budget_.charge("the checkpoint",
                   options_.clusters * (sets * rows_->dims() + training_state) * int64_t{sizeof(double)});
  }
  resources_.host_memory = budget_.for_library();
}

/// Only the library knows what it needs, and it says so before it looks at the centroids' values.
void Problem::refuse_budget(const Arguments& arguments) const {
  Resources alone = resources_;
  alone.communicator = nullptr;
  Plan plan = make_plan(arguments, alone);
  IdleSink sink(true);
  plan.set_prices(prices_);
  plan.set_nearest({.count = arguments.nearest, .sink = &sink});
  budget_.spend([&] {
    arguments.command == Command::assign ? plan.assign(*rows_, options_.start, options_, {.sink = &sink})
                                         : method_.fit(plan, *rows_, options_, {.sink = &sink});
  });
  throw Error(ErrorCode::out_of_memory, "--host-memory is too small");
}

void Problem::settle_clusters(const Arguments& arguments) {
  const int64_t given = options_.start.rows;
  if (options_.clusters == 0) options_.clusters = given;
  const std::string holds = concat(arguments.start.path, " holds ", count_text(given, "centroid"));
  if (options_.frozen > given) misuse("--frozen is ", options_.frozen, ", but ", holds);
  if (options_.clusters < given) misuse("-k is ", options_.clusters, ", but ", holds);
  if (given > 0 && options_.clusters > given && !arguments.grow && options_.frozen == 0) {
    misuse("-k is ", options_.clusters, ", but ", holds, "; add --grow to seed the other clusters");
  }
  if (arguments.nearest > options_.clusters) {
    misuse("--nearest is ", arguments.nearest, ", but can be at most the number of clusters, ", options_.clusters);
  }
  if (const int64_t least = (rows_->rows() + options_.clusters - 1) / options_.clusters;
      limit_.max_size > 0 && limit_.max_size < least) {
    misuse("--max-size ", limit_.max_size, " leaves room for ", count_text(limit_.max_size * options_.clusters),
           " of the ", count_text(rows_->rows(), "row"), " in ", count_text(options_.clusters, "cluster"),
           "; it must be at least ", least);
  }
  if (arguments.command != Command::assign && options_.clusters > rows_->rows()) {
    const std::string where = arguments.inputs.size() == 1 ? arguments.inputs[0] + " holds" : "the inputs hold";
    misuse(count_text(options_.clusters), " clusters need as many rows, but ", where, " only ",
           count_text(rows_->rows()), "; lower -k");
  }
}

std::vector<const io::Input*> Problem::inputs() const {
  std::vector<const io::Input*> all = {rows_.get(), start_file_.get(), weights_.get()};
  std::erase(all, nullptr);
  return all;
}

void Problem::verify_unchanged() const {
  rows_->verify_unchanged();
  if (weights_) weights_->verify_unchanged();
}

uint64_t Problem::first_row_checksum() const {
  std::vector<double> row(rows_->dims());
  read_leading_rows(*rows_, row);
  return io::checksum(row);
}

io::Settings Problem::settings() const {
  return {.clusters = options_.clusters,
          .init = options_.start.rows == options_.clusters ? "file" : name_in(kInits, options_.init),
          .start_rows = options_.start.rows,
          .start_checksum = io::checksum(start()),
          .frozen = options_.frozen,
          .max_iter = options_.max_iter,
          .tol = options_.tol,
          .seed = options_.seed,
          .n_init = options_.n_init,
          .metric = name_in(kMetrics, options_.metric),
          .empty = name_in(kEmptyRules, options_.empty),
          .weighted = weights_ != nullptr,
          .sample = options_.sample,
          .method = name_in(kMethods, method_.is_minibatch),
          .epochs = method_.epochs(*rows_, options_, limit_),
          .no_labels = !options_.relabel,
          .max_size = limit_.max_size,
          .balance = limit_.balance,
          .by_prices = !prices_.empty()};
}

}  // namespace flashkmeans::cli
