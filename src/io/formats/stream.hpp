// Bytes that can only be read in order.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "io/file.hpp"

namespace flashkmeans::io {

class Stream {
 public:
  virtual ~Stream() = default;
  /// Appends about `bytes` to `out`, and nothing only at the end. Throws if the source is truncated or damaged.
  virtual void append_to(std::string& out, size_t bytes) = 0;

  /// Appends until `out` has `size` bytes. Returns false if the stream ends first.
  bool fill(std::string& out, size_t size);
};

enum class Packing { none, deflate, gzip };

inline bool starts_as_gzip(std::string_view head) { return head.starts_with("\x1f\x8b\x08"); }

/// A range of a file, unpacked. It never appends more than it is asked for.
std::unique_ptr<Stream> file_stream(FilePtr file, int64_t offset, int64_t bytes, Packing packing);

/// All of a file, unpacked if it is gzipped.
std::unique_ptr<Stream> whole_stream(const FilePtr& file);

/// Refuses the file, at the stream's end, unless the bytes had this CRC-32.
std::unique_ptr<Stream> checked_stream(std::unique_ptr<Stream> source, uint32_t checksum, std::string path);

/// Turns little- or big-endian UTF-16 into UTF-8. `start` holds bytes that were taken from `source` already.
std::unique_ptr<Stream> utf16_stream(std::unique_ptr<Stream> source, std::string start, bool big_endian,
                                     std::string path);

}  // namespace flashkmeans::io
