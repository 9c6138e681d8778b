// Safe use of the HDF5 C library: its lock, its handles and its errors.
#pragma once

#include <hdf5.h>

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "flashkmeans/error.hpp"

namespace flashkmeans::io::hdf5 {

/// Hold one around every call of the library, which is often built without thread safety. It nests, and it stops the
/// library from printing errors on this thread.
class Lock {
 public:
  Lock();

 private:
  std::unique_lock<std::recursive_mutex> held_;
};

/// Owns an identifier of any kind. A negative one is empty.
class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  /// Takes the lock, and ignores errors: a writer closes `release()` itself.
  ~Handle();

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor)
  [[nodiscard]] bool valid() const { return id_ >= 0; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

/// Why this thread's last call failed, from the innermost cause. Call it before any other call of the library.
std::string error_text();

/// Returns `status`, or if it is negative throws "WHAT: cause".
template <class Status>
Status check(Status status, std::string_view what, ErrorCode code = ErrorCode::invalid_data) {
  if (status < 0) throw Error(code, std::string(what) + ": " + error_text());
  return status;
}

/// File access properties that also work where the file system has no locks, and while others have the file open.
Handle file_access();
/// Opens a file for reading, or throws a message that names the cause in plain words.
Handle open_file(const std::string& path);

/// An attribute that is one string, of fixed or variable length.
std::optional<std::string> text_attribute(hid_t object, const char* name);
/// The values of a numeric attribute; none if there is no such attribute.
std::vector<double> numbers_attribute(hid_t object, const char* name);
/// An attribute that is one number.
std::optional<double> number_attribute(hid_t object, const char* name);

}  // namespace flashkmeans::io::hdf5
