#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/element.hpp"

namespace flashkmeans::io {

enum class Role {
  rows,
  centroids,  ///< An earlier result's /centroids is the conventional dataset.
  weights,    ///< One value a row: N, N x 1 or 1 x N. The input is N x 1.
};

struct ColumnOptions {
  std::string keep;  ///< --columns, as the user wrote them: names, numbers and ranges. Empty: all.
  std::string drop;  ///< --drop-columns, likewise.
  /// In a file that names its columns, these take the place of `keep`. Each is one name, whatever it looks like.
  std::vector<std::string> names;
};

struct TextOptions {
  std::optional<char> separator;  ///< A blank means any run of blanks. What is not set is worked out from the file.
  std::optional<bool> header;
  std::optional<bool> decimal_comma;
};

struct InputOptions {
  Role role = Role::rows;
  std::string dataset;  ///< --dataset. Empty: the only candidate, or the conventional one.
  /// --dtype: the element type of a file that does not state it.
  std::optional<Scalar> raw_type;
  /// --dims: together with `raw_type`, the file is a headerless dump of rows this wide. 0: it is not.
  int64_t raw_dims = 0;
  ColumnOptions columns;
  TextOptions text;
  std::string id_column;      ///< --id-column. Empty: none, unless the format names its rows.
  bool skip_missing = false;  ///< --missing skip.
  int threads = 1;            ///< For the pass that finds the rows to skip.
  int64_t memory_budget = 0;  ///< Bytes that readers may keep, such as parsed text. 0: no stated limit.
  /// Called for each file, and often while one is unpacked. It throws to stop the opening.
  std::function<void()> check_interrupt = [] {};
};

/// What all inputs together keep of a budget between reads. A budget of 0 is no stated limit.
constexpr int64_t budget_slice(int64_t memory_budget) {
  constexpr int64_t kLargest = int64_t{8} << 20;
  return memory_budget > 0 ? std::min(kLargest, memory_budget / 16) : kLargest;
}

}  // namespace flashkmeans::io
