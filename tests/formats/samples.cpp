#include "formats/samples.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <iterator>

#include "base/element.hpp"
#include "base/random.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::test {
namespace {

std::string little(uint64_t value, size_t bytes) { return {reinterpret_cast<const char*>(&value), bytes}; }

std::string deflated(std::string_view content, int window_bits) {
  z_stream stream = {};
  deflateInit2(&stream, 1, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY);
  std::string out(deflateBound(&stream, content.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(content.data());
  stream.avail_in = static_cast<uInt>(content.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  deflate(&stream, Z_FINISH);
  out.resize(stream.total_out);
  deflateEnd(&stream);
  return out;
}

void read_rows(const Input& input, int64_t first, int64_t end, Values& values) {
  with_element(input.type(), [&]<class T>(T) {
    for (int64_t count = 1; first < end; first += count, count = 3 * count + 1) {
      std::vector<T> stored(static_cast<size_t>(std::min(count, end - first) * input.dims()));
      input.read(first, std::min(count, end - first), stored.data());
      std::ranges::transform(stored, values.begin() + first * input.dims(), [](T value) { return to_double(value); });
    }
  });
}

}  // namespace

Folder::Folder() : root_(std::filesystem::temp_directory_path() / "flashkmeans-test-XXXXXX") {
  if (mkdtemp(root_.data()) == nullptr) throw std::runtime_error("cannot create " + root_);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string Folder::path(std::string_view name) const { return concat(root_, "/", name); }

std::string Folder::save(std::string_view name, std::string_view content) const {
  std::ofstream(path(name), std::ios::binary) << content;
  return path(name);
}

std::string Folder::load(std::string_view name) const {
  std::ifstream file(path(name), std::ios::binary);
  std::string content(std::filesystem::file_size(path(name)), '\0');
  file.read(content.data(), std::ssize(content));
  return content;
}

int64_t Folder::file_count() const { return std::distance(std::filesystem::directory_iterator(root_), {}); }

InputOptions with_columns(std::string keep, std::string drop) {
  InputOptions options;
  options.columns = {std::move(keep), std::move(drop), {}};
  return options;
}

Reading read_path(const std::string& path, const InputOptions& options) {
  Reading reading;
  try {
    const auto input = open_input({&path, 1}, options);
    reading.dims = input->dims();
    reading.column_names = input->column_names();
    reading.type = input->type();
    reading.values.resize(static_cast<size_t>(input->rows() * input->dims()));
    const int64_t half = input->rows() / 2;
    auto other = std::async(std::launch::async, [&] { read_rows(*input, half, input->rows(), reading.values); });
    read_rows(*input, 0, half, reading.values);
    other.get();
    for (const std::string& note : input->notes()) reading.notes += note.substr(path.size()) + "\n";
    reading.last_row = input->describe_row(input->rows() - 1);
  } catch (const Error& error) {
    reading.values.clear();
    reading.error = error.what();
    if (reading.error.starts_with(path)) reading.error.replace(0, path.size(), "FILE");
  }
  return reading;
}

Reading read_file(std::string_view name, std::string_view content, const InputOptions& options) {
  const Folder folder;
  return read_path(folder.save(name, content), options);
}

Values small_numbers(int64_t count, uint64_t seed) {
  Values values(static_cast<size_t>(count));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(RandomStream{seed}.bits(i) % 101);
  return values;
}

Values transposed(const Values& values, int64_t dims) {
  const int64_t rows = std::ssize(values) / dims;
  Values out(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) out[i % dims * rows + i / dims] = values[i];
  return out;
}

std::string byte_swapped(std::string bytes, int size) {
  for (auto at = bytes.begin(); at != bytes.end(); at += size) std::reverse(at, at + size);
  return bytes;
}

std::string npy_file(std::string_view type, std::string_view shape, std::string_view values, bool fortran,
                     int version) {
  const std::string header = concat("{'descr': ", type.starts_with('[') ? std::string(type) : concat("'", type, "'"),
                                    ", 'fortran_order': ", fortran ? "True" : "False", ", 'shape': ", shape, ", }  \n");
  return concat("\x93NUMPY", little(version, 2), little(header.size(), version == 1 ? 2 : 4), header, values);
}

std::string gzipped(std::string_view content) { return deflated(content, MAX_WBITS + 16); }

std::string zip_file(const std::vector<std::pair<std::string, std::string>>& members, ZipStyle style) {
  const auto narrow = [&](uint64_t value) { return little(style.zip64 ? UINT32_MAX : value, 4); };
  std::string body;
  std::string directory;
  for (const auto& [name, content] : members) {
    const std::string stored = style.deflate ? deflated(content, -MAX_WBITS) : content;
    const std::string extra = style.zip64 ? concat(little(1, 2), little(24, 2), little(content.size(), 8),
                                                   little(stored.size(), 8), little(body.size(), 8))
                                          : "";
    const uLong checksum = crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
    const std::string fields =
        concat(little(45, 4), little(style.deflate ? 8 : 0, 6), little(checksum, 4), narrow(stored.size()),
               narrow(content.size()), little(name.size(), 2), little(extra.size(), 2));
    directory += concat("PK\x01\x02", little(45, 2), fields, std::string(10, '\0'), narrow(body.size()), name, extra);
    body += concat("PK\x03\x04", fields, name, extra, stored);
  }
  std::string end;
  const std::string count = little(members.size(), 8);
  if (style.zip64) {
    end = concat("PK\x06\x06", little(44, 8), std::string(12, '\0'), count, count, little(directory.size(), 8),
                 little(body.size(), 8), "PK\x06\x07", little(0, 4), little(body.size() + directory.size(), 8),
                 little(1, 4));
  }
  return concat(body, directory, end, "PK\x05\x06", little(0, 4), count.substr(0, 2), count.substr(0, 2),
                narrow(directory.size()), narrow(body.size()), little(0, 2));
}

}  // namespace flashkmeans::io::test
