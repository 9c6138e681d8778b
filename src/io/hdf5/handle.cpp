#include "io/hdf5/handle.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "io/process_locks.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// The library's own test, but one that a file system without locks does not fail.
bool is_locked_by_writer(const std::string& path) {
  const char* setting = std::getenv("HDF5_USE_FILE_LOCKING");  // NOLINT(concurrency-mt-unsafe): nothing sets any
  if (setting != nullptr && (setting == std::string_view("FALSE") || setting == std::string_view("0"))) return false;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return false;
  const bool locked = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return locked;
}

Handle open_attribute(hid_t object, const char* name) {
  return H5Aexists(object, name) > 0 ? Handle(H5Aopen(object, name, H5P_DEFAULT)) : Handle();
}

hssize_t value_count(hid_t attribute) { return H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))); }

}  // namespace

Lock::Lock() : held_(ProcessLocks::instance().hdf5) {
  [[maybe_unused]] static const herr_t once = H5dont_atexit();  // Its clean-up crashes after a failed close.
  [[maybe_unused]] thread_local const herr_t silenced = H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Handle::~Handle() {
  if (!valid()) return;
  const Lock lock;
  H5Idec_ref(id_);
}

std::string error_text() {
  const Lock lock;
  std::string text;
  const H5E_walk2_t keep_first = [](unsigned /*depth*/, const H5E_error2_t* error, void* kept) {
    auto& first = *static_cast<std::string*>(kept);
    if (first.empty() && error->desc != nullptr) first = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &text);

  // A failed system call comes with a screenful of arguments, of which only the system's message matters.
  constexpr std::string_view kSystemMessage = "error message = '";
  if (const size_t at = text.find(kSystemMessage); at != std::string::npos) {
    const size_t start = at + kSystemMessage.size();
    return text.substr(start, text.find('\'', start) - start);
  }
  if (contains(text, "truncated file")) return concat("the file is truncated (", text, ")");
  if (contains(text, "already open for write")) {
    return "a program is writing the file, or its writer never closed it; if none is running, repair it with "
           "`h5clear -s`";
  }
  if (contains(text, "version")) {
    return concat("the file is damaged, or uses a newer format version than HDF5 ", H5_VERS_MAJOR, ".", H5_VERS_MINOR,
                  ".", H5_VERS_RELEASE, " reads; write it without libver=\"latest\", or build with a newer HDF5 (",
                  text, ")");
  }
  return text.empty() ? "the HDF5 library failed" : text;
}

Handle file_access() {
  const Lock lock;
  Handle access(check(H5Pcreate(H5P_FILE_ACCESS), "HDF5"));
  // The library shares a file among all in the process who open it with the same driver, and refuses those whose
  // settings differ from the first one's. h5py and most others use the default driver.
  check(H5Pset_fapl_stdio(access), "HDF5");
  check(H5Pset_file_locking(access, false, true), "HDF5");
  return access;
}

Handle open_file(const std::string& path) {
  const Lock lock;
  if (is_locked_by_writer(path)) refuse(path, "the file is locked: a program has it open for writing; close it there");
  const Handle access = file_access();
  if (Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access)); file.valid()) return file;
  check(H5Pset_fapl_sec2(access), "HDF5");  // The stdio driver erases the cause of a failure, so fail again without it.
  return Handle(check(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access), path + ": cannot open"));
}

std::optional<std::string> text_attribute(hid_t object, const char* name) {
  const Lock lock;
  const Handle attribute = open_attribute(object, name);
  if (!attribute.valid() || value_count(attribute) != 1) return std::nullopt;
  const Handle type(H5Aget_type(attribute));
  if (H5Tget_class(type) != H5T_STRING) return std::nullopt;
  if (H5Tis_variable_str(type) > 0) {
    char* stored = nullptr;
    if (H5Aread(attribute, type, static_cast<void*>(&stored)) < 0) return std::nullopt;
    std::string text = stored != nullptr ? stored : "";
    H5free_memory(stored);
    return text;
  }
  if (H5Tget_size(type) > H5Aget_storage_size(attribute)) return std::nullopt;
  std::string text(H5Tget_size(type), '\0');
  if (H5Aread(attribute, type, text.data()) < 0) return std::nullopt;
  return text.substr(0, text.find('\0'));
}

std::vector<double> numbers_attribute(hid_t object, const char* name) {
  const Lock lock;
  const Handle attribute = open_attribute(object, name);
  if (!attribute.valid()) return {};
  const hssize_t count = value_count(attribute);
  if (count <= 0 || static_cast<hsize_t>(count) > H5Aget_storage_size(attribute)) return {};
  std::vector<double> numbers(count);
  if (H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers.data()) < 0) return {};
  return numbers;
}

std::optional<double> number_attribute(hid_t object, const char* name) {
  const std::vector<double> numbers = numbers_attribute(object, name);
  return numbers.size() == 1 ? std::optional(numbers[0]) : std::nullopt;
}

}  // namespace flashkmeans::io::hdf5
