#include "io/input.hpp"

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "io/folder.hpp"
#include "io/format.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

using Matrices = std::vector<std::shared_ptr<const Matrix>>;

template <class Property>
std::string shared_by_all(const Matrices& matrices, Property property) {
  const std::string first = std::invoke(property, matrices.front()->info);
  const bool same =
      std::ranges::all_of(matrices, [&](const auto& matrix) { return std::invoke(property, matrix->info) == first; });
  return same ? first : "mixed";
}

/// A remark that many shards make appears once.
void collect_notes(const Matrices& matrices, std::vector<std::string>& notes) {
  constexpr size_t kMostNotes = 20;
  std::unordered_map<std::string_view, int64_t> repeats;
  std::vector<std::pair<std::string_view, std::string_view>> firsts;
  for (const auto& matrix : matrices) {
    for (const std::string& note : matrix->info.notes) {
      if (repeats[note]++ == 0) firsts.emplace_back(matrix->info.path, note);
    }
  }
  for (const auto& [path, note] : std::span(firsts).first(std::min(firsts.size(), kMostNotes))) {
    notes.push_back(concat(path, repeats[note] > 1 ? concat(" and ", repeats[note] - 1, " more") : "", ": ", note));
  }
  if (firsts.size() > kMostNotes) notes.push_back(concat("and ", firsts.size() - kMostNotes, " more notes"));
}

/// Shards that name their columns must name them alike, or their values would be mixed up.
void require_same_columns(const Matrices& matrices) {
  const MatrixInfo* named = nullptr;
  for (const auto& matrix : matrices) {
    const MatrixInfo& info = matrix->info;
    if (info.column_names.empty()) continue;
    if (named == nullptr) named = &info;
    const auto [own, other] = std::ranges::mismatch(info.column_names, named->column_names, {}, lower_case, lower_case);
    if (own != info.column_names.end() && other != named->column_names.end()) {
      refuse(info.path, "it has column ", printable(*own), " where ", named->path, " has ", printable(*other),
             "; choose the same columns from all with --columns");
    }
  }
}

std::vector<std::string> distinct_column_names(const Matrices& matrices) {
  for (const auto& matrix : matrices) {
    const std::vector<std::string>& names = matrix->info.column_names;
    const std::unordered_set<std::string_view> distinct(names.begin(), names.end());
    if (std::ssize(distinct) == matrix->info.dims && !distinct.contains("")) return names;
  }
  return {};
}

std::shared_ptr<const Matrix> join(const Matrices& matrices, int64_t memory_budget) {
  if (matrices.empty()) throw Error(ErrorCode::invalid_argument, "no input was given");
  if (matrices.size() == 1) return matrices.front();
  const MatrixInfo& first = matrices.front()->info;
  std::vector<RowRange> ranges;
  for (const auto& matrix : matrices) {
    if (matrix->info.dims != first.dims) {
      refuse(matrix->info.path, "its rows have ", matrix->info.dims, " dimensions, but those of ", first.path, " have ",
             first.dims, "; all inputs need the same columns");
    }
    ranges.push_back({matrix, 0, matrix->info.rows});
  }
  require_same_columns(matrices);
  MatrixInfo info;
  info.path = concat(first.path, " and ", matrices.size() - 1, " more");
  info.format = shared_by_all(matrices, &MatrixInfo::format);
  info.dataset = shared_by_all(matrices, &MatrixInfo::dataset);
  info.layout = shared_by_all(matrices, &MatrixInfo::layout);
  return stack_rows(std::move(info), std::move(ranges), memory_budget);
}

}  // namespace

Input::Input(Matrices matrices, std::vector<std::string> notes, int64_t memory_budget)
    : whole_(join(matrices, memory_budget)),
      matrices_(std::move(matrices)),
      notes_(std::move(notes)),
      stored_type_(shared_by_all(matrices_, [](const MatrixInfo& info) { return info.element.name(); })),
      column_names_(distinct_column_names(matrices_)) {
  int64_t first_row = 0;
  for (const auto& matrix : matrices_) {
    shards_.push_back({matrix->info.path, matrix->info.dataset, first_row, matrix->info.rows});
    first_row += matrix->info.rows;
  }
  collect_notes(matrices_, notes_);
}

void Input::read(int64_t first, int64_t count, void* out) const {
  if (first < 0 || count < 0 || count > rows() - first) {
    throw Error(ErrorCode::invalid_argument,
                concat(whole_->info.path, ": cannot read ", count, " rows from row ", first, " of ", rows()));
  }
  if (count > 0) read_as(*whole_, first, count, type(), out);
}

std::string Input::describe_row(int64_t row) const {
  if (row < 0 || row >= rows()) return RowSource::describe_row(row);
  const auto shard = std::ranges::upper_bound(shards_, row, {}, &Shard::first_row) - 1;
  const int64_t own_row = row - shard->first_row;
  const std::string place = matrices_[shard - shards_.begin()]->locate_row(own_row);
  const std::string in_file = concat("row ", own_row, " of ", shard->path);
  if (shards_.size() == 1) return place.empty() ? in_file : concat(in_file, " (", place, ")");
  return concat("row ", row, " (", in_file, place.empty() ? "" : ", ", place, ")");
}

bool Input::depends_on(const std::string& path) const {
  return std::ranges::any_of(files(), [&](const FilePtr& file) { return file->is_at(path); });
}

void Input::verify_unchanged() const {
  for (const FilePtr& file : files()) file->verify_unchanged();
}

std::unique_ptr<Input> open_input(std::span<const std::string> paths, const InputOptions& options) {
  std::vector<std::string> notes;
  const std::vector<std::string> files = expand_folders(paths, options, notes);
  InputOptions each = options;
  if (options.memory_budget > 0) each.memory_budget = std::max<int64_t>(options.memory_budget / std::ssize(files), 1);
  Matrices matrices;
  std::unordered_map<std::string_view, std::shared_ptr<const Matrix>> opened;
  for (const std::string& file : files) {
    options.check_interrupt();
    auto& matrix = opened[file];
    if (!matrix) matrix = open_matrix(file, each);
    matrices.push_back(matrix);
  }
  return std::make_unique<Input>(std::move(matrices), std::move(notes), options.memory_budget);
}

}  // namespace flashkmeans::io
