#include "io/fixtures.hpp"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/element.hpp"
#include "base/random.hpp"

namespace flashkmeans::io::testing {

using hdf5::check;

Values sample_values(size_t count, uint64_t seed) {
  Values values(count);
  const RandomStream random{mix_bits(seed)};
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<double>(random.bits(i) % 101);
  return values;
}

Values transposed(const Values& values, size_t rows) {
  Values result(values.size());
  const size_t columns = values.size() / rows;
  for (size_t i = 0; i < values.size(); ++i) result[i % columns * rows + i / columns] = values[i];
  return result;
}

size_t cells(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), hsize_t{1}, std::multiplies()); }

Handle create_file(const std::string& path, const FileSpec& spec) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_file_locking(access, false, true), path);
  const Handle creation(H5Pcreate(H5P_FILE_CREATE));
  check(H5Pset_libver_bounds(access, spec.version, H5F_LIBVER_LATEST), path);
  check(H5Pset_userblock(creation, spec.user_block), path);
  return Handle(check(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, access), path));
}

Handle add_dataset(hid_t file, const std::string& name, const DatasetSpec& spec, const Values& values) {
  const auto rank = static_cast<int>(spec.shape.size());
  const Handle space(
      H5Screate_simple(rank, spec.shape.data(), spec.max_shape.empty() ? nullptr : spec.max_shape.data()));
  const Handle links(H5Pcreate(H5P_LINK_CREATE));
  const Handle properties(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_create_intermediate_group(links, 1);
  if (!spec.chunks.empty()) check(H5Pset_chunk(properties, rank, spec.chunks.data()), name);
  if (spec.customise) spec.customise(properties);
  Handle dataset(check(H5Dcreate2(file, name.c_str(), spec.type, space, links, properties, H5P_DEFAULT), name));
  if (!values.empty()) check(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()), name);
  return dataset;
}

Handle select(const Shape& shape, const Shape& start, const Shape& count, const Shape& stride) {
  Handle space(H5Screate_simple(static_cast<int>(shape.size()), shape.data(), nullptr));
  check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), stride.empty() ? nullptr : stride.data(), count.data(),
                            nullptr),
        "select");
  return space;
}

void write_rows(hid_t dataset, const Shape& shape, hsize_t first, hsize_t count, const Values& all) {
  Shape start(shape.size());
  Shape extent = shape;
  start[0] = first;
  extent[0] = count;
  const Handle rows = select(shape, start, extent);
  check(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, rows, rows, H5P_DEFAULT, all.data()), "write_rows");
}

namespace {

void set_scalar(hid_t object, const char* name, hid_t type, const void* value) {
  const Handle space(H5Screate(H5S_SCALAR));
  check(H5Awrite(Handle(H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT)), type, value), name);
}

}  // namespace

void set_attribute(hid_t object, const char* name, const std::string& text) {
  const Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, text.size());
  set_scalar(object, name, type, text.data());
}

void set_attribute(hid_t object, const char* name, double number) {
  set_scalar(object, name, H5T_NATIVE_DOUBLE, &number);
}

void set_attribute(hid_t object, const char* name, const Values& numbers, hid_t stored_type) {
  const hsize_t count = numbers.size();
  const Handle space(H5Screate_simple(1, &count, nullptr));
  const Handle attribute(H5Acreate2(object, name, stored_type, space, H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute, H5T_NATIVE_DOUBLE, numbers.data()), name);
}

std::string read_bytes(const std::string& path) { return File(path).read_some(0, INT64_MAX); }

void write_bytes(const std::string& path, std::string_view bytes) { std::ofstream(path, std::ios::binary) << bytes; }

Values read_values(const Input& input, int64_t first, int64_t count) {
  constexpr char kGuard = 0x5a;
  Values values(count * input.dims());
  std::string bytes(values.size() * size_of(input.type()) + 2, kGuard);
  input.read(first, count, &bytes[1]);
  EXPECT_TRUE(bytes.front() == kGuard && bytes.back() == kGuard) << "the read went beyond its rows";
  with_element(input.type(), [&](auto value) {
    for (size_t i = 0; i < values.size(); ++i) {
      memcpy(&value, &bytes[1 + i * sizeof(value)], sizeof(value));
      values[i] = to_double(value);
    }
  });
  return values;
}

void expect_values(const Input& input, const Values& expected) {
  ASSERT_EQ(input.rows() * input.dims(), std::ssize(expected));
  ASSERT_EQ(read_values(input, 0, input.rows()), expected) << input.layout();
  const auto read_ranges = [&](uint64_t seed) {
    const RandomStream random{seed};
    for (uint64_t i = 0; i < 16; i += 2) {
      const auto first = static_cast<int64_t>(random.bits(i) % input.rows());
      const auto count = static_cast<int64_t>(1 + random.bits(i + 1) % (input.rows() - first));
      const auto start = expected.begin() + first * input.dims();
      ASSERT_EQ(read_values(input, first, count), Values(start, start + count * input.dims()))
          << count << " rows from " << first << " of " << input.layout();
    }
  };
  const std::jthread other(read_ranges, 1);
  read_ranges(2);
}

std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(it succeeded)";
}

::testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  return ::testing::AssertionResult(text.find(part) != std::string::npos) << "the text is: " << text;
}

::testing::AssertionResult mentions(const std::vector<std::string>& notes, std::string_view part) {
  return mentions(std::accumulate(notes.begin(), notes.end(), std::string()), part);
}

InputTest::InputTest() : folder_(::testing::TempDir() + "flashkmeans-io-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw_system_error(folder_, "cannot create");
  const hdf5::Lock silence_the_library;
}

InputTest::~InputTest() { std::filesystem::remove_all(folder_); }

std::string InputTest::path(const std::string& name) const {
  const std::filesystem::path full = folder_ + "/" + name;
  std::filesystem::create_directories(full.parent_path());
  return full;
}

std::string InputTest::save(const std::string& name, const DatasetSpec& spec, const Values& values) const {
  add_dataset(create_file(path(name)), "data", spec, values);
  return path(name);
}

std::unique_ptr<Input> InputTest::open(const std::string& file, const std::string& dataset, Role role) {
  InputOptions options;
  options.dataset = dataset;
  options.role = role;
  return open_input(Paths{file}, options);
}

std::string InputTest::refusal(const Paths& files, const std::string& dataset) const {
  InputOptions options;
  options.dataset = dataset;
  std::string message = failure_of([&] {
    const auto input = open_input(files, options);
    read_values(*input, 0, input->rows());
  });
  for (size_t at = 0; (at = message.find(folder_)) != std::string::npos;) message.erase(at, folder_.size() + 1);
  return message;
}

}  // namespace flashkmeans::io::testing
