#include "io/export/export.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <string_view>
#include <type_traits>
#include <vector>

#include "flashkmeans/error.hpp"
#include "io/export/parts.hpp"
#include "io/result/staged_file.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

static_assert(std::endian::native == std::endian::little, "the binary formats are written as memory holds them");

constexpr int64_t kValuesPerPiece = int64_t{1} << 18;

enum class Format { npy, csv, tsv, fvecs, fbin };

Format format_for(Exported what, const std::string& path) {
  const std::string name = lower_case(path);
  if (name.ends_with(".npy")) return Format::npy;
  if (name.ends_with(".csv")) return Format::csv;
  if (name.ends_with(".tsv")) return Format::tsv;
  if (what != Exported::centroids) {
    const char* noun = what == Exported::labels ? "labels" : "distances";
    throw Error(ErrorCode::invalid_argument, path + ": a file of " + noun + " must end in .npy, .csv or .tsv");
  }
  if (name.ends_with(".fvecs")) return Format::fvecs;
  if (name.ends_with(".fbin")) return Format::fbin;
  throw Error(ErrorCode::invalid_argument,
              path + ": a file of centroids must end in .npy, .csv, .tsv, .fvecs or .fbin");
}

template <class T>
void append_bytes(std::string& out, const T* values, size_t count = 1) {
  out.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

struct Shape {
  int64_t rows = 0;
  int64_t dims = 1;
  bool is_column = false;
};

std::string npy_header(std::string_view type, const Shape& shape) {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr size_t kAlignment = 64;
  std::string text = "{'descr': '" + std::string(type) + "', 'fortran_order': False, 'shape': (";
  text += std::to_string(shape.rows) + (shape.is_column ? "," : ", " + std::to_string(shape.dims)) + "), }";
  while ((kMagic.size() + sizeof(uint16_t) + text.size() + 1) % kAlignment != 0) text += ' ';
  text += '\n';
  std::string header(kMagic);
  const auto length = static_cast<uint16_t>(text.size());
  append_bytes(header, &length);
  return header + text;
}

template <class T>
std::string file_header(Format format, const Shape& shape) {
  constexpr char kKind = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
  if (format == Format::npy) return npy_header(std::string{'<', kKind, '0' + sizeof(T)}, shape);
  std::string header;
  if (format == Format::fbin) {
    const std::array sizes = {static_cast<uint32_t>(shape.rows), static_cast<uint32_t>(shape.dims)};
    append_bytes(header, &sizes);
  }
  return header;
}

/// The shortest text that reads back as the same bits.
template <class T>
void append_text_row(std::string& out, std::span<const T> row, char separator) {
  std::array<char, 32> digits{};
  for (const T value : row) {
    out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
    out += separator;
  }
  out.back() = '\n';
}

template <class T>
void append_row(std::string& out, Format format, std::span<const T> row) {
  if (format == Format::csv || format == Format::tsv) {
    append_text_row(out, row, format == Format::csv ? ',' : '\t');
    return;
  }
  if (format == Format::fvecs) {
    const auto dims = static_cast<int32_t>(row.size());
    append_bytes(out, &dims);
  }
  for (const T value : row) {
    const auto rounded = static_cast<float>(value);
    append_bytes(out, &rounded);
  }
}

template <class T>
void write_rows(const std::string& path, Format format, const Shape& shape, const ReadColumn<T>& read) {
  StagedFile file(path);
  file.append(file_header<T>(format, shape));
  const int64_t piece_rows = std::max<int64_t>(1, kValuesPerPiece / shape.dims);
  const auto dims = static_cast<size_t>(shape.dims);
  std::vector<T> values;
  std::string bytes;
  for (int64_t first = 0; first < shape.rows; first += piece_rows) {
    values.resize(static_cast<size_t>(std::min(piece_rows, shape.rows - first)) * dims);
    read(first, values);
    bytes.clear();
    if (format == Format::npy) {
      append_bytes(bytes, values.data(), values.size());
    } else {
      for (size_t at = 0; at < values.size(); at += dims) append_row<T>(bytes, format, {&values[at], dims});
    }
    file.append(bytes);
  }
  file.commit();
}

void require_float32_range(const std::string& path, std::span<const double> centroids, int64_t dims) {
  const auto too_large = std::ranges::find_if(
      centroids, [](double value) { return std::fabs(value) > double{std::numeric_limits<float>::max()}; });
  if (too_large == centroids.end()) return;
  throw Error(ErrorCode::invalid_data, path + ": centroid " + std::to_string((too_large - centroids.begin()) / dims) +
                                           " is too large for float32; export to .npy or .csv instead");
}

}  // namespace

void check_export_path(Exported what, const std::string& path) {
  format_for(what, path);
  if (!is_per_shard(path)) const StagedFile trial(path);
}

void export_centroids(const std::string& path, std::span<const double> centroids, int64_t dims) {
  const Format format = format_for(Exported::centroids, path);
  if (format == Format::fvecs || format == Format::fbin) require_float32_range(path, centroids, dims);
  const Shape shape = {.rows = std::ssize(centroids) / dims, .dims = dims};
  write_rows<double>(path, format, shape, [&](int64_t first, std::span<double> out) {
    std::copy_n(centroids.begin() + first * dims, out.size(), out.begin());
  });
}

void export_labels(const std::string& path, int64_t rows, const ReadColumn<int32_t>& read) {
  write_rows(path, format_for(Exported::labels, path), {.rows = rows, .is_column = true}, read);
}

void export_codes(const std::string& path, int64_t rows, int64_t codebooks, int code_bytes,
                  const ReadColumn<int32_t>& read) {
  const auto write_as = [&]<class Code>(Code) {
    write_rows<Code>(path, format_for(Exported::labels, path), {.rows = rows, .dims = codebooks},
                     [&](int64_t first, std::span<Code> out) {
                       std::vector<int32_t> codes(out.size());
                       read(first, codes);
                       std::ranges::copy(codes, out.begin());
                     });
  };
  code_bytes == 1 ? write_as(uint8_t{}) : code_bytes == 2 ? write_as(uint16_t{}) : write_as(int32_t{});
}

void export_rows(const std::string& path, int64_t rows, int64_t dims, const ReadColumn<float>& read) {
  write_rows(path, format_for(Exported::centroids, path), {.rows = rows, .dims = dims}, read);
}

void export_distances(const std::string& path, int64_t rows, const ReadColumn<double>& read) {
  write_rows(path, format_for(Exported::distances, path), {.rows = rows, .is_column = true}, read);
}

void export_nearest(const std::string& path, int64_t rows, int64_t count, const ReadColumn<int32_t>& read) {
  write_rows(path, format_for(Exported::labels, path), {.rows = rows, .dims = count}, read);
}

void export_nearest_distances(const std::string& path, int64_t rows, int64_t count, const ReadColumn<double>& read) {
  write_rows(path, format_for(Exported::distances, path), {.rows = rows, .dims = count}, read);
}

}  // namespace flashkmeans::io
