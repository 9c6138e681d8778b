#include "io/hdf5/pickle.hpp"

#include <charconv>
#include <unordered_map>

#include "io/decoder.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

/// Python's raw-unicode-escape: Latin-1, with \uXXXX and \UXXXXXXXX for the rest.
std::string unescaped(std::string_view text, TextDecoder& from_utf32) {
  std::vector<uint32_t> characters;
  while (!text.empty()) {
    const size_t digits = text.starts_with("\\u") ? 4 : text.starts_with("\\U") ? 8 : 0;
    const std::string_view character = text.substr(0, digits == 0 ? 1 : 2 + digits);
    characters.push_back(static_cast<unsigned char>(character[0]));
    if (digits > 0) std::from_chars(character.data() + 2, character.data() + character.size(), characters.back(), 16);
    text.remove_prefix(character.size());
  }
  std::string decoded;
  from_utf32.decode({reinterpret_cast<const char*>(characters.data()), characters.size() * sizeof(uint32_t)}, decoded);
  return decoded;
}

}  // namespace

std::vector<std::string> pickled_scalars(std::string_view pickle) {
  constexpr std::string_view kStructure = "(lta";
  constexpr size_t kLongestRepeated = 1024;  // A reference takes three bytes, whatever it repeats.
  TextDecoder from_utf32("UTF-32LE", sizeof(uint32_t));
  std::vector<std::string> scalars;
  std::unordered_map<std::string_view, size_t> memo;
  for (char previous = 0; !pickle.starts_with('.');) {
    const bool has_argument = !pickle.empty() && kStructure.find(pickle[0]) == std::string_view::npos;
    const size_t end = has_argument ? pickle.find('\n') : 0;
    if (end >= pickle.size() || (has_argument && end == 0)) return {};
    const char opcode = pickle[0];
    const std::string_view argument = pickle.substr(1, has_argument ? end - 1 : 0);
    pickle.remove_prefix(end + 1);
    if (opcode == 'V') {
      scalars.push_back(unescaped(argument, from_utf32));
    } else if (opcode == 'I' || opcode == 'F' || opcode == 'L') {
      scalars.emplace_back(argument.substr(0, argument.find('L')));
    } else if (opcode == 'p') {
      if (previous == 'V') memo[argument] = scalars.size() - 1;
    } else if (opcode == 'g' && memo.contains(argument) && scalars[memo[argument]].size() <= kLongestRepeated) {
      scalars.push_back(scalars[memo[argument]]);
    } else if (has_argument) {
      return {};
    }
    previous = opcode;
  }
  return scalars;
}

}  // namespace flashkmeans::io::hdf5
