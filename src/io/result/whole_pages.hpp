// Lets several machines write one file.
//
// An NFS client sends back whole pages, stale bytes included, so a page must have only one writer. Each process
// therefore writes the pages that it fills alone, and one process writes what is left of all.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "io/result/staged_file.hpp"

namespace flashkmeans::io {

class WholePageWriter {
 public:
  static constexpr int64_t kPageBytes = 64 << 10;  ///< The largest that Linux uses on x86-64 and ARM.

  explicit WholePageWriter(const WritableFile& file) : file_(file) {}

  /// Each byte of the file comes at most once, in any order.
  void write(int64_t offset, const void* data, int64_t bytes);
  /// The parts of pages that are not written yet, packed for `write_leftovers`.
  [[nodiscard]] std::string leftovers() const;

 private:
  const WritableFile& file_;
  std::map<int64_t, std::string> held_;  ///< By offset. No two are adjacent.
};

void write_leftovers(const WritableFile& file, std::string_view leftovers);

}  // namespace flashkmeans::io
