// CSV, TSV and blank-separated text. It is parsed once, when it is opened, and the passes read the values.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "io/formats/formats.hpp"
#include "io/formats/spill.hpp"
#include "io/formats/text/arff.hpp"
#include "io/formats/text/row_parser.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

/// Exactly, so that the narrower type changes no result.
template <class T>
bool holds(double value) {
  if (std::isnan(value)) return std::numeric_limits<T>::has_quiet_NaN;
  return value >= std::numeric_limits<T>::lowest() && value <= std::numeric_limits<T>::max() &&
         std::bit_cast<uint64_t>(static_cast<double>(static_cast<T>(value))) == std::bit_cast<uint64_t>(value);
}

class TextMatrix final : public Matrix {
 public:
  TextMatrix(MatrixInfo description, text::TextReader& reader, const text::Sample& sample, const InputOptions& options)
      : Matrix(std::move(description)), spill_(info.path, options.memory_budget) {
    text::RowParser parser(sample, options, info);
    if (parser.dims() > kMaxDims) refuse(info.path, "has more than the limit of ", kMaxDims, " dimensions");
    std::vector<double> values;
    int64_t rows = 0;
    for (text::Record record; reader.next(sample.separator, record);) {
      if (!parser.parse(record, values)) continue;
      remember_line(rows++, record.line);
      if (values.size() < kBlockValues) continue;
      store(values);
      options.check_interrupt();
    }
    store(values);
    parser.finish(rows, info);
    info.element = element_of(type_);
    set_shape(info, std::array{rows, parser.dims()}, options.role);
    if (info.rows == rows) return;
    lines_.clear();  // One row of weights.
    info.column_names.clear();
  }

  void read(int64_t first, int64_t count, void* out) const override {
    auto* next = static_cast<char*>(out);
    const int64_t end = (first + count) * info.dims;
    int64_t at = first * info.dims;
    for (auto block = std::ranges::upper_bound(blocks_, at, {}, &Block::end); at < end; ++block) {
      const int64_t values = std::min(end, block->end) - at;
      const int64_t size = size_of(block->type);
      char* next_end = next + values * size_of(type_);
      char* stored = next_end - values * size;
      spill_.read(block->end_offset - (block->end - at) * size, values * size, stored);
      if (block->type != type_) std::ignore = convert(element_of(block->type), stored, values, type_, next);
      next = next_end;
      at += values;
    }
  }

  [[nodiscard]] std::string locate_row(int64_t row) const override {
    const auto after = std::ranges::upper_bound(lines_, row, {}, &LineMark::row);
    if (after == lines_.begin() || (after == lines_.end() && lines_.size() == kMostLineMarks)) return {};
    return concat("line ", std::prev(after)->line + row - std::prev(after)->row);
  }

 private:
  static constexpr size_t kBlockValues = size_t{1} << 18;
  static constexpr size_t kMostLineMarks = size_t{1} << 16;

  /// Values in the narrowest type that holds them.
  struct Block {
    int64_t end = 0;
    int64_t end_offset = 0;
    DType type = DType::f64;
  };
  /// From here on, each row takes one line.
  struct LineMark {
    int64_t row = 0;
    int64_t line = 0;
  };

  void remember_line(int64_t row, int64_t line) {
    const bool follows = !lines_.empty() && line - row == lines_.back().line - lines_.back().row;
    if (!follows && lines_.size() < kMostLineMarks) lines_.push_back({row, line});
  }

  template <class T>
  bool store_as(DType type, const std::vector<double>& values) {
    if (!std::ranges::all_of(values, [](double value) { return holds<T>(value); })) return false;
    const std::vector<T> narrow(values.begin(), values.end());
    spill_.append({reinterpret_cast<const char*>(narrow.data()), narrow.size() * sizeof(T)});
    blocks_.push_back({(blocks_.empty() ? 0 : blocks_.back().end) + std::ssize(values), spill_.size(), type});
    type_ = common_type(type_, type);
    return true;
  }

  void store(std::vector<double>& values) {
    if (values.empty()) return;
    if (!store_as<uint8_t>(DType::u8, values) && !store_as<float>(DType::f32, values))
      store_as<double>(DType::f64, values);
    values.clear();
  }

  Spill spill_;
  DType type_ = DType::u8;
  std::vector<Block> blocks_;
  std::vector<LineMark> lines_;
};

std::string separator_name(char separator) {
  switch (separator) {
    case text::kBlanks: return "blanks";
    case '\t': return "tabs";
    case ',': return "commas";
    case ';': return "semicolons";
    default: return concat("\"", excerpt({&separator, 1}), "\"");
  }
}

Match recognise_text(const Probe& probe, const InputOptions& /*options*/) {
  std::string_view name = probe.name;
  if (name.ends_with(".gz")) name.remove_suffix(3);
  for (const std::string_view extension : {".csv", ".tsv", ".tab", ".txt"}) {
    if (name.ends_with(extension)) return Match::name;
  }
  const bool plausible = starts_as_gzip(probe.head) || text::encoding_of(probe.head) != text::Encoding::binary;
  return plausible ? Match::guess : Match::none;
}

/// --dims without --dtype says that each row is a word and that many values.
text::Sample sample_word_vectors(text::TextReader& reader, const InputOptions& options, const std::string& path) {
  reader.set_syntax({.values_after_word = static_cast<size_t>(options.raw_dims)});
  TextOptions between_blanks = options.text;
  between_blanks.separator = text::kBlanks;
  text::Sample sample = text::take_sample(reader.sample(), between_blanks);
  if (!sample.records.empty() && std::ssize(sample.columns) != options.raw_dims + 1) {
    throw Error(ErrorCode::invalid_argument,
                concat(path, ": its rows are not a word and ", options.raw_dims, " numbers between blanks, as --dims ",
                       "says of text; a headerless dump needs --dtype too"));
  }
  return sample;
}

std::unique_ptr<Matrix> read_table(text::TextReader& reader, MatrixInfo info, const InputOptions& options) {
  std::optional<text::Sample> sample = text::take_arff_sample(reader, options.text, info.path);
  if (sample) {
    info.layout += "ARFF, ";
  } else if (options.raw_dims > 0 && !options.raw_type) {
    sample = sample_word_vectors(reader, options, info.path);
  } else {
    sample = text::take_sample(reader.sample(), options.text);
  }
  info.layout += concat("separated by ", separator_name(sample->separator));
  if (!sample->columns.empty()) return std::make_unique<TextMatrix>(std::move(info), reader, *sample, options);

  if (sample->records.empty() && sample->is_whole) return empty_matrix(std::move(info));
  if (sample->records.empty()) refuse(info.path, "has no rows");
  const text::Record& last = sample->records.back();
  const std::string start = concat("line ", last.line, " starts with \"", excerpt(last.cells[0]), "\"");
  if (sample->records.size() > 1 || !sample->is_whole) {
    refuse(info.path, "has no rows of numbers: ", start, ", which is not numeric. See --separator");
  }
  info.notes.push_back(concat(start, ", which is not numeric, and is taken for a header"));
  return empty_matrix(std::move(info));
}

std::unique_ptr<Matrix> open_text(const Probe& probe, const InputOptions& options) {
  text::TextReader reader(probe.file);
  if (reader.sample().rest.starts_with("%%MatrixMarket")) {
    refuse(probe.file->path(), "is a Matrix Market file, which lists entries and not rows; save it as .npy or HDF5");
  }
  MatrixInfo info = describe(probe, "text");
  info.layout = starts_as_gzip(probe.head) ? "gzip, " : "";
  info.files = {probe.file};
  // A table's title may look like anything, so this counts only if no table is found.
  const std::optional<std::string> foreign = text::foreign_format(reader.sample());
  try {
    auto table = read_table(reader, std::move(info), options);
    if (!foreign || table->info.rows > 0) return table;
  } catch (const Error& error) {
    if (!foreign || error.code() != ErrorCode::invalid_data) throw;
  }
  refuse(probe.file->path(), "is ", *foreign);
}

}  // namespace

Format text_format() { return {"text", recognise_text, open_text, nullptr, true}; }

}  // namespace flashkmeans::io
