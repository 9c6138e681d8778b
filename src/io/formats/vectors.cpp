// The formats of nearest-neighbour benchmarks, which have no signature, and dumps with no header at all.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "io/formats/formats.hpp"
#include "io/scratch.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

constexpr std::string_view kDumpHint = ". If it is a headerless dump, give --dtype and --dims";

struct Extension {
  std::string_view name;
  Scalar scalar;
};

constexpr std::array<Extension, 3> kVecs = {{{"fvecs", Scalar::f32}, {"bvecs", Scalar::u8}, {"ivecs", Scalar::i32}}};
constexpr std::array<Extension, 5> kBins = {{{"fbin", Scalar::f32},
                                             {"u8bin", Scalar::u8},
                                             {"i8bin", Scalar::i8},
                                             {"f16bin", Scalar::f16},
                                             {"ibin", Scalar::i32}}};

std::optional<Extension> extension_of(const Probe& probe, std::span<const Extension> known) {
  // big-ann-benchmarks names the first rows of a set "base.u8bin.crop_nb_1000000".
  const std::string_view name = std::string_view(probe.name).substr(0, probe.name.rfind(".crop_nb_"));
  for (const Extension& extension : known) {
    if (name.ends_with(concat(".", extension.name))) return extension;
  }
  return std::nullopt;
}

// .fvecs and its kin: each row is its length as an int32, then its values.

constexpr int64_t kPrefixBytes = sizeof(int32_t);

class VecsMatrix final : public Matrix {
 public:
  VecsMatrix(MatrixInfo description, FilePtr file)
      : Matrix(std::move(description)),
        file_(std::move(file)),
        row_bytes_(info.dims * info.element.size()),
        piece_rows_(std::max<int64_t>(1, kPieceBytes / (kPrefixBytes + row_bytes_))) {
    info.files = {file_};
    info.overhead_bytes = piece_rows_ * (kPrefixBytes + row_bytes_);
  }

  void read(int64_t first, int64_t count, void* out) const override {
    const int64_t stride = kPrefixBytes + row_bytes_;
    const auto buffer = buffers_->borrow();
    std::byte* piece = buffer->reserve(info.overhead_bytes);
    auto* next = static_cast<std::byte*>(out);
    const File::Reader reader(*file_);
    for (int64_t row = first; row < first + count; row += piece_rows_) {
      const int64_t rows = std::min(piece_rows_, first + count - row);
      reader.read(row * stride, rows * stride, piece);
      for (int64_t i = 0; i < rows; ++i, next += row_bytes_) {
        int32_t length = 0;
        std::memcpy(&length, piece + i * stride, sizeof length);
        if (length != info.dims) refuse_length(row + i, length);
        std::memcpy(next, piece + i * stride + kPrefixBytes, static_cast<size_t>(row_bytes_));
      }
    }
    reader.finish();
  }

 private:
  static constexpr int64_t kPieceBytes = int64_t{256} << 10;  // The second copy then comes from the core's own cache.

  [[noreturn]] void refuse_length(int64_t row, int32_t length) const {
    file_->verify_unchanged();
    refuse(info.path, "row ", row, " gives its length as ", length, ", but row 0 has ", info.dims,
           " dimensions: the file is damaged, joins sets of different widths, or has the wrong extension");
  }

  FilePtr file_;
  int64_t row_bytes_;
  int64_t piece_rows_;
  std::shared_ptr<Pool<Buffer>> buffers_ = Pool<Buffer>::shared();
};

/// The bytes of a row with its length, or 0 if the first length is impossible.
int64_t vecs_stride(const Probe& probe, Scalar scalar) {
  const auto dims = integer_at<int32_t>(probe.head, 0);
  return dims >= 1 && dims <= kMaxDims ? kPrefixBytes + int64_t{dims} * Element{scalar}.size() : 0;
}

Match recognise_vecs(const Probe& probe, const InputOptions& /*options*/) {
  const auto extension = extension_of(probe, kVecs);
  if (!extension) return Match::none;
  const int64_t stride = vecs_stride(probe, extension->scalar);
  if (stride == 0 || probe.file->size() % stride != 0) return Match::name;
  const std::string last = probe.file->read_some(probe.file->size() - stride, kPrefixBytes);
  return probe.head.starts_with(last) ? Match::content : Match::name;
}

std::unique_ptr<Matrix> open_vecs(const Probe& probe, const InputOptions& options) {
  const Extension extension = extension_of(probe, kVecs).value_or(kVecs[0]);
  MatrixInfo info = describe(probe, extension.name);
  info.element = {extension.scalar};
  info.layout = "rows that start with their length";
  probe.file->require(0, kPrefixBytes);
  const int64_t dims = integer_at<int32_t>(probe.head, 0);
  const int64_t stride = vecs_stride(probe, extension.scalar);
  if (stride == 0) {
    refuse(info.path, "its first row claims ", dims, " dimensions, and 1 to ", kMaxDims, " are possible", kDumpHint);
  }
  const int64_t rows = probe.file->size() / stride;
  if (probe.file->size() % stride != 0) {
    refuse(info.path, "is truncated, or its rows differ in length: ", probe.file->size() % stride,
           " bytes are left after ", rows, " rows of ", dims, " ", info.element.name(), " values");
  }
  set_shape(info, std::array{rows, dims}, options.role);
  if (rows == 1) return dense_matrix(std::move(info), probe.file, kPrefixBytes);  // It may be a row of weights.
  return std::make_unique<VecsMatrix>(std::move(info), probe.file);
}

// .fbin and its kin: the rows and the dimensions as uint32, then all values.

struct BinHeader {
  static constexpr int64_t kBytes = 2 * sizeof(uint32_t);

  explicit BinHeader(const Probe& probe)
      : rows(integer_at<uint32_t>(probe.head, 0)),
        dims(integer_at<uint32_t>(probe.head, 4)),
        value_bytes(probe.file->size() - kBytes) {}

  /// The size of an element for which the header and the file agree, or 0.
  [[nodiscard]] int64_t element_size() const {
    if (rows == 0 || dims == 0 || dims > kMaxDims || value_bytes % (rows * dims) != 0) return 0;
    const int64_t size = value_bytes / (rows * dims);
    return size == 1 || size == 2 || size == 4 || size == 8 ? size : 0;
  }
  [[nodiscard]] bool suits(Scalar scalar) const { return element_size() == Element{scalar}.size(); }

  int64_t rows;
  int64_t dims;
  int64_t value_bytes;
};

Match recognise_bin(const Probe& probe, const InputOptions& /*options*/) {
  const bool typed = extension_of(probe, kBins).has_value();
  if (BinHeader(probe).element_size() == 0) return typed ? Match::name : Match::none;
  return typed ? Match::content : probe.name.ends_with(".bin") ? Match::name : Match::guess;
}

/// Integers, read as float32, are subnormal or NaN.
bool starts_with_floats(const Probe& probe) {
  bool any_normal = false;
  for (size_t at = BinHeader::kBytes; at < probe.head.size(); at += sizeof(float)) {
    const int kind = std::fpclassify(std::bit_cast<float>(integer_at<uint32_t>(probe.head, at)));
    if (kind != FP_NORMAL && kind != FP_ZERO) return false;
    any_normal = any_normal || kind == FP_NORMAL;
  }
  return any_normal;
}

Scalar bin_type(const Probe& probe, const InputOptions& options, MatrixInfo& info) {
  const BinHeader header(probe);
  if (options.raw_type && header.suits(*options.raw_type)) return *options.raw_type;
  if (const auto extension = extension_of(probe, kBins)) return extension->scalar;
  if (options.raw_type) return *options.raw_type;
  if (!header.suits(Scalar::f32) || !starts_with_floats(probe)) {
    refuse(info.path, "holds ", header.rows, " x ", header.dims, " values of ", header.element_size(),
           " bytes, but its extension does not name their type; give --dtype");
  }
  info.notes.emplace_back("its extension names no type, so its four-byte values are read as float32 (see --dtype)");
  return Scalar::f32;
}

std::unique_ptr<Matrix> open_bin(const Probe& probe, const InputOptions& options) {
  const auto extension = extension_of(probe, kBins);
  MatrixInfo info = describe(probe, extension ? extension->name : "bin");
  probe.file->require(0, BinHeader::kBytes);
  const BinHeader header(probe);
  if (header.dims > kMaxDims) {
    refuse(info.path, "its header claims ", header.dims, " dimensions, and 1 to ", kMaxDims, " are possible",
           kDumpHint);
  }
  info.element = {bin_type(probe, options, info)};
  info.layout = "contiguous";
  set_shape(info, std::array{header.rows, header.dims}, options.role);
  if (header.value_bytes != stored_bytes(info)) {
    const char* fault = header.value_bytes < stored_bytes(info) ? "is truncated" : "is longer than its header says";
    const std::string hint =
        header.element_size() == 0 ? "" : concat(". That suits ", header.element_size(), "-byte values; see --dtype");
    refuse(info.path, fault, ": ", header.rows, " x ", header.dims, " ", info.element.name(), " takes ",
           stored_bytes(info), " bytes, and there are ", header.value_bytes, hint);
  }
  return dense_matrix(std::move(info), probe.file, BinHeader::kBytes);
}

// Headerless dumps.

Match recognise_raw(const Probe& probe, const InputOptions& options) {
  if (options.raw_dims == 0) return Match::none;
  const Match text = text_format().recognise(probe, options);
  return text == Match::name || (text == Match::guess && !options.raw_type) ? Match::none : Match::requested;
}

std::unique_ptr<Matrix> open_raw(const Probe& probe, const InputOptions& options) {
  MatrixInfo info = describe(probe, "raw");
  if (!options.raw_type || options.raw_dims < 1 || options.raw_dims > kMaxDims) {
    throw Error(ErrorCode::invalid_argument,
                concat(info.path, ": a headerless dump needs --dtype, and --dims from 1 to ", kMaxDims));
  }
  info.element = {*options.raw_type};
  info.layout = "contiguous";
  const int64_t row_bytes = options.raw_dims * info.element.size();
  const int64_t rows = probe.file->size() / row_bytes;
  if (probe.file->size() % row_bytes != 0) {
    refuse(info.path, "is truncated, or --dtype or --dims is wrong: ", probe.file->size() % row_bytes,
           " bytes are left after ", rows, " rows of ", options.raw_dims, " ", info.element.name(), " values");
  }
  set_shape(info, std::array{rows, options.raw_dims}, options.role);
  return dense_matrix(std::move(info), probe.file, 0);
}

}  // namespace

Format vecs_format() { return {"vecs", recognise_vecs, open_vecs, nullptr, true}; }
Format bin_format() { return {"bin", recognise_bin, open_bin, nullptr}; }
Format raw_format() { return {"raw", recognise_raw, open_raw, nullptr, true}; }

}  // namespace flashkmeans::io
