// Small helpers for messages and names.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "flashkmeans/error.hpp"

namespace flashkmeans::io {

constexpr std::string_view kDigits = "0123456789";

inline void append(std::string& text, std::string_view piece) { text += piece; }
inline void append(std::string& text, std::integral auto number) { text += std::to_string(number); }
void append(std::string& text, double number);

/// Strings and numbers, one after the other.
template <class... Pieces>
std::string concat(const Pieces&... pieces) {
  std::string text;
  (append(text, pieces), ...);
  return text;
}

/// Throws "PATH: cause" for a file that cannot be used.
template <class... Pieces>
[[noreturn]] void refuse(std::string_view path, const Pieces&... cause) {
  throw Error(ErrorCode::invalid_data, concat(path, ": ", cause...));
}

/// "600 x 12", or "scalar".
std::string shape_text(std::span<const int64_t> shape);
/// A name from a file, shortened and without control characters.
std::string printable(std::string_view text, size_t most_bytes = 200);
/// The start of a piece of a file, fit for a message: short, and with no control characters.
inline std::string excerpt(std::string_view text) { return printable(text, 40); }
std::string lower_case(std::string_view text);
/// Orders runs of digits by value, so that part2 comes before part10.
bool natural_less(std::string_view a, std::string_view b);
/// What follows the last slash.
std::string base_name(std::string_view path);
/// Up to and including the last slash; empty if there is none.
std::string folder_of(std::string_view path);

}  // namespace flashkmeans::io
