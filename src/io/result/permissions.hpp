#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace flashkmeans::io {

/// Who owns a file and who may use it.
class Permissions {
 public:
  /// Nothing if there is no such file.
  static std::optional<Permissions> of(const std::string& path);

  /// As far as this user and the file system can. What cannot be given leaves the file more private, never less.
  void give_to(int descriptor) const;

 private:
  uid_t owner_ = 0;
  gid_t group_ = 0;
  mode_t mode_ = 0;
  std::string access_list_;
};

}  // namespace flashkmeans::io
