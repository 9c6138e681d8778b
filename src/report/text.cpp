#include "report/text.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

namespace flashkmeans::report {
namespace {

/// The length of the printable UTF-8 character that `bytes` start with, or 0.
size_t character_length(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || lead > 0xf4 || bytes.size() < length) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (const char next : bytes.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = (code << 6) | static_cast<uint32_t>(next & 0x3f);
  }
  constexpr std::array<uint32_t, 5> kSmallest = {0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kSmallest[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

std::string escaped(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    const size_t length = character_length(bytes);
    switch (bytes[0]) {
      case '&': out += "&amp;"; break;
      case '<': out += "&lt;"; break;
      case '>': out += "&gt;"; break;
      case '"': out += "&quot;"; break;
      case '\'': out += "&#39;"; break;
      default: out += length > 0 ? bytes.substr(0, length) : "\uFFFD";
    }
    bytes.remove_prefix(length > 0 ? length : 1);
  }
  return out;
}

std::string shortened(std::string_view bytes, size_t most) {
  if (bytes.size() <= most) return escaped(bytes);
  while (most > 0 && (bytes[most] & 0xc0) == 0x80) --most;  // Not within a character.
  return escaped(bytes.substr(0, most)) + "…";
}

std::string grouped(int64_t count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : "s");
}

std::string compact(double value, int digits) {
  constexpr std::array kSuffixes = {"", "k", "M", "B", "T"};
  double scaled = value;
  for (const char* suffix : kSuffixes) {
    if (std::fabs(scaled) < 999.5) return fmt::format("{:.{}g}{}", scaled, digits, suffix);
    scaled /= 1000;
  }
  return fmt::format("{:.{}g}", value, digits);
}

std::string percent(double share) { return fmt::format("{:.{}g}%", share * 100, share < 0.1 ? 2 : 3); }

}  // namespace flashkmeans::report
