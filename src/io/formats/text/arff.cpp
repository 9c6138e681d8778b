#include "io/formats/text/arff.hpp"

#include "io/matrix.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::text {
namespace {

constexpr Syntax kArffSyntax = {.comment_mark = '%', .second_quote = '\''};

std::string keyword_of(const Record& record) {
  return record.is_comment || record.cells.empty() ? "" : lower_case(record.cells[0]);
}

bool starts_as_arff(Cursor text) {
  text.syntax = kArffSyntax;
  Record record;
  while (text.next(kBlanks, record)) {
    if (const std::string keyword = keyword_of(record); !keyword.empty()) return keyword == "@relation";
  }
  return false;
}

}  // namespace

std::optional<Sample> take_arff_sample(TextReader& reader, const TextOptions& options, const std::string& path) {
  if (!starts_as_arff(reader.sample())) return std::nullopt;
  reader.set_syntax(kArffSyntax);
  std::vector<std::string> names;
  std::vector<ColumnKind> kinds;
  for (Record record; keyword_of(record) != "@data";) {
    if (!reader.next(kBlanks, record)) refuse(path, "is truncated: this ARFF file has no @data line");
    if (keyword_of(record) != "@attribute") continue;
    const std::string type = record.cells.size() > 2 ? lower_case(record.cells[2]) : "";
    if (record.cells.size() < 2 || type == "relational" || std::ssize(names) > 2 * kMaxDims) {
      refuse(path, "the ARFF attribute in line ", record.line, " cannot be read; save the table as CSV");
    }
    names.emplace_back(record.cells[1].substr(0, record.cells[1].find('{')));
    // The classes of a nominal attribute are no quantities, even where they are written as numbers.
    const bool is_number = type.starts_with("numeric") || type.starts_with("real") || type.starts_with("integer");
    kinds.push_back(is_number ? ColumnKind::number : ColumnKind::text);
  }
  if (names.empty()) refuse(path, "this ARFF file declares no attribute");

  Sample sample = take_sample(reader.sample(), options);
  for (const SampledRecord& record : sample.records) {
    if (record.is_comment || !record.cells[0].starts_with('{')) continue;
    refuse(path, "line ", record.line, " is a sparse ARFF row; make the rows dense with Weka's SparseToNonSparse");
  }
  sample.filled_columns = kinds.size();
  sample.columns = std::move(kinds);
  sample.declared_names = std::move(names);
  return sample;
}

}  // namespace flashkmeans::io::text
