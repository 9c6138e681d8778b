// What one cell holds.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace flashkmeans::io::text {

enum class Decimal { unknown, point, comma };

/// A cell's value if the decimal mark is a point, and if it is a comma. "1,234" is 1234 and 1.234.
struct Readings {
  explicit Readings(std::string_view cell);

  [[nodiscard]] bool any() const { return point || comma; }
  /// The only mark under which the cell is a number.
  [[nodiscard]] Decimal proves() const;

  std::optional<double> point;
  std::optional<double> comma;
};

/// A finite number as C writes it. This is the fast path.
std::optional<double> plain_number(std::string_view cell);

/// Digits alone, few enough for float64.
bool is_whole_number(std::string_view cell);

enum class CellKind {
  empty,
  number,
  list,     ///< "[1, 2, 3]"
  missing,  ///< "NaN", "n/a", "#DIV/0!"
  word,     ///< A name or a date: nobody meant a number.
  other,    ///< "12kg", "$5"
};

CellKind kind_of(std::string_view cell);

/// Splits "[1, 2, 3]" or "[1 2 3]". Returns false if the cell is no list.
bool split_list(std::string_view cell, std::vector<std::string_view>& items);

}  // namespace flashkmeans::io::text
