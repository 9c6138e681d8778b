#include "cli/problem.hpp"

#include <cmath>

#include "cli/values.hpp"
#include "io/result/kind.hpp"
#include "io/result/result_reader.hpp"

namespace flashkmeans::cli {
namespace {

std::unique_ptr<io::Input> open_noting(std::span<const std::string> paths, const io::InputOptions& options,
                                       const Console& console) {
  auto input = io::open_input(paths, options);
  for (const std::string& note : input->notes()) console.note(note);
  return input;
}

std::unique_ptr<io::Input> open_side(const SideInput& file, io::Role role, const Console& console) {
  io::InputOptions options;
  options.role = role;
  options.dataset = file.dataset;
  return open_noting({&file.path, 1}, options, console);
}

std::vector<double> leading_rows(const io::Input& file, int64_t rows) {
  const int64_t count = rows * file.dims();
  std::vector<double> values(count);
  // The stored values go to the end of the buffer, and widen in place.
  void* stored = reinterpret_cast<std::byte*>(values.data() + count) - count * size_of(file.type());
  file.read(0, rows, stored);
  std::ignore = io::convert(io::element_of(file.type()), stored, count, DType::f64, values.data());
  return values;
}

std::vector<double> read_start(const io::Input& file, const std::string& path) {
  constexpr double kLargestValue = 1e100;
  std::vector<double> values = leading_rows(file, file.rows());
  const auto bad = std::ranges::find_if_not(values, [](double value) { return std::abs(value) <= kLargestValue; });
  if (bad != values.end()) {
    const char* kind = std::isinf(*bad) ? "an infinite value" : "a value that is too large";
    io::refuse(path, "row ", (bad - values.begin()) / file.dims(), " of the centroids holds ",
               std::isnan(*bad) ? "NaN" : kind);
  }
  return values;
}

}  // namespace

std::unique_ptr<io::Input> open_rows(const Arguments& arguments, const Console& console) {
  io::InputOptions options = arguments.reading;
  options.memory_budget = arguments.resources.host_memory;
  return open_noting(arguments.inputs, options, console);
}

void check_clustering_flags(const Arguments& arguments) {
  if (!arguments.start.path.empty()) return;
  if (arguments.options.clusters == 0) misuse("give the number of clusters with -k, or centroids with --init FILE");
  if (arguments.options.frozen > 0) misuse("--frozen needs centroids from --init FILE");
  if (arguments.grow) misuse("--grow needs centroids from --init FILE");
}

Problem::Problem(const Arguments& arguments, std::unique_ptr<io::Input> rows, const Console& console)
    : rows_(std::move(rows)), options_(arguments.options) {
  options_.metric = arguments.metric.value_or(Metric::l2);
  if (!arguments.start.path.empty()) load_start(arguments, console);
  settle_clusters(arguments);
  if (!arguments.weights.path.empty()) {
    weights_ = open_side(arguments.weights, io::Role::weights, console);
    if (weights_->rows() != rows_->rows()) {
      io::refuse(arguments.weights.path, "it holds ", count_text(weights_->rows(), "weight"), " for ",
                 count_text(rows_->rows(), "row"));
    }
    options_.weights = *weights_;
  }
}

void Problem::load_start(const Arguments& arguments, const Console& console) {
  SideInput file = arguments.start;
  const io::FileKind kind = io::kind_of(file.path);
  if (file.dataset.empty() && (kind == io::FileKind::result || kind == io::FileKind::checkpoint))
    file.dataset = "centroids";
  if (kind == io::FileKind::result && !arguments.metric) {
    const Metric trained =
        value_in(kMetrics, io::ResultReader(file.path).record().settings.metric).value_or(Metric::l2);
    if (arguments.command == Command::assign) options_.metric = trained;
    if (trained != Metric::l2) {
      console.note(concat(file.path, " was made with --metric ", name_in(kMetrics, trained), "; this run uses ",
                          name_in(kMetrics, options_.metric)));
    }
  }

  start_file_ = open_side(file, io::Role::centroids, console);
  if (start_file_->dims() != rows_->dims()) {
    io::refuse(file.path, "its centroids have ", count_text(start_file_->dims(), "dimension"), ", but the rows have ",
               count_text(rows_->dims()));
  }
  if (start_file_->rows() > kMaxClusters) {
    io::refuse(file.path, "it holds ", count_text(start_file_->rows()), " centroids; the limit is ",
               count_text(kMaxClusters), " clusters");
  }
  start_ = read_start(*start_file_, file.path);
  options_.start = {.data = start_.data(), .type = DType::f64, .rows = start_file_->rows(), .dims = rows_->dims()};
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

uint64_t Problem::first_row_checksum() const { return io::checksum(leading_rows(*rows_, 1)); }

io::Settings Problem::settings() const {
  return {.clusters = options_.clusters,
          .init = options_.start.rows == options_.clusters ? "file" : name_in(kInits, options_.init),
          .start_rows = options_.start.rows,
          .start_checksum = io::checksum(start_),
          .frozen = options_.frozen,
          .max_iter = options_.max_iter,
          .tol = options_.tol,
          .seed = options_.seed,
          .n_init = options_.n_init,
          .metric = name_in(kMetrics, options_.metric),
          .empty = name_in(kEmptyRules, options_.empty),
          .weighted = weights_ != nullptr,
          .sample = options_.sample};
}

}  // namespace flashkmeans::cli
