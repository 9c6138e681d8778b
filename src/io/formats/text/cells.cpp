#include "io/formats/text/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include "io/text.hpp"

namespace flashkmeans::io::text {
namespace {

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

/// Moves the leading digits to `to` and counts them.
size_t take_digits(std::string_view& text, std::string& to) {
  size_t count = 0;
  while (count < text.size() && is_digit(text[count])) ++count;
  to += text.substr(0, count);
  text.remove_prefix(count);
  return count;
}

/// The other decimal mark, the Swiss apostrophes, and no-break spaces in UTF-8 and Latin-1.
bool take_group_mark(std::string_view& text, std::string_view other_mark) {
  constexpr std::array<std::string_view, 6> kMarks = {"'", "\u2019", "\u00a0", "\u202f", "\u2009", "\xa0"};
  return take(text, other_mark) || std::ranges::any_of(kMarks, [&](std::string_view mark) { return take(text, mark); });
}

/// Rewrites the cell as C would write it, then reads that.
std::optional<double> read_with_mark(std::string_view cell, std::string_view mark, std::string_view other_mark) {
  std::string plain;
  if (take(cell, "-") || take(cell, "\u2212")) {
    plain += '-';
  } else {
    take(cell, "+");
  }
  const bool leading_zero = cell.starts_with('0');
  const size_t leading = take_digits(cell, plain);
  bool grouped = false;
  while (leading >= 1 && leading <= 3 && !leading_zero && take_group_mark(cell, other_mark)) {
    if (take_digits(cell, plain) != 3) return std::nullopt;
    grouped = true;
  }
  size_t fraction = 0;
  if (take(cell, mark)) {
    plain += '.';
    fraction = take_digits(cell, plain);
    if (fraction == 0 && mark == ",") return std::nullopt;
  }
  if (leading + fraction == 0) return std::nullopt;

  bool tiny = false;
  // Fortran writes 1.5D+03. Without the sign, "12d4" is more likely a name.
  if (!grouped && (take(cell, "e") || take(cell, "E") || cell.starts_with("D+") || cell.starts_with("D-"))) {
    if (cell.starts_with('D') && fraction == 0) return std::nullopt;
    take(cell, "D");
    tiny = take(cell, "-");
    if (!tiny) take(cell, "+");
    const std::optional<double> mantissa = plain_number(plain);
    plain += tiny ? "e-" : "e";
    if (!mantissa || take_digits(cell, plain) == 0) return std::nullopt;
  }
  if (!cell.empty()) return std::nullopt;
  const std::optional<double> value = plain_number(plain);
  return value || !tiny ? value : 0.0;  // What underflows rounds to zero.
}

bool is_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 21> kWords = {
      "nan",  "nan(ind)", "na",      "n/a",    "<na>",  "null",   "none",  "?", "-",       "--",      "inf",
      "#n/a", "#div/0!",  "#value!", "#name?", "#ref!", "#null!", "#num!", ".", "missing", "infinity"};
  constexpr size_t kLongest = 9;
  if (cell.size() > kLongest) return false;
  const std::string word = lower_case(cell);
  const std::string_view unsigned_word = std::string_view(word).substr(word.find_first_of("+-") == 0 ? 1 : 0);
  return std::ranges::any_of(kWords, [&](std::string_view known) { return known == word || known == unsigned_word; });
}

/// 2024-01-31, 31.01.2024, 31 Jan 2024 or 10:30:00.
bool is_date(std::string_view cell) {
  if (!is_digit(cell.front()) || cell.find_first_of(";|\t") != std::string_view::npos) return false;
  std::string shape;  // Digits become 9, and letters a.
  for (const char c : cell.substr(0, 12)) shape += is_digit(c) ? '9' : is_letter(c) ? 'a' : c;
  constexpr std::array<std::string_view, 8> kShapes = {"9999-99-9", "9/9/9",   "9/99/9", "9.99.99",
                                                       "9.9.9999",  "9:99:99", "9 aaa",  "9-aaa"};
  return std::ranges::any_of(kShapes, [&](std::string_view known) { return shape.find(known) != std::string::npos; }) &&
         (!shape.ends_with('a') || cell.find(':') != std::string_view::npos);
}

bool is_word(std::string_view cell) {
  const auto lead = static_cast<unsigned char>(cell.front());
  if (is_letter(cell.front()) || lead == '_' || lead == '/' || lead == '#') return true;
  // These three bytes lead UTF-8's currency signs, dashes and full-width digits; the others lead letters.
  return (lead > 0xc2 && lead != 0xe2 && lead != 0xef) || is_date(cell);
}

}  // namespace

std::optional<double> plain_number(std::string_view cell) {
  double value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (error != std::errc() || end != cell.data() + cell.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

bool is_whole_number(std::string_view cell) {
  return !cell.empty() && cell.size() < 16 && cell.find_first_not_of(kDigits) == std::string_view::npos;
}

Readings::Readings(std::string_view cell)
    : point(read_with_mark(cell, ".", ",")), comma(read_with_mark(cell, ",", ".")) {}

Decimal Readings::proves() const {
  if (point.has_value() == comma.has_value()) return Decimal::unknown;
  return point ? Decimal::point : Decimal::comma;
}

CellKind kind_of(std::string_view cell) {
  if (cell.empty()) return CellKind::empty;
  if (plain_number(cell) || Readings(cell).any()) return CellKind::number;
  if (is_missing(cell)) return CellKind::missing;
  std::vector<std::string_view> items;
  if (split_list(cell, items) && plain_number(items.front())) return CellKind::list;
  return is_word(cell) ? CellKind::word : CellKind::other;
}

bool split_list(std::string_view cell, std::vector<std::string_view>& items) {
  if (!take(cell, "[") || !cell.ends_with(']')) return false;
  cell.remove_suffix(1);
  constexpr std::string_view kSpace = " \t\r\n";
  const bool commas = cell.find(',') != std::string_view::npos;
  items.clear();
  for (size_t end = 0; end != std::string_view::npos; cell.remove_prefix(std::min(end, cell.size() - 1) + 1)) {
    cell.remove_prefix(std::min(cell.size(), cell.find_first_not_of(kSpace)));
    end = commas ? cell.find(',') : cell.find_first_of(kSpace);
    const std::string_view item = cell.substr(0, end);
    if (commas || !item.empty()) items.push_back(item.substr(0, item.find_last_not_of(kSpace) + 1));
  }
  return !items.empty();
}

}  // namespace flashkmeans::io::text
