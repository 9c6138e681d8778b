#include "io/file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <mutex>
#include <system_error>
#include <unordered_map>

#include "io/process_locks.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

[[noreturn]] void throw_changed(const std::string& path, const std::string& how) {
  throw Error(ErrorCode::io, concat(path, ": the file changed while it was being read: ", how));
}

}  // namespace

void throw_system_error(const std::string& path, const char* what) {
  const std::string cause = std::generic_category().message(errno);
  throw Error(ErrorCode::io, concat(path, ": ", what, ": ", cause));
}

/// The open descriptors of all files. The limit on them belongs to the process, so this does too.
class File::Descriptors {
 public:
  static Descriptors& instance() {
    static auto* const descriptors = new Descriptors;  // Never destroyed: files may outlive any static object.
    return *descriptors;
  }

  int acquire(const File& file) {
    const std::scoped_lock lock(mutex_);
    auto found = open_.find(&file);
    if (found == open_.end()) {
      const int descriptor = open(file);
      found = open_.emplace(&file, Entry{descriptor}).first;
    }
    ++found->second.users;
    found->second.last_use = ++clock_;
    return found->second.descriptor;
  }

  void release(const File& file) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = open_.find(&file); found != open_.end()) --found->second.users;
  }

  void forget(const File& file) {
    const std::scoped_lock lock(mutex_);
    if (const auto node = open_.extract(&file)) close(node.mapped().descriptor);
  }

 private:
  struct Entry {
    int descriptor = -1;
    int users = 0;
    uint64_t last_use = 0;
  };

  static size_t most_kept() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return std::clamp<size_t>(limit.rlim_cur / 4, 1, 256);
  }

  bool close_oldest_idle() {
    const auto oldest = std::ranges::min_element(
        open_, {}, [](const auto& entry) { return std::pair(entry.second.users > 0, entry.second.last_use); });
    if (oldest == open_.end() || oldest->second.users > 0) return false;
    close(oldest->second.descriptor);
    open_.erase(oldest);
    return true;
  }

  int open(const File& file) {
    const size_t most = most_kept();
    while (open_.size() >= most && close_oldest_idle()) {
    }
    for (;;) {
      const int descriptor = ::open(file.absolute_path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
      if (descriptor >= 0) return descriptor;
      if (errno == ENOENT) throw_changed(file.path_, "it was removed");
      if (errno != EINTR && (errno != EMFILE || !close_oldest_idle())) throw_system_error(file.path_, "cannot open");
    }
  }

  std::mutex& mutex_ = ProcessLocks::instance().descriptors;
  std::unordered_map<const File*, Entry> open_;
  uint64_t clock_ = 0;
};

File::File(std::string path) : path_(std::move(path)) {
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0 || access(path_.c_str(), R_OK) != 0) throw_system_error(path_, "cannot open");
  if (S_ISDIR(status.st_mode)) refuse(path_, "this is a directory, not a file");
  if (!S_ISREG(status.st_mode)) {
    refuse(path_, "this is a pipe or a device, but rows are read more than once; save them to a regular file first");
  }
  identity_ = identify(status);
  std::error_code failure;
  absolute_path_ = std::filesystem::canonical(path_, failure);
  if (failure) absolute_path_ = path_;
}

File::~File() { Descriptors::instance().forget(*this); }

File::Identity File::identify(const struct stat& status) {
  const uint64_t modified = static_cast<uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec;
  return {status.st_dev, status.st_ino, status.st_size, static_cast<int64_t>(modified)};
}

bool File::is_at(const std::string& path) const {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && is(status);
}

bool File::is(const struct stat& status) const {
  return status.st_dev == identity_.device && status.st_ino == identity_.inode;
}

void File::require_same(const struct stat& now) const {
  if (identify(now) == identity_) return;
  if (now.st_ino != identity_.inode) throw_changed(path_, "it was replaced");
  if (now.st_size < size())
    throw_changed(path_, concat("it was truncated from ", size(), " to ", now.st_size, " bytes"));
  throw_changed(path_, "it was modified");
}

void File::verify_unchanged() const {
  struct stat status{};
  if (stat(absolute_path_.c_str(), &status) != 0) {
    if (errno == ENOENT) throw_changed(path_, "it was removed");
    throw_system_error(path_, "cannot read");
  }
  require_same(status);
}

void File::require(int64_t offset, int64_t bytes) const {
  if (offset >= 0 && bytes >= 0 && offset <= size() && bytes <= size() - offset) return;
  refuse(path_, "the file is truncated: it has ", size(), " bytes, too short for the ", static_cast<uint64_t>(bytes),
         " that should start at byte ", static_cast<uint64_t>(offset));
}

void File::read(int64_t offset, int64_t bytes, void* out) const {
  const Reader reader(*this);
  reader.read(offset, bytes, out);
  reader.finish();
}

std::string File::read_some(int64_t offset, int64_t bytes) const {
  if (offset < 0 || offset >= size() || bytes <= 0) return {};
  std::string text(std::min(bytes, size() - offset), '\0');
  read(offset, std::ssize(text), text.data());
  return text;
}

File::Reader::Reader(const File& file) : file_(file), descriptor_(Descriptors::instance().acquire(file)) {}

File::Reader::~Reader() { Descriptors::instance().release(file_); }

void File::Reader::read(int64_t offset, int64_t bytes, void* out) const {
  file_.require(offset, bytes);
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(out) + done, bytes - done, offset + done);
    if (got > 0) {
      done += got;
    } else if (got == 0) {
      finish();
      throw_changed(file_.path_, concat("it now ends before byte ", offset + done));
    } else if (errno != EINTR) {
      throw_system_error(file_.path_, "cannot read");
    }
  }
}

void File::Reader::finish() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw_system_error(file_.path_, "cannot read");
  file_.require_same(status);
}

}  // namespace flashkmeans::io
