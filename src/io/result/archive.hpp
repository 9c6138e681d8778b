// The HDF5 files that flashkmeans writes: typed attributes on the root, and contiguous arrays.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "io/element.hpp"
#include "io/hdf5/handle.hpp"
#include "io/result/kind.hpp"
#include "io/result/staged_file.hpp"

namespace flashkmeans::io {

using Shape = std::vector<int64_t>;

template <class T>
constexpr Scalar scalar_of() {
  if constexpr (std::is_same_v<T, double>) return Scalar::f64;
  if constexpr (std::is_same_v<T, int32_t>) return Scalar::i32;
  if constexpr (std::is_same_v<T, uint64_t>) return Scalar::u64;
  static_assert(std::is_same_v<T, double> || std::is_same_v<T, int32_t> || sizeof(T) == 8);
  return Scalar::i64;
}

/// An array whose values are written with `WritableFile::write`, outside HDF5 and its lock.
struct RawArray {
  const char* name;
  Scalar type;
  Shape shape;
  int64_t* offset;  ///< Receives its place in the file.
};

/// Starts an archive that holds only these arrays, and claims the disk for them and for `more_bytes` of other content.
void lay_out_archive(const StagedFile& file, FileKind kind, std::span<const RawArray> arrays, int64_t more_bytes = 0,
                     int version = kFormatVersion);

/// An upper bound on what these add to an archive.
int64_t stored_bytes(std::span<const std::string> texts);

/// Adds to an archive that was laid out.
class ArchiveWriter {
 public:
  explicit ArchiveWriter(const StagedFile& file);

  void set(const char* name, const std::string& text);
  void set(const char* name, bool value) { set(name, int32_t{value ? 1 : 0}); }
  template <class T>
    requires std::is_arithmetic_v<T>
  void set(const char* name, T value) {
    set_number(name, scalar_of<T>(), &value);
  }

  /// Groups in `name` are made as needed. Without a shape the array has one axis.
  template <class T>
  void add(const std::string& name, const std::vector<T>& values, const Shape& shape = {}) {
    add_numbers(name, scalar_of<T>(), values.data(), shape.empty() ? Shape{std::ssize(values)} : shape);
  }
  void add(const std::string& name, const std::vector<std::string>& texts);

  void close();

 private:
  void set_number(const char* name, Scalar type, const void* value);
  void add_numbers(const std::string& name, Scalar type, const void* values, const Shape& shape);

  hdf5::Lock lock_;
  std::string failure_;
  hdf5::Handle file_;
};

class ArchiveReader {
 public:
  /// Refuses a file of another kind or of a newer format version.
  ArchiveReader(const std::string& path, FileKind kind);

  [[nodiscard]] const std::string& path() const { return path_; }

  /// These leave `value` as it is where the attribute is absent.
  void get(const char* name, std::string& value) const;
  void get(const char* name, bool& value) const;
  template <class T>
    requires std::is_arithmetic_v<T>
  void get(const char* name, T& value) const {
    get_number(name, scalar_of<T>(), &value);
  }

  [[nodiscard]] bool has(const std::string& name) const;
  /// Refuses an array that is absent, has another number of axes or claims more values than it stores.
  [[nodiscard]] Shape shape(const std::string& name, int axes) const;

  /// Whole rows of the array, from `first` on.
  template <class T>
  void read(const std::string& name, int64_t first, std::span<T> out) const {
    read_numbers(name, scalar_of<T>(), first, std::ssize(out), out.data());
  }
  /// Empty where the array is absent.
  template <class T>
  [[nodiscard]] std::vector<T> all(const std::string& name, int axes = 1) const {
    std::vector<T> values(static_cast<size_t>(value_count(name, axes)));
    read(name, 0, std::span(values));
    return values;
  }
  [[nodiscard]] std::vector<std::string> texts(const std::string& name) const;

 private:
  void get_number(const char* name, Scalar type, void* value) const;
  [[nodiscard]] int64_t value_count(const std::string& name, int axes) const;
  void read_numbers(const std::string& name, Scalar type, int64_t first, int64_t count, void* out) const;
  [[nodiscard]] std::string damaged(const std::string& name) const;

  std::string path_;
  hdf5::Handle file_;
};

}  // namespace flashkmeans::io
