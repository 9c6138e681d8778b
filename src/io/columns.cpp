#include "io/columns.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <utility>

#include "io/formats/text/records.hpp"
#include "io/gather.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

std::vector<size_t> column_range(size_t first, size_t end) {
  std::vector<size_t> columns(end - first);
  std::iota(columns.begin(), columns.end(), first);
  return columns;
}

class ColumnFinder {
 public:
  ColumnFinder(size_t width, ColumnNames names, const std::string& path) : width_(width), names_(names), path_(path) {
    for (size_t column = 0; column < names.size(); ++column) {
      exact_[names[column]].push_back(column);
      in_lower_case_[lower_case(names[column])].push_back(column);
    }
  }

  /// Reads a list such as "2-5,9,mass".
  [[nodiscard]] std::vector<size_t> listed(std::string_view list) const {
    std::vector<size_t> columns;
    text::Record items;
    text::Cursor{list, true}.next(',', items);
    for (const std::string_view item : items.cells) {
      const std::vector<size_t> found = resolve(item);
      columns.insert(columns.end(), found.begin(), found.end());
      if (columns.size() > width_ + kMaxDims) fail("the list has more than the limit of ", kMaxDims, " columns");
    }
    return columns;
  }

  [[nodiscard]] size_t only_one_named(const std::string& name) const {
    const std::span<const size_t> found = named(name);
    if (found.empty()) {
      throw MissingColumn(concat(path_, ": it lacks the column \"", excerpt(name), "\"; it has ", all_labels()));
    }
    if (found.size() > 1) refuse(path_, "several columns have the same name: ", column_labels(found, names_));
    return found.front();
  }

  [[nodiscard]] size_t only_one(const std::string& item) const {
    const std::vector<size_t> found = resolve(item);
    if (found.size() > 1) fail(item, " is several columns, but the ids are one");
    return found.front();
  }

 private:
  template <class... Pieces>
  [[noreturn]] void fail(const Pieces&... cause) const {
    throw Error(ErrorCode::invalid_argument, concat(path_, ": ", cause...));
  }

  [[nodiscard]] std::string all_labels() const { return column_labels(column_range(0, width_), names_); }

  /// The column that a number from 1 stands for.
  [[nodiscard]] std::optional<size_t> position(std::string_view text) const {
    size_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size() || number < 1 || number > width_) return std::nullopt;
    return number - 1;
  }

  [[nodiscard]] std::span<const size_t> named(std::string_view name) const {
    if (const auto exact = exact_.find(name); exact != exact_.end()) return exact->second;
    const auto similar = in_lower_case_.find(lower_case(name));
    return similar != in_lower_case_.end() ? similar->second : std::span<const size_t>();
  }

  [[nodiscard]] std::vector<size_t> resolve(std::string_view item) const {
    const std::span<const size_t> by_name = named(item);
    if (const auto column = position(item)) {
      if (by_name.empty() || (by_name.size() == 1 && by_name[0] == *column)) return {*column};
      fail(item, " is both a position and the name of column ", by_name[0] + 1, "; a range such as ", item, "-", item,
           " always means positions");
    }
    if (by_name.size() == 1) return {by_name[0]};
    if (by_name.size() > 1) fail("several columns have that name, so give a number: ", column_labels(by_name, names_));
    if (const size_t dash = item.find('-'); dash != std::string_view::npos) {
      const auto first = position(item.substr(0, dash));
      const auto last = dash + 1 == item.size() ? std::optional(width_ - 1) : position(item.substr(dash + 1));
      if (first && last && *first <= *last) return column_range(*first, *last + 1);
    }
    fail("there is no column \"", excerpt(item), "\"; they count from 1 to ", width_,
         names_.empty() ? " and have no names" : ": " + all_labels());
  }

  size_t width_;
  ColumnNames names_;
  const std::string& path_;
  std::unordered_map<std::string_view, std::vector<size_t>> exact_;
  std::unordered_map<std::string, std::vector<size_t>> in_lower_case_;
};

/// "CustomerID" and "customer id" both give "customer" and "id".
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  unsigned char previous = ' ';
  for (const unsigned char c : name) {
    const bool starts_word = std::isalpha(previous) == 0 || (std::islower(previous) != 0 && std::isupper(c) != 0);
    if (std::isalpha(c) != 0 && starts_word) words.emplace_back();
    if (std::isalpha(c) != 0) words.back() += static_cast<char>(std::tolower(c));
    previous = c;
  }
  return words;
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> known) {
  return std::ranges::find(known, word) != known.end();
}

/// "id", "uuid" or "userid", but not "acid".
bool means_id(std::string_view word) {
  const auto ends_word = [&](std::string_view end) { return word.ends_with(end); };
  const std::initializer_list<std::string_view> plain_endings = {"acid",  "aid",  "oid",  "luid", "quid", "valid",
                                                                 "solid", "grid", "brid", "umid", "ipid", "apid"};
  return word.ends_with("id") && !is_among(word, {"bid", "mid", "covid"}) &&
         std::ranges::none_of(plain_endings, ends_word);
}

bool is_named_like_no_feature(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  if (words.empty()) return false;
  const std::string& last = words.back();
  // A body mass index is a feature.
  if (last == "index") return words.size() == 1 || words.front() == "row";
  return std::ranges::any_of(words, means_id) ||
         is_among(last, {"ids", "idx", "identifier", "key", "no", "nr", "number", "code", "zip", "zipcode", "postcode",
                         "label", "labels", "class", "target", "cluster", "date", "timestamp"});
}

}  // namespace

std::string column_label(size_t column, ColumnNames names) {
  const bool named = column < names.size() && !names[column].empty();
  return concat("column ", column + 1, named ? concat(" (\"", excerpt(names[column]), "\")") : "");
}

std::string column_labels(std::span<const size_t> columns, ColumnNames names) {
  constexpr size_t kMostListed = 8;
  std::string list;
  for (const size_t column : columns.first(std::min(columns.size(), kMostListed))) {
    list += concat(list.empty() ? "" : ", ", column_label(column, names));
  }
  return columns.size() > kMostListed ? concat(list, " and ", columns.size() - kMostListed, " more") : list;
}

ColumnChoice choose_columns(const ColumnOptions& options, size_t width, ColumnNames names, const std::string& path) {
  const bool by_names = !options.names.empty() && !names.empty();
  if (!by_names && options.keep.empty() && options.drop.empty()) return {column_range(0, width)};
  const ColumnFinder finder(width, names, path);
  ColumnChoice choice{{}, by_names || !options.keep.empty()};
  if (by_names) {
    for (const std::string& name : options.names) choice.columns.push_back(finder.only_one_named(name));
  } else {
    choice.columns = options.keep.empty() ? column_range(0, width) : finder.listed(options.keep);
  }
  std::vector<bool> dropped(width);
  for (const size_t column : finder.listed(options.drop)) dropped[column] = true;
  std::erase_if(choice.columns, [&](size_t column) { return dropped[column]; });
  if (choice.columns.empty()) refuse(path, "no numeric column is left to read");
  return choice;
}

size_t find_id_column(const std::string& wanted, size_t width, ColumnNames names, const std::string& path) {
  return ColumnFinder(width, names, path).only_one(wanted);
}

void note_left_out(std::span<const size_t> columns, ColumnNames names, std::string_view reason, MatrixInfo& info) {
  if (!columns.empty()) info.notes.push_back(concat("left out ", reason, ": ", column_labels(columns, names)));
}

void note_doubtful_names(std::span<const size_t> columns, ColumnNames names, MatrixInfo& info) {
  constexpr size_t kMostNotes = 3;
  if (names.empty()) return;
  std::vector<size_t> doubtful;
  std::ranges::copy_if(columns, std::back_inserter(doubtful),
                       [&](size_t column) { return is_named_like_no_feature(names[column]); });
  if (doubtful.size() > kMostNotes) {
    info.notes.push_back(concat("these may be no features, by their names, and are clustered with the rest unless ",
                                "--drop-columns leaves them out: ", column_labels(doubtful, names)));
    return;
  }
  for (const size_t column : doubtful) {
    info.notes.push_back(concat(column_label(column, names), " may be no feature, by its name, and is clustered with ",
                                "the rest; --drop-columns ", column + 1, " leaves it out"));
  }
}

std::unique_ptr<Matrix> with_chosen_columns(std::unique_ptr<Matrix> matrix, const ColumnOptions& options) {
  if (std::exchange(matrix->info.columns_are_chosen, true)) return matrix;
  MatrixInfo& all = matrix->info;
  const auto width = static_cast<size_t>(all.dims);
  const ColumnChoice choice = choose_columns(options, width, all.column_names, all.path);
  if (!choice.is_explicit && choice.columns.size() > 1 && !all.columns_are_features) {
    note_doubtful_names(choice.columns, all.column_names, all);
  }
  if (choice.columns == column_range(0, width)) return matrix;

  MatrixInfo info = all;
  info.column_names.clear();
  const std::shared_ptr<const Matrix> source = std::move(matrix);
  std::vector<StoredColumn> columns;
  for (const size_t column : choice.columns) {
    columns.push_back({source, static_cast<int64_t>(column) * all.element.size(), all.element});
    if (!all.column_names.empty()) info.column_names.push_back(all.column_names[column]);
  }
  return gather_columns(std::move(info), columns);
}

}  // namespace flashkmeans::io
