#include "io/result/archive.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

using hdf5::check;
using hdf5::Handle;

constexpr int64_t kPage = 4096;
constexpr int64_t kMetadataBytes = 32 << 10;
constexpr double kBestCompression = 1e5;

std::string format_text(FileKind kind) { return concat("flashkmeans ", name_of(kind)); }

Handle short_float(size_t exponent_bits) {
  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  const size_t mantissa_bits = 15 - exponent_bits;
  H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits);
  H5Tset_size(type, 2);
  H5Tset_ebias(type, (size_t{1} << (exponent_bits - 1)) - 1);
  return type;
}

Handle native_type(Scalar scalar) {
  const auto copy = [](hid_t type) { return Handle(H5Tcopy(type)); };
  switch (scalar) {
    case Scalar::boolean:
    case Scalar::u8: return copy(H5T_NATIVE_UINT8);
    case Scalar::i8: return copy(H5T_NATIVE_INT8);
    case Scalar::u16: return copy(H5T_NATIVE_UINT16);
    case Scalar::i16: return copy(H5T_NATIVE_INT16);
    case Scalar::u32: return copy(H5T_NATIVE_UINT32);
    case Scalar::i32: return copy(H5T_NATIVE_INT32);
    case Scalar::u64: return copy(H5T_NATIVE_UINT64);
    case Scalar::i64: return copy(H5T_NATIVE_INT64);
    case Scalar::f16: return short_float(5);
    case Scalar::bf16: return short_float(8);
    case Scalar::f32: return copy(H5T_NATIVE_FLOAT);
    case Scalar::f64: break;
  }
  return copy(H5T_NATIVE_DOUBLE);
}

Handle text_type() {
  Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, H5T_VARIABLE);
  H5Tset_cset(type, H5T_CSET_UTF8);
  return type;
}

Handle space_of(const Shape& shape) {
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  return Handle(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
}

int64_t product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// `StagedFile` holds the lock, and on NFS HDF5's own would collide with it.
Handle write_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(access, false, true);
  H5Pset_alignment(access, 1 << 20, kPage);
  return access;
}

/// It has its place at once, is not filled, and carries no time, so that equal content gives equal bytes.
Handle create_array(hid_t file, const std::string& name, hid_t type, const Shape& shape, const std::string& failure) {
  const Handle links(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links, 1);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_obj_track_times(creation, false);
  if (H5Tis_variable_str(type) <= 0) {
    H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
  }
  const Handle space = space_of(shape);
  return Handle(
      check(H5Dcreate2(file, name.c_str(), type, space, links, creation, H5P_DEFAULT), failure, ErrorCode::io));
}

void write_array(hid_t file, const std::string& name, hid_t type, const Shape& shape, const void* values,
                 const std::string& failure) {
  Handle array = create_array(file, name, type, shape, failure);
  if (product(shape) > 0) check(H5Dwrite(array, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values), failure, ErrorCode::io);
  check(H5Dclose(array.release()), failure, ErrorCode::io);
}

void write_attribute(hid_t file, const char* name, hid_t type, const void* value, const std::string& failure) {
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(check(H5Acreate2(file, name, type, space, H5P_DEFAULT, H5P_DEFAULT), failure, ErrorCode::io));
  check(H5Awrite(attribute, type, value), failure, ErrorCode::io);
}

void write_text(hid_t file, const char* name, const std::string& text, const std::string& failure) {
  const char* characters = text.c_str();
  write_attribute(file, name, text_type(), static_cast<const void*>(&characters), failure);
}

bool has_link(hid_t file, const std::string& name) { return H5Lexists(file, name.c_str(), H5P_DEFAULT) > 0; }

FileKind checked_kind(hid_t file, const std::string& path) {
  const auto version = hdf5::number_attribute(file, "format_version");
  if (!version) return FileKind::other;
  const auto format = hdf5::text_attribute(file, "format");
  // Other tools may write results with nothing but the documented core.
  FileKind found = !format && has_link(file, "centroids") ? FileKind::result : FileKind::other;
  for (const FileKind kind : {FileKind::result, FileKind::checkpoint, FileKind::quantizer, FileKind::generated}) {
    if (format == format_text(kind)) found = kind;
  }
  const int newest = found == FileKind::quantizer ? kQuantizerFormatVersion : kFormatVersion;
  if (found != FileKind::other && *version > newest) {
    refuse(path, "this ", name_of(found), " has format_version ", *version, ", newer than the version ", newest,
           " that this flashkmeans knows; upgrade flashkmeans");
  }
  if (!format && !(has_link(file, "labels") && has_link(file, "counts"))) return FileKind::other;
  return found;
}

}  // namespace

const char* name_of(FileKind kind) {
  switch (kind) {
    case FileKind::result: return "result";
    case FileKind::checkpoint: return "checkpoint";
    case FileKind::quantizer: return "quantizer";
    case FileKind::generated: return "generated data set";
    case FileKind::other: break;
  }
  return "file";
}

FileKind kind_of(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return FileKind::other;
  const hdf5::Lock lock;
  const Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, hdf5::file_access()));
  return file.valid() ? checked_kind(file, path) : FileKind::other;
}

void lay_out_archive(const StagedFile& file, FileKind kind, std::span<const RawArray> arrays, int64_t more_bytes,
                     int version) {
  int64_t bytes = kMetadataBytes + more_bytes;
  for (const RawArray& array : arrays) bytes += product(array.shape) * Element{array.type}.size() + kPage;
  // HDF5 does not survive a full disk well, so it must never be the one to find out.
  file.require_room(bytes);
  {
    const hdf5::Lock lock;
    const std::string failure = file.name() + ": cannot write";
    const Handle creation(H5Pcreate(H5P_FILE_CREATE));
    H5Pset_obj_track_times(creation, false);
    const Handle access = write_access();
    Handle archive(
        check(H5Fcreate(file.temporary_path().c_str(), H5F_ACC_TRUNC, creation, access), failure, ErrorCode::io));
    write_text(archive, "format", format_text(kind), failure);
    write_attribute(archive, "format_version", H5T_NATIVE_INT, &version, failure);
    for (const RawArray& array : arrays) {
      const Handle created = create_array(archive, array.name, native_type(array.type), array.shape, failure);
      *array.offset = static_cast<int64_t>(H5Dget_offset(created));
    }
    check(H5Fclose(archive.release()), failure, ErrorCode::io);
  }
  file.reserve(bytes);  // `ArchiveWriter::close` cuts off what is left over.
}

int64_t stored_bytes(std::span<const std::string> texts) {
  constexpr int64_t kBytesForAText = 128;
  int64_t bytes = 0;
  for (const std::string& text : texts) bytes += kBytesForAText + 2 * std::ssize(text);
  return bytes;
}

ArchiveWriter::ArchiveWriter(const StagedFile& file) : failure_(file.name() + ": cannot write") {
  const Handle access = write_access();
  file_ = Handle(check(H5Fopen(file.temporary_path().c_str(), H5F_ACC_RDWR, access), failure_, ErrorCode::io));
}

void ArchiveWriter::set(const char* name, const std::string& text) { write_text(file_, name, text, failure_); }

void ArchiveWriter::set_number(const char* name, Scalar type, const void* value) {
  write_attribute(file_, name, native_type(type), value, failure_);
}

void ArchiveWriter::add_numbers(const std::string& name, Scalar type, const void* values, const Shape& shape) {
  write_array(file_, name, native_type(type), shape, values, failure_);
}

void ArchiveWriter::add(const std::string& name, const std::vector<std::string>& texts) {
  std::vector<const char*> pointers(texts.size());
  std::ranges::transform(texts, pointers.begin(), &std::string::c_str);
  write_array(file_, name, text_type(), {std::ssize(texts)}, static_cast<const void*>(pointers.data()), failure_);
}

void ArchiveWriter::close() { check(H5Fclose(file_.release()), failure_, ErrorCode::io); }

ArchiveReader::ArchiveReader(const std::string& path, FileKind kind) : path_(path) {
  const hdf5::Lock lock;
  file_ = hdf5::open_file(path);
  const FileKind found = checked_kind(file_, path);
  if (found == FileKind::other) refuse(path, "it is not a flashkmeans ", name_of(kind));
  if (found != kind) refuse(path, "it is a flashkmeans ", name_of(found), ", and this needs a ", name_of(kind));
}

std::string ArchiveReader::damaged(const std::string& name) const {
  return concat(path_, ": ", name, " is missing or damaged");
}

void ArchiveReader::get(const char* name, std::string& value) const {
  const hdf5::Lock lock;
  value = hdf5::text_attribute(file_, name).value_or(value);
}

void ArchiveReader::get(const char* name, bool& value) const {
  const hdf5::Lock lock;
  if (const auto number = hdf5::number_attribute(file_, name)) value = *number != 0;
}

void ArchiveReader::get_number(const char* name, Scalar type, void* value) const {
  const hdf5::Lock lock;
  if (H5Aexists(file_, name) <= 0) return;
  const Handle attribute(check(H5Aopen(file_, name, H5P_DEFAULT), damaged(name)));
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))) != 1) refuse(path_, name, " is not one number");
  const Handle wanted = native_type(type);
  check(H5Aread(attribute, wanted, value), damaged(name));
}

bool ArchiveReader::has(const std::string& name) const {
  const hdf5::Lock lock;
  return has_link(file_, name);
}

Shape ArchiveReader::shape(const std::string& name, int axes) const {
  const hdf5::Lock lock;
  const Handle array(check(H5Dopen2(file_, name.c_str(), H5P_DEFAULT), damaged(name)));
  const Handle space(H5Dget_space(array));
  if (H5Sget_simple_extent_ndims(space) != axes) refuse(path_, name, " does not have ", axes, " axes");
  std::vector<hsize_t> sizes(static_cast<size_t>(axes));
  H5Sget_simple_extent_dims(space, sizes.data(), nullptr);

  hsize_t file_bytes = 0;
  H5Fget_filesize(file_, &file_bytes);
  const bool compressed = H5Pget_nfilters(Handle(H5Dget_create_plist(array))) > 0;
  const auto stored = static_cast<double>(std::min(H5Dget_storage_size(array), file_bytes));
  const auto value_bytes = static_cast<double>(H5Tget_size(Handle(H5Dget_type(array))));
  if (std::accumulate(sizes.begin(), sizes.end(), value_bytes, std::multiplies()) >
      stored * (compressed ? kBestCompression : 1)) {
    refuse(path_, name, " claims more values than the file holds");
  }
  return {sizes.begin(), sizes.end()};
}

int64_t ArchiveReader::value_count(const std::string& name, int axes) const {
  return has(name) ? product(shape(name, axes)) : 0;
}

void ArchiveReader::read_numbers(const std::string& name, Scalar type, int64_t first, int64_t count, void* out) const {
  if (count == 0) return;
  const hdf5::Lock lock;
  const Handle array(check(H5Dopen2(file_, name.c_str(), H5P_DEFAULT), damaged(name)));
  const Handle space(H5Dget_space(array));
  std::vector<hsize_t> start(H5S_MAX_RANK, 0);
  std::vector<hsize_t> sizes(H5S_MAX_RANK, 1);
  H5Sget_simple_extent_dims(space, sizes.data(), nullptr);
  const hsize_t width = std::accumulate(sizes.begin() + 1, sizes.end(), hsize_t{1}, std::multiplies());
  start[0] = static_cast<hsize_t>(first);
  sizes[0] = static_cast<hsize_t>(count) / std::max<hsize_t>(width, 1);
  check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, sizes.data(), nullptr), damaged(name));
  const Handle wanted = native_type(type);
  const Handle memory = space_of({count});
  check(H5Dread(array, wanted, memory, space, H5P_DEFAULT, out), damaged(name));
}

std::vector<std::string> ArchiveReader::texts(const std::string& name) const {
  const hdf5::Lock lock;
  std::vector<char*> pointers(static_cast<size_t>(value_count(name, 1)));
  if (pointers.empty()) return {};
  const Handle array(check(H5Dopen2(file_, name.c_str(), H5P_DEFAULT), damaged(name)));
  const Handle type = text_type();
  check(H5Dread(array, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<void*>(pointers.data())), damaged(name));
  std::vector<std::string> texts;
  texts.reserve(pointers.size());
  for (char* text : pointers) {
    texts.emplace_back(text != nullptr ? text : "");
    H5free_memory(text);
  }
  return texts;
}

}  // namespace flashkmeans::io
