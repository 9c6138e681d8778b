// --missing skip. Readers turn what is missing into NaN, and this leaves out the rows that hold one.
#pragma once

#include <memory>
#include <vector>

#include "io/formats/spill.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::io {

/// Stored rows are numbered as in the files, and kept rows as the engine sees them.
class SkippedRows {
 public:
  /// Reads the whole matrix, unless its type has no NaN.
  SkippedRows(const Matrix& matrix, const InputOptions& options);

  [[nodiscard]] int64_t count() const { return rows_.size() / int64_t{sizeof(int64_t)}; }
  [[nodiscard]] int64_t stored_row(int64_t kept_row) const;
  /// Those among the stored rows [first, end), in order.
  [[nodiscard]] std::vector<int64_t> list(int64_t first, int64_t end) const;

 private:
  template <class Predicate>
  [[nodiscard]] int64_t count_while(Predicate holds) const;

  Spill rows_;
};

std::unique_ptr<Matrix> without_rows(std::shared_ptr<const Matrix> matrix, std::shared_ptr<const SkippedRows> skipped);

}  // namespace flashkmeans::io
