// Writes HDF5 files for the tests, and reads inputs back.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "io/hdf5/handle.hpp"
#include "io/input.hpp"

namespace flashkmeans::io::testing {

using hdf5::Handle;
using Shape = std::vector<hsize_t>;
using Values = std::vector<double>;
using Paths = std::vector<std::string>;

/// Whole numbers from 0 to 100, which every type holds.
Values sample_values(size_t count, uint64_t seed = 1);
Values transposed(const Values& values, size_t rows);
size_t cells(const Shape& shape);

struct FileSpec {
  H5F_libver_t version = H5F_LIBVER_EARLIEST;
  hsize_t user_block = 0;
};

struct DatasetSpec {
  Shape shape = {};
  hid_t type = H5T_IEEE_F32LE;
  Shape chunks = {};
  Shape max_shape = {};
  std::function<void(hid_t properties)> customise = {};
};

Handle create_file(const std::string& path, const FileSpec& spec = {});
/// With no values, nothing is written.
Handle add_dataset(hid_t file, const std::string& name, const DatasetSpec& spec, const Values& values = {});
Handle select(const Shape& shape, const Shape& start, const Shape& count, const Shape& stride = {});
void write_rows(hid_t dataset, const Shape& shape, hsize_t first, hsize_t count, const Values& all);
void set_attribute(hid_t object, const char* name, const std::string& text);
void set_attribute(hid_t object, const char* name, double number);
void set_attribute(hid_t object, const char* name, const Values& numbers, hid_t stored_type);

std::string read_bytes(const std::string& path);
void write_bytes(const std::string& path, std::string_view bytes);

Values read_values(const Input& input, int64_t first, int64_t count);
/// Checks all rows at once, then ranges of them from several threads.
void expect_values(const Input& input, const Values& expected);
/// The message with which `action` fails.
std::string failure_of(const std::function<void()>& action);
::testing::AssertionResult mentions(const std::string& text, std::string_view part);
::testing::AssertionResult mentions(const std::vector<std::string>& notes, std::string_view part);

/// Gives each test an empty folder.
class InputTest : public ::testing::Test {
 protected:
  InputTest();
  ~InputTest() override;

  /// Creates the folders on the way.
  [[nodiscard]] std::string path(const std::string& name) const;
  /// A file with one dataset, /data.
  std::string save(const std::string& name, const DatasetSpec& spec,
                   const Values& values) const;  // NOLINT(modernize-use-nodiscard)

  static std::unique_ptr<Input> open(const std::string& file, const std::string& dataset = {}, Role role = Role::rows);
  /// Why the inputs cannot be opened and read, without the folder's name.
  [[nodiscard]] std::string refusal(const Paths& files, const std::string& dataset = {}) const;

  static constexpr hsize_t kRows = 50;
  static constexpr hsize_t kDims = 6;
  const Shape shape_ = {kRows, kDims};
  const Values values_ = sample_values(kRows * kDims);

 private:
  std::string folder_;
};

}  // namespace flashkmeans::io::testing
