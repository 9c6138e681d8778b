#include "io/formats/spill.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <system_error>
#include <utility>

#include "io/options.hpp"
#include "io/process_locks.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

/// /var/tmp comes first because /tmp is often held in memory.
std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): nothing here sets variables.
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace

class Spill::Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  static std::shared_ptr<Store> shared() {
    static std::weak_ptr<Store> current;
    const std::scoped_lock lock(ProcessLocks::instance().spill);
    // A forked child would write over its parent's values.
    if (auto store = current.lock(); store && store->owner_ == ::getpid()) return store;
    auto store = std::make_shared<Store>();
    current = store;
    return store;
  }

  bool claim_memory(int64_t bytes, int64_t limit) {
    const std::scoped_lock lock(mutex_);
    if (memory_ + bytes > limit) return false;
    memory_ += bytes;
    return true;
  }

  /// Returns where the bytes went.
  int64_t write(std::string_view bytes, const std::string& source) {
    const std::scoped_lock lock(mutex_);
    if (descriptor_ < 0) create(source);
    const int64_t start = end_;
    while (!bytes.empty()) {
      const ssize_t written = ::pwrite(descriptor_, bytes.data(), bytes.size(), end_);
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) fail(source, written < 0 ? errno : ENOSPC);
      bytes.remove_prefix(static_cast<size_t>(written));
      end_ += written;
    }
    return start;
  }

  void read(int64_t offset, int64_t bytes, char* out, const std::string& source) const {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t got = ::pread(descriptor_, out + done, static_cast<size_t>(bytes - done), offset + done);
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) fail(source, got < 0 ? errno : EIO);
      done += got;
    }
  }

 private:
  void create(const std::string& source) {
    folder_ = temporary_folder();
    std::string name = folder_ + "/flashkmeans-XXXXXX";
    descriptor_ = ::mkostemp(name.data(), O_CLOEXEC);
    if (descriptor_ < 0) fail(source, errno);
    ::unlink(name.c_str());
  }

  [[noreturn]] void fail(const std::string& source, int error) const {
    throw Error(ErrorCode::io, concat(source, ": cannot keep its values in a temporary file in ", folder_, ": ",
                                      std::generic_category().message(error), ". Set TMPDIR to a folder with room"));
  }

  pid_t owner_ = ::getpid();
  std::mutex mutex_;
  std::string folder_;
  int descriptor_ = -1;
  int64_t end_ = 0;
  int64_t memory_ = 0;
};

Spill::Spill(std::string source, int64_t memory_budget)
    : source_(std::move(source)), memory_limit_(budget_slice(memory_budget)), store_(Store::shared()) {}

void Spill::append(std::string_view bytes) {
  const int64_t count = std::ssize(bytes);
  if (count == 0) return;
  if (store_->claim_memory(count, memory_limit_)) {
    extents_.push_back({size_, count, 0, std::string(bytes)});
  } else {
    const int64_t offset = store_->write(bytes, source_);
    const bool continues = !extents_.empty() && extents_.back().memory.empty() &&
                           extents_.back().file_offset + extents_.back().bytes == offset;
    if (!continues) extents_.push_back({size_, 0, offset, {}});
    extents_.back().bytes += count;
  }
  size_ += count;
}

void Spill::read(int64_t offset, int64_t bytes, void* out) const {
  auto* next = static_cast<char*>(out);
  for (auto after = std::ranges::upper_bound(extents_, offset, {}, &Extent::start); bytes > 0; ++after) {
    const Extent& extent = *std::prev(after);
    const int64_t skip = offset - extent.start;
    const int64_t count = std::min(bytes, extent.bytes - skip);
    if (extent.memory.empty()) {
      store_->read(extent.file_offset + skip, count, next, source_);
    } else {
      std::memcpy(next, extent.memory.data() + skip, static_cast<size_t>(count));
    }
    next += count;
    offset += count;
    bytes -= count;
    if (after == extents_.end()) break;
  }
}

}  // namespace flashkmeans::io
