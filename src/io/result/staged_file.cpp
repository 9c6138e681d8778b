#include "io/result/staged_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <mutex>
#include <set>
#include <system_error>

#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

struct Uncommitted {
  std::mutex mutex;
  std::set<const StagedFile*> files;
};

Uncommitted& uncommitted() {
  static Uncommitted all;
  return all;
}

/// A link to a file stays a link: its target is replaced.
std::string follow_link(const std::string& path) {
  std::error_code dangling;
  if (!std::filesystem::is_symlink(path, dangling)) return path;
  const std::string target = std::filesystem::canonical(path, dangling);
  return dangling ? path : target;
}

/// False only if another process has the lock; some file systems have no locks. HDF5's `flock` is a separate lock.
bool try_lock(int descriptor) {
  // On SMB a lock also blocks our own other descriptors, so it covers one byte that no file reaches.
  struct flock beyond_the_end = {};
  beyond_the_end.l_type = F_WRLCK;
  beyond_the_end.l_start = off_t{1} << 62;
  beyond_the_end.l_len = 1;
  return fcntl(descriptor, F_OFD_SETLK, &beyond_the_end) == 0 || (errno != EAGAIN && errno != EACCES);
}

/// Whether `path` is the open file's one and only name.
bool is_only_name(int descriptor, const std::string& path) {
  struct stat opened = {};
  struct stat named = {};
  return fstat(descriptor, &opened) == 0 && lstat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino &&
         opened.st_nlink <= 1;
}

void flush_folder_of(const std::string& path) {
  const int folder = open(concat(folder_of(path), ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);  // Not every file system can, and the file is whole either way.
  close(folder);
}

}  // namespace

WritableFile::WritableFile(const std::string& path, std::string name)
    : descriptor_(open(path.c_str(), O_RDWR | O_CLOEXEC)), name_(std::move(name)) {
  if (descriptor_ < 0) fail(errno);
}

WritableFile::~WritableFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void WritableFile::fail(int error) const {
  const char* way_out = "";
  if (error == ENOSPC || error == EDQUOT) way_out = "; the disk is full, so free some space or write elsewhere";
  if (error == EFBIG) way_out = "; see `ulimit -f`, or write to another file system";
  if (error == ENOENT) way_out = "; does its folder exist?";
  throw Error(ErrorCode::io, concat(name_, ": cannot write: ", std::generic_category().message(error), way_out));
}

void WritableFile::write(int64_t offset, const void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t written =
        pwrite(descriptor_, static_cast<const char*>(data) + done, static_cast<size_t>(bytes - done), offset + done);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail(written < 0 ? errno : ENOSPC);
    done += written;
  }
}

void WritableFile::read(int64_t offset, void* out, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(out) + done, static_cast<size_t>(bytes - done), offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) fail(got < 0 ? errno : EIO);
    done += got;
  }
}

void WritableFile::start_flush() const { sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

void WritableFile::flush() const {
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail(errno);
}

std::string StagedFile::temporary_path_for(const std::string& path) {
  const std::string destination = follow_link(path);
  return concat(folder_of(destination), ".", base_name(destination), ".partial");
}

StagedFile::StagedFile(const std::string& path, const std::string& sibling)
    : WritableFile(path), destination_(follow_link(path)), temporary_(temporary_path_for(path)) {
  struct stat status = {};
  if (base_name(path).empty() || (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))) {
    throw Error(ErrorCode::io, concat(path, ": cannot write: it is a folder or a device; name a file"));
  }
  permissions_ = Permissions::of(path);
  if (!permissions_) permissions_ = Permissions::of(sibling);
  constexpr mode_t kPrivate = S_IRUSR | S_IWUSR;
  descriptor_ =
      open(temporary_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, permissions_ ? kPrivate : DEFFILEMODE);
  if (descriptor_ < 0) fail(errno);
  // A writer that commits between our open and our lock leaves us holding its finished file.
  if (!try_lock(descriptor_) || !is_only_name(descriptor_, temporary_)) {
    throw Error(ErrorCode::io, concat(path, ": another run is writing it, as ", temporary_));
  }
  if (permissions_) fchmod(descriptor_, kPrivate);  // In case a killed run left it.
  if (ftruncate(descriptor_, 0) != 0) fail(errno);
  const std::scoped_lock lock(uncommitted().mutex);
  uncommitted().files.insert(this);
}

StagedFile::~StagedFile() {
  const std::scoped_lock lock(uncommitted().mutex);
  if (uncommitted().files.erase(this) != 0) unlink(temporary_.c_str());
}

void StagedFile::abandon_all() {
  const std::scoped_lock lock(uncommitted().mutex);
  for (const StagedFile* file : uncommitted().files) unlink(file->temporary_.c_str());
  uncommitted().files.clear();
}

void StagedFile::append(std::string_view bytes) {
  write(appended_, bytes.data(), std::ssize(bytes));
  appended_ += std::ssize(bytes);
}

void StagedFile::require_room(int64_t bytes) const {
  struct rlimit limit = {};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(bytes) > limit.rlim_cur) fail(EFBIG);
  struct statvfs disk = {};
  if (fstatvfs(descriptor_, &disk) != 0 || disk.f_blocks == 0) return;  // Some file systems do not say.
  const uint64_t room = (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
  if (room < static_cast<uint64_t>(bytes)) {
    throw Error(ErrorCode::io, concat(name(), ": cannot write: it needs ", bytes, " bytes and the disk has space for ",
                                      room, ", so free some space or write elsewhere"));
  }
}

void StagedFile::reserve(int64_t bytes) const {
  // Unlike posix_fallocate, this never falls back on writing zeros.
  if (fallocate(descriptor_, 0, 0, bytes) != 0 && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) fail(errno);
}

void StagedFile::commit(Flush first) {
  if (first == Flush::yes) flush();
  if (auto now = Permissions::of(destination_)) permissions_ = std::move(now);
  if (permissions_) permissions_->give_to(descriptor_);
  {
    const std::scoped_lock lock(uncommitted().mutex);
    if (!uncommitted().files.contains(this)) fail(ECANCELED);
    if (std::rename(temporary_.c_str(), destination_.c_str()) != 0) fail(errno);
    uncommitted().files.erase(this);
  }
  if (first == Flush::yes) flush_folder_of(destination_);
}

}  // namespace flashkmeans::io
