#include "io/result/whole_pages.hpp"

#include <cstring>

namespace flashkmeans::io {
namespace {

struct LeftoverHeader {
  int64_t offset = 0;
  int64_t bytes = 0;
};

}  // namespace

void WholePageWriter::write(int64_t offset, const void* data, int64_t bytes) {
  if (bytes == 0) return;
  const auto after = held_.extract(offset + bytes);
  std::string run;
  if (auto before = held_.lower_bound(offset); before != held_.begin()) {
    --before;
    if (before->first + std::ssize(before->second) == offset) {
      offset = before->first;
      run = std::move(held_.extract(before).mapped());
    }
  }
  run.append(static_cast<const char*>(data), bytes);
  if (after) run += after.mapped();

  const int64_t end = offset + std::ssize(run);
  const int64_t pages_begin = (offset + kPageBytes - 1) / kPageBytes * kPageBytes;
  const int64_t pages_end = end / kPageBytes * kPageBytes;
  if (pages_begin >= pages_end) {
    held_[offset] = std::move(run);
    return;
  }
  file_.write(pages_begin, &run[pages_begin - offset], pages_end - pages_begin);
  if (offset < pages_begin) held_[offset] = run.substr(0, pages_begin - offset);
  if (pages_end < end) held_[pages_end] = run.substr(pages_end - offset);
}

std::string WholePageWriter::leftovers() const {
  std::string packed;
  for (const auto& [offset, bytes] : held_) {
    const LeftoverHeader header = {offset, std::ssize(bytes)};
    packed.append(reinterpret_cast<const char*>(&header), sizeof header).append(bytes);
  }
  return packed;
}

void write_leftovers(const WritableFile& file, std::string_view leftovers) {
  while (!leftovers.empty()) {
    LeftoverHeader header;
    std::memcpy(&header, leftovers.data(), sizeof header);
    file.write(header.offset, &leftovers[sizeof header], header.bytes);
    leftovers.remove_prefix(sizeof header + header.bytes);
  }
}

}  // namespace flashkmeans::io
