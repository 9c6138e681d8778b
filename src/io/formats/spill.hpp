#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace flashkmeans::io {

/// Keeps what was parsed or unpacked once, so that every pass can read it at any offset.
/// All living spills share a few megabytes of memory and then one unlinked file in $TMPDIR or /var/tmp, so neither
/// memory nor descriptors grow with the size or the number of inputs.
class Spill {
 public:
  /// Messages name `source`. A `memory_budget` of 0 is no stated limit.
  Spill(std::string source, int64_t memory_budget);

  void append(std::string_view bytes);
  /// Any number of threads may read once the appending is over.
  void read(int64_t offset, int64_t bytes, void* out) const;
  [[nodiscard]] int64_t size() const { return size_; }

  /// For a spill that is one array of `T`.
  template <class T>
  void append_values(std::span<const T> values) {
    append({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
  template <class T>
  [[nodiscard]] std::vector<T> values(int64_t first, int64_t count) const {
    std::vector<T> found(count);
    read(first * int64_t{sizeof(T)}, count * int64_t{sizeof(T)}, found.data());
    return found;
  }

 private:
  class Store;
  struct Extent {
    int64_t start = 0;
    int64_t bytes = 0;
    int64_t file_offset = 0;
    std::string memory;  ///< Empty if the bytes are in the file.
  };

  std::string source_;
  int64_t memory_limit_;
  std::shared_ptr<Store> store_;
  std::vector<Extent> extents_;
  int64_t size_ = 0;
};

}  // namespace flashkmeans::io
