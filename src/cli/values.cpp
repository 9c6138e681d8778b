#include "cli/values.hpp"

#include <cctype>
#include <charconv>
#include <cmath>
#include <vector>

#include "report/text.hpp"

namespace flashkmeans::cli {
namespace {

/// Removes a number from the front of `text`.
template <class T>
std::optional<T> take_number(std::string_view& text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

template <class T>
std::optional<T> whole_text(std::string_view text) {
  const auto value = take_number<T>(text);
  return text.empty() ? value : std::nullopt;
}

/// Insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] =
          std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

std::string bare(std::string_view word) {
  return io::lower_case(word.substr(std::min(word.find_first_not_of('-'), word.size())));
}

std::string formatted(double value, std::chars_format format, int precision) {
  std::array<char, 400> text = {};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, format, precision).ptr};
}

}  // namespace

int64_t parse_count(std::string_view text, int64_t least, int64_t most) {
  std::string digits(text);
  std::erase(digits, '_');
  const auto value = whole_text<double>(digits);
  if (!value || *value != std::floor(*value) || *value < static_cast<double>(least) ||
      *value > static_cast<double>(most)) {
    misuse("a whole number from ", count_text(least), " to ", count_text(most));
  }
  return static_cast<int64_t>(*value);
}

uint64_t parse_seed(std::string_view text) {
  const auto value = whole_text<uint64_t>(text);
  if (!value) misuse("a whole number from 0 to 2^64 - 1");
  return *value;
}

double parse_real(std::string_view text, double least, double most) {
  const auto value = whole_text<double>(text);
  if (!value || std::isnan(*value) || *value < least || *value > most) {
    misuse("a number from ", number_text(least, 6), " to ", number_text(most, 6));
  }
  return *value;
}

double parse_percent(std::string_view text) {
  const double value = take_number<double>(text).value_or(0);
  if (text != "%" || !(value > 0 && value <= 100)) misuse("a share above 0% and up to 100%");
  return value;
}

int64_t parse_size(std::string_view text) {
  const auto number = take_number<double>(text);
  const std::string unit = io::lower_case(text);
  double bytes = unit.empty() || unit == "b" ? number.value_or(0) : 0;
  double scale = 1;
  for (const std::string_view prefix : {"k", "m", "g", "t"}) {
    scale *= 1024;
    if (unit == prefix || unit == concat(prefix, "b") || unit == concat(prefix, "ib"))
      bytes = number.value_or(0) * scale;
  }
  if (std::isnan(bytes) || bytes < 1 || bytes > 0x1p60) misuse("a size such as 64M or 8G");
  return static_cast<int64_t>(bytes);
}

std::string nearest_word(std::string_view word, std::span<const std::string> candidates) {
  const std::string typed = bare(word);
  std::string nearest;
  size_t least = std::max<size_t>(typed.size() / 3, typed.size() > 1 ? 1 : 0) + 1;
  for (const std::string& candidate : candidates) {
    const std::string known = bare(candidate);
    size_t distance = edit_distance(typed, known);
    const bool one_in_other = known.find(typed) != std::string::npos || typed.find(known) != std::string::npos;
    if (one_in_other && std::min(typed.size(), known.size()) >= 3) {
      distance = std::min<size_t>(distance, std::max<size_t>(typed.size() / 3, 1));
    }
    if (distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

std::string count_text(int64_t count) { return report::grouped(count); }

std::string count_text(int64_t count, std::string_view noun) { return report::counted(count, noun); }

std::string size_text(int64_t bytes) {
  if (bytes < 1024) return count_text(bytes, "byte");
  constexpr std::array kUnits = {" KiB", " MiB", " GiB", " TiB", " PiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fixed_text(amount, 1) + kUnits[unit];
}

std::string duration_text(double seconds) {
  if (seconds < 0.9995) return fixed_text(seconds * 1000, seconds < 0.01 ? 1 : 0) + " ms";
  if (seconds < 59.95) return fixed_text(seconds, 1) + " s";
  const int64_t whole = std::llround(seconds);
  const auto two_digits = [](int64_t value) { return concat(value / 10, value % 10); };
  if (whole < 3600) return concat(whole / 60, " min ", two_digits(whole % 60), " s");
  return concat(whole / 3600, " h ", two_digits(whole / 60 % 60), " min");
}

std::string number_text(double value, int digits) { return formatted(value, std::chars_format::general, digits); }

std::string fixed_text(double value, int decimals) { return formatted(value, std::chars_format::fixed, decimals); }

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string joined(std::span<const std::string> words, std::string_view separator) {
  std::string text;
  for (size_t index = 0; index < words.size(); ++index) text += concat(index == 0 ? "" : separator, words[index]);
  return text;
}

std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("+,-./:=@_").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

}  // namespace flashkmeans::cli
