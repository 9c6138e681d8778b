#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <string>

namespace flashkmeans::io {

/// A regular file that is read at offsets, by any number of threads, and must not change meanwhile.
/// Idle descriptors are closed when too many are open, so there may be more `File`s than the open-file limit allows.
class File {
 public:
  /// Throws if the path is missing, unreadable or no regular file.
  explicit File(std::string path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int64_t size() const { return identity_.size; }
  /// Whether `path` leads to this file, by whatever links.
  [[nodiscard]] bool is_at(const std::string& path) const;
  [[nodiscard]] bool is(const struct stat& status) const;

  /// Reads exactly `bytes`, or throws: the file is truncated, has changed, or the disk failed.
  void read(int64_t offset, int64_t bytes, void* out) const;
  /// Up to `bytes`, fewer where the file ends.
  [[nodiscard]] std::string read_some(int64_t offset, int64_t bytes) const;
  /// Refuses the file as truncated unless it holds these bytes. Any values are safe.
  void require(int64_t offset, int64_t bytes) const;
  /// Throws if the file was modified, replaced or removed since it was opened.
  void verify_unchanged() const;

  /// Keeps the descriptor for many small reads. They notice a change only if it shrinks the file; `finish` notices any.
  class Reader {
   public:
    explicit Reader(const File& file);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader();
    void read(int64_t offset, int64_t bytes, void* out) const;
    void finish() const;

   private:
    const File& file_;
    int descriptor_;
  };

 private:
  struct Identity {
    uint64_t device = 0;
    uint64_t inode = 0;
    int64_t size = 0;
    int64_t modified_ns = 0;
    bool operator==(const Identity&) const = default;
  };
  class Descriptors;

  static Identity identify(const struct stat& status);
  void require_same(const struct stat& now) const;

  std::string path_;
  std::string absolute_path_;
  Identity identity_;
};

using FilePtr = std::shared_ptr<const File>;

/// Throws "PATH: what: " and the text for `errno`.
[[noreturn]] void throw_system_error(const std::string& path, const char* what);

}  // namespace flashkmeans::io
