#include "io/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>

namespace flashkmeans::io {
namespace {

/// Removes the leading digits from `text` and returns them without leading zeros.
std::string_view take_number(std::string_view& text) {
  std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
  text.remove_prefix(digits.size());
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

bool starts_with_digit(std::string_view text) { return kDigits.find(text.front()) != std::string_view::npos; }

}  // namespace

void append(std::string& text, double number) {
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

std::string shape_text(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t extent : shape) text += concat(text.empty() ? "" : " x ", extent);
  return text.empty() ? "scalar" : text;
}

std::string printable(std::string_view text, size_t most_bytes) {
  size_t length = std::min(text.size(), most_bytes);
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;  // Not inside a character.
  std::string shown(text.substr(0, length));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return length < text.size() ? shown + "..." : shown;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

bool natural_less(std::string_view a, std::string_view b) {
  const bool tie_break = a < b;
  while (!a.empty() && !b.empty()) {
    if (starts_with_digit(a) && starts_with_digit(b)) {
      const std::string_view left = take_number(a);
      const std::string_view right = take_number(b);
      if (left != right) return left.size() != right.size() ? left.size() < right.size() : left < right;
    } else if (a.front() != b.front()) {
      return a < b;
    } else {
      a.remove_prefix(1);
      b.remove_prefix(1);
    }
  }
  return a.empty() && b.empty() ? tie_break : a.empty();
}

std::string base_name(std::string_view path) { return std::filesystem::path(path).filename(); }

std::string folder_of(std::string_view path) { return std::filesystem::path(path).remove_filename(); }

}  // namespace flashkmeans::io
