#include "io/result/model_columns.hpp"

#include <algorithm>
#include <set>

#include "io/columns.hpp"
#include "io/result/archive.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

size_t count_shared(std::span<const std::string> first, std::span<const std::string> second) {
  std::set<std::string> known;
  for (const std::string& name : first) known.insert(lower_case(name));
  return std::ranges::count_if(second, [&](const std::string& name) { return known.contains(lower_case(name)); });
}

MatchedInput by_position(std::unique_ptr<Input> input, std::span<const std::string> columns, const std::string& model) {
  const auto [own, other] = std::ranges::mismatch(input->column_names(), columns);
  std::string warning;
  if (input->column_names().size() == columns.size() && other != columns.end()) {
    warning = concat("the columns are matched by position, since their names differ: \"", printable(*own),
                     "\" stands for \"", printable(*other), "\" of ", model);
  }
  return {std::move(input), std::move(warning)};
}

}  // namespace

std::vector<std::string> stored_columns(const std::string& path) {
  const FileKind kind = kind_of(path);
  if (kind != FileKind::result && kind != FileKind::quantizer) return {};
  return ArchiveReader(path, kind).texts("columns");
}

MatchedInput open_matching(std::span<const std::string> paths, const InputOptions& options,
                           std::span<const std::string> columns, const std::string& model) {
  if (columns.empty()) return {open_input(paths, options), {}};
  if (!options.columns.keep.empty()) {
    auto listed = open_input(paths, options);
    const auto& names = listed->column_names();
    const bool reordered = names.size() == columns.size() && count_shared(columns, names) == columns.size() &&
                           !std::ranges::equal(names, columns);
    if (!reordered) return by_position(std::move(listed), columns, model);
  }

  InputOptions named = options;
  named.columns.names.assign(columns.begin(), columns.end());
  try {
    return {open_input(paths, named), {}};
  } catch (const MissingColumn& error) {
    auto input = open_input(paths, options);
    if (input->column_names().size() == columns.size() && count_shared(columns, input->column_names()) == 0) {
      return by_position(std::move(input), columns, model);
    }
    throw Error(error.code(), concat(error.what(), ". The columns must be those of ", model,
                                     "; to match others by position, list them with --columns"));
  }
}

}  // namespace flashkmeans::io
