#include "io/result/permissions.hpp"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

namespace flashkmeans::io {
namespace {
constexpr const char* kAccessList = "system.posix_acl_access";
}  // namespace

std::optional<Permissions> Permissions::of(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  Permissions found;
  found.owner_ = status.st_uid;
  found.group_ = status.st_gid;
  found.mode_ = status.st_mode & ACCESSPERMS;
  std::string list(XATTR_SIZE_MAX, '\0');
  found.access_list_ =
      list.substr(0, std::max<ssize_t>(getxattr(path.c_str(), kAccessList, list.data(), list.size()), 0));
  return found;
}

void Permissions::give_to(int descriptor) const {
  fremovexattr(descriptor, kAccessList);  // It may have inherited one from its folder.
  const bool same_group = fchown(descriptor, static_cast<uid_t>(-1), group_) == 0;
  if (same_group && access_list_.empty()) {
    fchmod(descriptor, mode_);
  } else if (!same_group || fsetxattr(descriptor, kAccessList, access_list_.data(), access_list_.size(), 0) != 0) {
    // The group's rights were meant for other people.
    fchmod(descriptor, mode_ & (~S_IRWXG | (mode_ & S_IRWXO) << 3));
  }
  std::ignore = fchown(descriptor, owner_, static_cast<gid_t>(-1));
}

}  // namespace flashkmeans::io
