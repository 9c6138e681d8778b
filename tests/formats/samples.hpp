// Files of each format, built byte by byte, and what opening one gives.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/input.hpp"

namespace flashkmeans::io::test {

using Values = std::vector<double>;

/// Removes itself and its content.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  [[nodiscard]] std::string path(std::string_view name) const;
  std::string save(std::string_view name, std::string_view content) const;  // NOLINT(modernize-use-nodiscard)
  [[nodiscard]] std::string load(std::string_view name) const;
  [[nodiscard]] int64_t file_count() const;

 private:
  std::string root_;
};

struct Reading {
  std::string error;  ///< Without the folder. Empty if the file was read.
  int64_t dims = 0;
  DType type = DType::f64;
  Values values;
  std::vector<std::string> column_names;
  std::string notes;
  std::string last_row;  ///< As an error message would refer to it.
};

InputOptions with_columns(std::string keep, std::string drop = "");

/// Reads in pieces of uneven size, on two threads.
Reading read_path(const std::string& path, const InputOptions& options = {});
Reading read_file(std::string_view name, std::string_view content, const InputOptions& options = {});

/// Whole numbers from 0 to 100, which every type holds.
Values small_numbers(int64_t count, uint64_t seed = 1);
Values transposed(const Values& values, int64_t dims);

template <class T>
std::string bytes_of(const Values& values) {
  const std::vector<T> stored(values.begin(), values.end());
  return {reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof(T)};
}
std::string byte_swapped(std::string bytes, int size);

std::string npy_file(std::string_view type, std::string_view shape, std::string_view values, bool fortran = false,
                     int version = 1);
std::string gzipped(std::string_view content);

struct ZipStyle {
  bool deflate = false;
  bool zip64 = false;
};
std::string zip_file(const std::vector<std::pair<std::string, std::string>>& members, ZipStyle style = {});

}  // namespace flashkmeans::io::test

#define EXPECT_HAS(text, piece) EXPECT_PRED_FORMAT2(::testing::IsSubstring, piece, text)
