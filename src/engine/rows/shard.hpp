#pragma once

#include <vector>

#include "engine/comm/collectives.hpp"
#include "engine/rows/row_input.hpp"

namespace flashkmeans::engine {

/// The rows that one device takes in one go: its share of a problem, or whole problems of a batch.
struct Shard {
  RowInput rows;
  RowInput weights;
  bool weighted = false;
  DType weight_type = DType::f64;  ///< Also where this member has no rows.
  int32_t problems = 1;
  int64_t longest = 0;          ///< Rows of the largest problem, on all devices together.
  std::vector<int32_t> starts;  ///< As in `RowBlock`; empty if all problems have `longest` rows.
  int64_t first_row = 0;        ///< The place of `rows` in its problem.
  Collectives* members = nullptr;

  /// Joins the members that have the problem's other rows.
  [[nodiscard]] Collectives& comm() const { return *members; }
  [[nodiscard]] int32_t dims() const { return rows.dims(); }
  [[nodiscard]] int64_t begin(int32_t problem) const { return starts.empty() ? problem * longest : starts[problem]; }
  [[nodiscard]] int64_t rows_of(int32_t problem) const { return begin(problem + 1) - begin(problem); }

  /// The row counts of a batch, for back ends to size their scratch by.
  [[nodiscard]] RowBlock outline() const {
    RowBlock block = dense_block(nullptr, rows.type(), dims(), rows.rows());
    block.problems = problems;
    if (problems > 1) block.longest = static_cast<int32_t>(longest);
    return block;
  }

  /// Calls `visit(problem, first, end)` for each problem's part of the rows [first, end).
  template <class Visitor>
  void split_by_problem(int64_t first, int64_t end, Visitor visit) const {
    RowBlock batch = outline();
    batch.starts = starts.empty() ? nullptr : starts.data();
    for (int32_t problem = batch.problem_of(static_cast<int32_t>(first)); first < end; ++problem) {
      const int64_t stop = lesser(end, begin(problem + 1));
      visit(problem, first, stop);
      first = stop;
    }
  }
};

}  // namespace flashkmeans::engine
