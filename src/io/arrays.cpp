// Which array of a file is the matrix, and what its shape means.
#include <algorithm>

#include "io/matrix.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

std::string_view without_root(std::string_view name) { return name.starts_with('/') ? name.substr(1) : name; }

std::optional<size_t> find_array(std::span<const ArrayInfo> arrays, std::string_view name) {
  auto found = std::ranges::find(arrays, name, &ArrayInfo::name);
  if (found == arrays.end()) {
    found = std::ranges::find(arrays, without_root(name), [](const ArrayInfo& a) { return without_root(a.name); });
  }
  return found == arrays.end() ? std::nullopt : std::optional<size_t>(found - arrays.begin());
}

std::vector<std::string_view> conventional_names(Role role) {
  switch (role) {
    case Role::rows: return {"train", "X"};  // Of ann-benchmarks and of AnnData.
    case Role::centroids: return {"centroids"};
    case Role::weights: break;
  }
  return {"weights", "sample_weight"};
}

int64_t long_axes(std::span<const int64_t> shape) {
  return std::ranges::count_if(shape, [](int64_t extent) { return extent != 1; });
}

/// How well an array fits the role. A single row or column is more often labels or ids than the data.
int fitness(const ArrayInfo& array, Role role) {
  if (!array.numeric || array.shape.empty()) return 0;
  if (role == Role::weights) return array.shape.size() <= 2 && long_axes(array.shape) <= 1 ? 1 : 0;
  if (array.shape.size() < 2) return 0;
  return long_axes(array.shape) >= 2 ? 2 : 1;
}

}  // namespace

void set_shape(MatrixInfo& info, std::span<const int64_t> shape, Role role) {
  const std::string subject = concat(info.dataset.empty() ? "the array" : concat("dataset ", printable(info.dataset)),
                                     " has shape ", shape_text(shape));
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    refuse(info.path, subject, ", which is impossible: the header is damaged");
  }
  if (!shape.empty() && shape[0] == 0) {
    info.rows = 0;
    info.dims = shape.size() == 2 ? std::min(shape[1], kMaxDims) : 0;
    return;
  }
  if (std::ranges::find(shape, 0) != shape.end()) refuse(info.path, subject, ": it is empty, with no columns");

  if (role == Role::weights) {
    if (shape.empty() || shape.size() > 2 || long_axes(shape) > 1) {
      refuse(info.path, subject, ", but weights are one value a row");
    }
    info.rows = std::ranges::max(shape);
    info.dims = 1;
  } else {
    if (shape.size() < 2) {
      refuse(info.path, subject, ": it is ", shape.size(), "-D, but rows need two dimensions; save it as N x D");
    }
    info.rows = shape[0];
    info.dims = 1;
    for (const int64_t extent : shape.subspan(1)) {
      if (extent > kMaxDims / info.dims) {
        refuse(info.path, subject, ": its rows have more than the limit of ", kMaxDims, " dimensions",
               shape[0] <= kMaxDims ? "; is it stored transposed?" : "");
      }
      info.dims *= extent;
    }
    if (shape.size() > 2) info.notes.push_back(concat(subject, " and is read as ", info.rows, " rows of ", info.dims));
  }
  if (info.rows > kMaxRows) refuse(info.path, subject, ": its size is beyond the limit of 2^40 rows");
}

std::string list_text(std::span<const ArrayInfo> arrays) {
  constexpr size_t kMostListed = 20;
  std::vector<const ArrayInfo*> order;
  for (const ArrayInfo& array : arrays) order.push_back(&array);
  std::ranges::stable_sort(order, std::greater(), [](const ArrayInfo* array) { return fitness(*array, Role::rows); });
  std::string text;
  for (const ArrayInfo* array : std::span(order).first(std::min(order.size(), kMostListed))) {
    text += concat("\n  ", printable(array->name), "  ", array->shape.empty() ? "" : shape_text(array->shape) + " ",
                   array->type);
  }
  if (order.size() > kMostListed) text += concat("\n  and ", order.size() - kMostListed, " more");
  return text;
}

size_t choose_array(std::span<const ArrayInfo> arrays, const InputOptions& options, MatrixInfo& info) {
  if (arrays.empty()) refuse(info.path, "the file is empty: it holds no dataset");
  const auto take = [&](size_t index, std::string_view why) {
    info.dataset = arrays[index].name;
    if (!why.empty()) info.notes.push_back(concat("using dataset ", printable(info.dataset), ", ", why));
    return index;
  };
  if (!options.dataset.empty()) {
    if (const auto named = find_array(arrays, options.dataset)) return take(*named, "");
    refuse(info.path, "there is no dataset ", options.dataset, "; the file holds:", list_text(arrays));
  }
  if (arrays.size() == 1) return take(0, "the only one");
  for (const std::string_view name : conventional_names(options.role)) {
    const auto found = find_array(arrays, name);
    if (!found) continue;
    if (fitness(arrays[*found], options.role) > 0) return take(*found, "the conventional one");
    if (!arrays[*found].numeric) {
      refuse(info.path, "the conventional dataset ", arrays[*found].name, " cannot be read (", arrays[*found].type,
             "); choose a dense numeric one with --dataset:", list_text(arrays));
    }
  }

  int best = 0;
  for (const ArrayInfo& array : arrays) best = std::max(best, fitness(array, options.role));
  if (best == 0) {
    refuse(info.path, "no dataset is a dense numeric ", options.role == Role::weights ? "vector" : "matrix",
           "; the file holds:", list_text(arrays));
  }
  const auto unreadable = std::ranges::find_if(
      arrays, [](const ArrayInfo& array) { return !array.numeric && long_axes(array.shape) >= 2; });
  const bool passes_over = options.role != Role::weights && unreadable != arrays.end();
  const std::string passed = passes_over ? concat(printable(unreadable->name), " holds ", unreadable->type) : "";
  if (passes_over && best == 1) {
    refuse(info.path, "the matrix ", passed,
           "; to cluster a single column instead, name it with --dataset:", list_text(arrays));
  }
  std::vector<ArrayInfo> candidates;
  std::ranges::copy_if(arrays, std::back_inserter(candidates),
                       [&](const ArrayInfo& array) { return fitness(array, options.role) == best; });
  if (candidates.size() == 1) {
    return take(find_array(arrays, candidates[0].name).value_or(0),
                concat("the only candidate", passes_over ? "; " : "", passed));
  }
  refuse(info.path, "several datasets could be meant; ",
         options.role == Role::rows ? "choose one with --dataset:"
                                    : concat("name the right one ", conventional_names(options.role)[0], ":"),
         list_text(candidates));
}

}  // namespace flashkmeans::io
