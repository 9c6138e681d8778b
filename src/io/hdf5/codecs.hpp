// Decoders for HDF5's chunk filters. Any input is safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

namespace flashkmeans::io::hdf5 {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

// Each decoder returns the bytes that it wrote, or nothing if `in` is damaged or needs more room than `out` has.

/// liblzf runs at 45% to 75% of its speed on chunks of floats, and Debian has no static build of it.
std::optional<size_t> decode_lzf(Bytes in, MutableBytes out);
/// The framing of filter 32004: the total size, the block size, then blocks that each start with their size.
std::optional<size_t> decode_lz4(Bytes in, MutableBytes out);

/// The decoders that keep state between calls. One thread uses it at a time.
class Decoders {
 public:
  Decoders();
  Decoders(const Decoders&) = delete;
  Decoders& operator=(const Decoders&) = delete;
  ~Decoders();

  std::optional<size_t> zlib(Bytes in, MutableBytes out);
  std::optional<size_t> zstd(Bytes in, MutableBytes out);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Undoes the byte shuffle. `out` is as long as `in`.
void unshuffle(Bytes in, size_t element_size, std::byte* out);

constexpr size_t kChecksumBytes = 4;
/// Whether `in` ends with the Fletcher-32 checksum of the rest.
bool fletcher32_matches(Bytes in);

}  // namespace flashkmeans::io::hdf5
