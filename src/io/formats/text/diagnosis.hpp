// Why text that is being refused does not make a table. None of it changes how a file is read.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "io/formats/text/sample.hpp"

namespace flashkmeans::io::text {

/// Names the flag under which a record that does not fit the sample would.
class LayoutAdvice {
 public:
  /// `rows` are the sample's, below any header.
  LayoutAdvice(const Sample& sample, std::span<const SampledRecord> rows);

  /// A sentence, led by ". ", or nothing.
  [[nodiscard]] std::string about(const Record& record) const;

 private:
  std::optional<size_t> cells_between_tabs_;  ///< The filled ones, if every row has as many.
  std::optional<size_t> values_after_word_;   ///< If blanks separate, and each row is words and then numbers.
};

/// "JSON, ...", with the way to convert it, if the text starts like a format that is no table.
std::optional<std::string> foreign_format(Cursor text);

}  // namespace flashkmeans::io::text
