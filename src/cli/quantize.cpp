#include "cli/commands.hpp"
#include "cli/destinations.hpp"
#include "cli/json.hpp"
#include "cli/placement.hpp"
#include "cli/problem.hpp"
#include "cli/progress.hpp"
#include "cli/values.hpp"
#include "io/result/forwarding_source.hpp"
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

io::Codebooks codebooks_for(const Arguments& arguments, int64_t dims) {
  if (arguments.trained_quantizer.empty()) {
    QuantizerShape shape = arguments.quantizer;
    shape.dims = dims;
    return {shape, {}};
  }
  io::Codebooks trained = io::read_codebooks(arguments.trained_quantizer);
  if (trained.shape.dims != dims) {
    io::refuse(arguments.trained_quantizer, "it encodes ", count_text(trained.shape.dims, "dimension"),
               ", but the rows have ", count_text(dims));
  }
  return trained;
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
  const std::unique_ptr<io::Input> rows = open_rows(arguments, console);
  destinations.spare(*rows);

  const auto [shape, centroids] = codebooks_for(arguments, rows->dims());
  HostBudget budget(arguments.resources.host_memory, *rows);
  budget.charge("the codebooks of " + arguments.trained_quantizer, std::ssize(centroids) * int64_t{sizeof(double)});
  budget.charge("the codes of one chunk", rows->preferred_rows() * shape.codebooks * shape.code_bytes());
  const int64_t buffer_bytes = budget.take_slice();
  Resources resources = place(arguments.resources, {}, console);
  resources.host_memory = budget.for_library();
  Quantizer quantizer(shape, resources);
  const io::QuantizerWriter writer(file, shape, rows->rows());
  ProgressDisplay display(console, rows->dims() * size_of(rows->type()));
  if (trains) {
    Options options = arguments.options;
    options.sample = sample_rows(arguments, *rows);
    options.on_progress = [&](const Progress& progress) {
      display.show(progress, options);
      return true;
    };
    budget.spend([&] { quantizer.train(*rows, options); });
  } else {
    quantizer.set_centroids(centroids);
  }
  budget.spend([&] { encode_all(quantizer, *rows, writer, buffer_bytes, display); });
  rows->verify_unchanged();
  writer.finish(quantizer.centroids(), arguments.command_line);
  destinations.check_output();
  file.commit();

  if (arguments.json) return console.answer(quantizer_json(arguments.output, rows->rows(), shape, console.elapsed()));
  console.summary(facts_text(
      concat("Encoded ", shape_text(rows->rows(), rows->dims()), " in ",
             count_text(shape.codebooks * shape.code_bytes(), "byte"), " each"),
      {{"quantizer", concat(name_in(kQuantizerKinds, shape.kind), ", ", count_text(shape.codebooks, "codebook"), " of ",
                            count_text(shape.clusters, "centroid"))},
       {"time", duration_text(console.elapsed())},
       {"written", arguments.output}}));
}

}  // namespace flashkmeans::cli
