// Files that are whole or absent.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/result/permissions.hpp"

namespace flashkmeans::io {

/// An open file that any number of threads write at offsets. Failures throw `ErrorCode::io`.
class WritableFile {
 public:
  /// Opens a file that exists. Messages call it `name`.
  WritableFile(const std::string& path, std::string name);
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;
  ~WritableFile();

  void write(int64_t offset, const void* data, int64_t bytes) const;
  void read(int64_t offset, void* out, int64_t bytes) const;
  /// Sets the disk to work on what was written, so that `flush` has little left to wait for.
  void start_flush() const;
  /// Waits until what was written is on the disk.
  void flush() const;
  [[nodiscard]] const std::string& name() const { return name_; }

 protected:
  explicit WritableFile(std::string name) : name_(std::move(name)) {}
  [[noreturn]] void fail(int error) const;

  int descriptor_ = -1;

 private:
  std::string name_;
};

/// Is written as ".NAME.partial" beside its destination, and removed unless it is committed. The name is fixed, so
/// what a killed process left is taken over by the next; a lock keeps a second live writer out.
class StagedFile : public WritableFile {
 public:
  /// Throws if `path` cannot be created, or is something other than a regular file. It gets the permissions of the
  /// file that it replaces, or else of `sibling`.
  explicit StagedFile(const std::string& path, const std::string& sibling = {});
  ~StagedFile();

  [[nodiscard]] const std::string& temporary_path() const { return temporary_; }
  void append(std::string_view bytes);
  /// Throws unless the disk, and the limit on file sizes, leave room for a file of this size.
  void require_room(int64_t bytes) const;
  /// Claims the room, where the file system can, so that later writes do not run out of it.
  void reserve(int64_t bytes) const;

  enum class Flush { yes, no };
  /// Gives the file its name, in the place of any file that has it.
  void commit(Flush first = Flush::yes);

  static std::string temporary_path_for(const std::string& path);
  /// Removes this process's uncommitted files, for a process that must end without unwinding.
  static void abandon_all();

 private:
  std::string destination_;
  std::string temporary_;
  std::optional<Permissions> permissions_;
  int64_t appended_ = 0;
};

}  // namespace flashkmeans::io
