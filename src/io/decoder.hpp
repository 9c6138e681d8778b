#pragma once

#include <iconv.h>

#include <string>
#include <string_view>

namespace flashkmeans::io {

/// Turns text into UTF-8.
class TextDecoder {
 public:
  /// `encoding` is a name that iconv knows, and `unit_bytes` the size of its code units.
  TextDecoder(const char* encoding, size_t unit_bytes);
  TextDecoder(const TextDecoder&) = delete;
  TextDecoder& operator=(const TextDecoder&) = delete;
  ~TextDecoder() { iconv_close(converter_); }

  /// Appends to `out`, with U+FFFD for a unit that is no character. Returns the bytes used: all but a cut-off one.
  size_t decode(std::string_view in, std::string& out);

 private:
  iconv_t converter_;
  size_t unit_bytes_;
};

}  // namespace flashkmeans::io
