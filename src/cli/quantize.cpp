#include "cli/commands.hpp"
#include "cli/destinations.hpp"
#include "cli/json.hpp"
#include "cli/placement.hpp"
#include "cli/problem.hpp"
#include "cli/progress.hpp"
#include "cli/values.hpp"
#include "io/result/forwarding_source.hpp"
#include "io/result/model_columns.hpp"
#include "io/result/quantizer_file.hpp"

namespace flashkmeans::cli {
namespace {

/// Some adjacent rows of a source.
class RowRange final : public io::ForwardingSource {
 public:
  RowRange(const RowSource& all, int64_t first, int64_t count) : ForwardingSource(all), first_(first), count_(count) {}

  [[nodiscard]] int64_t rows() const override { return count_; }
  void read(int64_t first, int64_t count, void* out) const override { source_.read(first_ + first, count, out); }
  [[nodiscard]] std::string describe_row(int64_t row) const override { return source_.describe_row(first_ + row); }

 private:
  int64_t first_;
  int64_t count_;
};

QuantizerShape shape_for(const Arguments& arguments, const std::optional<io::QuantizerReader>& trained, int64_t dims) {
  QuantizerShape shape = trained ? trained->shape() : arguments.quantizer;
  if (trained && shape.dims != dims) {
    io::refuse(trained->path(), "it encodes ", count_text(shape.dims, "dimension"), ", but the rows have ",
               count_text(dims));
  }
  shape.dims = dims;
  return shape;
}

void encode_all(Quantizer& quantizer, const RowSource& rows, const io::QuantizerWriter& writer, int64_t buffer_bytes,
                ProgressDisplay& display) {
  const int64_t row_bytes = quantizer.shape().codebooks * quantizer.shape().code_bytes();
  const int64_t block_rows =
      std::max<int64_t>(buffer_bytes / row_bytes / rows.preferred_rows(), 1) * rows.preferred_rows();
  std::vector<std::byte> codes;
  for (int64_t first = 0; first < rows.rows(); first += block_rows) {
    display.show("encoding", first, rows.rows());
    const RowRange block(rows, first, std::min(block_rows, rows.rows() - first));
    codes.resize(block.rows() * row_bytes);
    quantizer.encode(block, codes.data());
    writer.write_codes(first, codes);
  }
}

}  // namespace

void run_quantize(const Arguments& arguments, Console& console) {
  const bool trains = arguments.trained_quantizer.empty();
  if (trains == (arguments.quantizer.codebooks == 0))
    misuse("quantize needs either -m N, to train, or --quantizer FILE");
  const Destinations destinations(arguments, io::FileKind::quantizer, console);
  io::StagedFile file(arguments.output);
  std::optional<io::QuantizerReader> trained;
  if (!trains) trained.emplace(arguments.trained_quantizer);
  std::vector<std::string> columns = io::stored_columns(arguments.trained_quantizer);
  const std::unique_ptr<io::Input> rows = open_rows(arguments, console, columns, arguments.trained_quantizer);
  if (!rows->column_names().empty()) columns = rows->column_names();
  destinations.spare(*rows);

  const QuantizerShape shape = shape_for(arguments, trained, rows->dims());
  HostBudget budget(arguments.resources.host_memory, *rows);
  if (trained) {
    budget.charge("the codebooks of " + trained->path(),
                  shape.codebooks * shape.clusters * shape.codebook_dims() * int64_t{sizeof(double)});
  }
  budget.charge("the codes of one chunk", rows->preferred_rows() * shape.codebooks * shape.code_bytes());
  const int64_t buffer_bytes = budget.take_slice();
  Resources resources = place(arguments.resources, {}, console);
  resources.host_memory = budget.for_library();
  Quantizer quantizer(shape, resources);
  const io::QuantizerWriter writer(file, shape, rows->rows(), columns);
  ProgressDisplay display(console, rows->dims() * size_of(rows->type()));
  if (trains) {
    Options options = arguments.options;
    options.sample = sample_rows(arguments, *rows);
    if (!arguments.method.is_minibatch) display.suggest_minibatch_if_long();
    options.on_progress = [&](const Progress& progress) {
      display.show(progress, options);
      return true;
    };
    budget.spend([&] { arguments.method.train(quantizer, *rows, options); });
  } else {
    quantizer.set_centroids(trained->centroids());
  }
  budget.spend([&] { encode_all(quantizer, *rows, writer, buffer_bytes, display); });
  rows->verify_unchanged();
  writer.finish(quantizer.centroids(), arguments.command_line);
  destinations.check_output();
  file.commit();

  if (arguments.json) return console.answer(quantizer_json(arguments.output, rows->rows(), shape, console.elapsed()));
  console.summary(facts_text(headline(rows->rows(), shape), {{"quantizer", quantizer_text(shape)},
                                                             {"time", duration_text(console.elapsed())},
                                                             {"written", arguments.output}}));
}

}  // namespace flashkmeans::cli
