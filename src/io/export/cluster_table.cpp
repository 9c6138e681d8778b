#include "io/export/cluster_table.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "io/result/staged_file.hpp"
#include "io/table/arrow.hpp"

namespace flashkmeans::io {
namespace {

bool is_parquet(const std::string& path) { return lower_case(path).ends_with(".parquet"); }

/// A spreadsheet would run such a cell as a formula.
bool starts_like_formula(std::string_view cell) {
  const size_t first = cell.find_first_not_of(' ');
  return first != std::string_view::npos && std::string_view("=+-@\t\r\n").find(cell[first]) != std::string_view::npos;
}

/// The columns after the id. CSV has no lists, so it numbers their places.
std::vector<std::string> csv_columns(int64_t nearest) {
  std::vector<std::string> names = {"cluster", "distance"};
  for (const char* list : {"nearest_", "nearest_distance_"}) {
    for (int64_t place = 1; place <= nearest; ++place) names.push_back(concat(list, place));
  }
  return names;
}

class CsvWriter final : public tables::TableWriter {
 public:
  CsvWriter(const tables::IdColumn& id, int64_t nearest, StagedFile& file, int64_t& guarded)
      : id_(id), nearest_(nearest), file_(file), guarded_(guarded) {
    append_cell(id.name, starts_like_formula(id.name));
    for (const std::string& name : csv_columns(nearest)) text_ += "," + name;
    text_ += '\n';
  }

  void write(const tables::ClusterRows& rows) override {
    std::vector<std::string> ids(id_.example != nullptr ? rows.clusters.size() : 0);
    for (std::span<std::string> rest = ids; const IdRange& range : rows.ids) {
      range.ids->read(range.first, rest.first(range.count));
      rest = rest.subspan(range.count);
    }
    for (int64_t row = 0; row < std::ssize(rows.clusters); ++row) {
      if (ids.empty()) {
        append_number(rows.first + row, ',');
      } else {
        const bool guards = id_.type.kind == IdKind::text && starts_like_formula(ids[row]);
        guarded_ += guards ? 1 : 0;
        append_cell(ids[row], guards);
        text_ += ',';
      }
      append_number(rows.clusters[row], ',');
      append_number(rows.distances[row], ',');
      for (const int32_t centroid : rows.nearest.subspan(row * nearest_, nearest_)) append_number(centroid, ',');
      for (const double square : rows.nearest_distances.subspan(row * nearest_, nearest_)) append_number(square, ',');
      text_.back() = '\n';
    }
    finish();
  }

  void finish() override {
    file_.append(text_);
    text_.clear();
  }

 private:
  /// Semicolons and tabs are quoted too, since a spreadsheet may split at them.
  void append_cell(std::string_view cell, bool guards) {
    const bool quotes = cell.find_first_of(",\"\r\n;\t") != std::string_view::npos;
    if (quotes) text_ += '"';
    if (guards) text_ += '\'';
    for (const char letter : cell) text_.append(letter == '"' ? 2 : 1, letter);
    if (quotes) text_ += '"';
  }

  template <class Number>
  void append_number(Number number, char end) {
    std::array<char, 32> digits{};
    text_.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
    text_ += end;
  }

  tables::IdColumn id_;
  int64_t nearest_;
  StagedFile& file_;
  int64_t& guarded_;
  std::string text_;
};

tables::IdColumn id_column_of(const Input& input) {
  if (!input.has_ids()) return {"row", {IdKind::integer, {}}, nullptr};
  return {input.id_name(), input.id_type(), input.id_ranges(0, 1).front().ids};
}

}  // namespace

void check_table_format(const std::string& path) {
  if (is_parquet(path)) {
    arrow_library(path, "Parquet");
  } else if (!lower_case(path).ends_with(".csv")) {
    throw Error(ErrorCode::invalid_argument, path + ": a table must end in .parquet or .csv");
  }
}

void check_table_ids(const Input& input, int64_t nearest) {
  const std::string name = id_column_of(input).name;
  std::vector<std::string> taken = csv_columns(nearest);
  if (nearest > 0) taken.insert(taken.end(), {"nearest", "nearest_distances"});
  if (std::ranges::find(taken, name) != taken.end()) {
    throw Error(ErrorCode::invalid_argument,
                concat("the ids cannot be named \"", name, "\", since the table has a column of that name"));
  }
}

int64_t export_table(const ExportPart& part, const Input& input, const ReadColumn<int32_t>& clusters,
                     const ReadColumn<double>& distances, const NearestColumns& nearest) {
  constexpr int64_t kPieceRows = 1 << 17;
  const int64_t piece_rows = std::min(kPieceRows, 4 * kPieceRows / (1 + nearest.count));
  StagedFile file(part.path);
  int64_t guarded_ids = 0;
  std::vector<int32_t> labels;
  std::vector<double> squares;
  std::vector<int32_t> listed;
  std::vector<double> listed_squares;
  try {
    const tables::IdColumn id = id_column_of(input);
    const auto append = [&](std::string_view bytes) { file.append(bytes); };
    const auto writer = is_parquet(part.path)
                            ? arrow_library(part.path, "Parquet").parquet_writer(id, nearest.count, append)
                            : std::make_unique<CsvWriter>(id, nearest.count, file, guarded_ids);
    for (int64_t first = part.first_row, end = first + part.rows; first < end; first += piece_rows) {
      labels.resize(std::min(piece_rows, end - first));
      squares.resize(labels.size());
      clusters(first, labels);
      distances(first, squares);
      if (nearest.count > 0) {
        listed.resize(labels.size() * nearest.count);
        listed_squares.resize(listed.size());
        nearest.centroids(first, listed);
        nearest.distances(first, listed_squares);
      }
      writer->write({first, input.id_ranges(first, std::ssize(labels)), labels, squares, listed, listed_squares});
    }
    writer->finish();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(ErrorCode::io, concat(part.path, ": the table cannot be written: ", printable(error.what(), 400)));
  }
  input.verify_unchanged(part.first_row, part.rows);  // Or the ids might be those of other rows.
  file.commit();
  return guarded_ids;
}

}  // namespace flashkmeans::io
