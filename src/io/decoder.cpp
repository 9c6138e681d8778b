#include "io/decoder.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "io/file.hpp"

namespace flashkmeans::io {

TextDecoder::TextDecoder(const char* encoding, size_t unit_bytes)
    : converter_(iconv_open("UTF-8", encoding)), unit_bytes_(unit_bytes) {
  if (reinterpret_cast<intptr_t>(converter_) == -1) throw_system_error(encoding, "iconv cannot decode it");
}

size_t TextDecoder::decode(std::string_view in, std::string& out) {
  constexpr std::string_view kReplacement = "\ufffd";
  size_t in_left = in.size();
  size_t room = kReplacement.size() * in.size();
  out.resize(out.size() + room);
  char* from = const_cast<char*>(in.data());
  char* to = out.data() + out.size() - room;
  while (iconv(converter_, &from, &in_left, &to, &room) == SIZE_MAX && errno == EILSEQ) {
    to = std::ranges::copy(kReplacement, to).out;
    room -= kReplacement.size();
    from += unit_bytes_;
    in_left -= unit_bytes_;
  }
  out.resize(out.size() - room);
  return in.size() - in_left;
}

}  // namespace flashkmeans::io
