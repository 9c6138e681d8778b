// The directory of a zip archive, of any size. Stored members are read in place, and libzip does not give their
// offsets; Debian 12's minizip does, but misreads the zip64 fields of members over 4 GiB.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.hpp"
#include "io/formats/stream.hpp"

namespace flashkmeans::io {

inline constexpr std::string_view kZipMagic = "PK\x03\x04";

struct ZipMember {
  std::string name;
  uint16_t flags = 0;
  uint16_t method = 0;
  uint32_t checksum = 0;
  int64_t stored_bytes = 0;
  int64_t bytes = 0;
  int64_t header_offset = 0;
};

std::vector<ZipMember> list_zip(const File& file);

struct ZipData {
  int64_t offset = 0;
  Packing packing = Packing::none;
};

/// Refuses a member that is encrypted, packed by an unknown method or not wholly in the file.
ZipData locate(const File& file, const ZipMember& member);

/// The name of the first member, from the first bytes of the file.
std::string_view first_member_name(std::string_view head);

}  // namespace flashkmeans::io
