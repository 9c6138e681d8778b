#include "io/input.hpp"

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "io/folder.hpp"
#include "io/format.hpp"
#include "io/skipped_rows.hpp"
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
    const auto add = [&](std::string_view note) {
      if (repeats[note]++ == 0) firsts.emplace_back(matrix->info.path, note);
    };
    if (matrix->info.rows == 0) add("passed over as empty, with no rows");
    std::ranges::for_each(matrix->info.notes, add);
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

Matrices with_rows(const Matrices& all) {
  if (all.empty()) throw Error(ErrorCode::invalid_argument, "no input was given");
  Matrices filled;
  std::ranges::copy_if(all, std::back_inserter(filled), [](const auto& matrix) { return matrix->info.rows > 0; });
  if (!filled.empty()) return filled;
  const MatrixInfo& first = all.front()->info;
  refuse(first.path, "it is empty, with no rows", first.notes.empty() ? "" : concat(" (", first.notes.back(), ")"),
         all.size() > 1 ? ", and so are the other inputs" : "");
}

/// Shards in which every row is missing take the width of the others.
void lend_width(std::span<const std::shared_ptr<Matrix>> matrices) {
  int64_t dims = 1;
  for (const auto& matrix : matrices) dims = std::max(dims, matrix->info.rows > 0 ? matrix->info.dims : 0);
  for (const auto& matrix : matrices) {
    if (matrix->info.dims == 0) matrix->info.dims = dims;
  }
}

/// A shard without rows has no say in the width or the type.
std::shared_ptr<const Matrix> join(const Matrices& all, int64_t memory_budget) {
  const Matrices matrices = with_rows(all);
  if (all.size() == 1) return all.front();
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
  info.path = concat(all.front()->info.path, " and ", all.size() - 1, " more");
  for (const auto& matrix : all) {
    if (matrix->info.rows == 0) std::ranges::copy(matrix->info.files, std::back_inserter(info.files));
  }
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
      stored_type_(shared_by_all(with_rows(matrices_), [](const MatrixInfo& info) { return info.element.name(); })),
      column_names_(distinct_column_names(with_rows(matrices_))),
      id_type_(common_id_type()) {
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
  row = stored_row(row);
  const auto shard = shards_.begin() + static_cast<ptrdiff_t>(shard_of(row));
  const int64_t own_row = row - shard->first_row;
  const std::string place = matrices_[shard - shards_.begin()]->locate_row(own_row);
  const std::string in_file = concat("row ", own_row, " of ", shard->path);
  if (shards_.size() == 1) return place.empty() ? in_file : concat(in_file, " (", place, ")");
  return concat("row ", row, " (", in_file, place.empty() ? "" : ", ", place, ")");
}

size_t Input::shard_of(int64_t stored_row) const {
  return std::ranges::upper_bound(shards_, stored_row, {}, &Shard::first_row) - shards_.begin() - 1;
}

void Input::skip_missing(const InputOptions& options) {
  auto missing = std::make_shared<const SkippedRows>(*whole_, options);
  if (missing->count() == rows()) refuse(whole_->info.path, "every row has a missing value, so none is left");
  if (missing->count() > 0) leave_out(std::move(missing));
}

void Input::leave_out(std::shared_ptr<const SkippedRows> rows) {
  skipped_ = std::move(rows);
  if (skipped_) whole_ = without_rows(std::move(whole_), skipped_);
}

int64_t Input::stored_row(int64_t kept_row) const { return skipped_ ? skipped_->stored_row(kept_row) : kept_row; }

bool Input::depends_on(const std::string& path) const {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 &&
         std::ranges::any_of(files(), [&](const FilePtr& file) { return file->is(status); });
}

void Input::verify_unchanged() const {
  for (const FilePtr& file : files()) file->verify_unchanged();
}

void Input::verify_unchanged(int64_t first, int64_t count) const {
  for (size_t shard = shard_of(first); shard < shards_.size() && shards_[shard].first_row < first + count; ++shard) {
    for (const FilePtr& file : matrices_[shard]->info.files) file->verify_unchanged();
  }
}

std::unique_ptr<Input> open_input(std::span<const std::string> paths, const InputOptions& options) {
  std::vector<std::string> notes;
  const std::vector<std::string> files = expand_folders(paths, options, notes);
  InputOptions each = options;
  if (options.memory_budget > 0) each.memory_budget = std::max<int64_t>(options.memory_budget / std::ssize(files), 1);
  std::vector<std::shared_ptr<Matrix>> matrices;
  std::unordered_map<std::string_view, std::shared_ptr<Matrix>> opened;
  for (const std::string& file : files) {
    options.check_interrupt();
    auto& matrix = opened[file];
    if (!matrix) matrix = open_matrix(file, each);
    matrices.push_back(matrix);
  }
  lend_width(matrices);
  auto input =
      std::make_unique<Input>(Matrices(matrices.begin(), matrices.end()), std::move(notes), options.memory_budget);
  if (options.skip_missing) input->skip_missing(options);
  return input;
}

}  // namespace flashkmeans::io
