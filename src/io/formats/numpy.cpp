// NumPy's .npy files, and its .npz archives of them.
#include <algorithm>
#include <utility>

#include "io/formats/formats.hpp"
#include "io/formats/npy_header.hpp"
#include "io/formats/unpacked.hpp"
#include "io/formats/zip.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

constexpr size_t kCheckedPieceBytes = size_t{1} << 20;
constexpr int64_t kLargestVerifiedMember = int64_t{1} << 30;
constexpr std::string_view kMemberSuffix = ".npy";

/// NumPy has no bfloat16, so the packages that add it save two opaque bytes.
ArrayInfo summarise(std::string name, const NpyHeader& header, const InputOptions& options) {
  ArrayInfo array{std::move(name), header.shape, header.type, header.fortran_order ? "Fortran order" : "contiguous",
                  header.element.has_value()};
  if (header.type.ends_with("V2)")) {
    array.numeric = options.raw_type == Scalar::bf16;
    array.type = array.numeric ? "bfloat16" : header.type + ", which --dtype bf16 reads as bfloat16";
  }
  return array;
}

/// Sets the type and shape, and refuses an array that does not take exactly `file_bytes` with its header.
Order adopt(MatrixInfo& info, const NpyHeader& header, int64_t file_bytes, const InputOptions& options) {
  const ArrayInfo array = summarise({}, header, options);
  if (!array.numeric) refuse(info.path, "is not a numeric matrix: it holds ", array.type);
  info.element = header.element.value_or(Element{Scalar::bf16});
  set_shape(info, header.shape, options.role);

  const int64_t needed = header.bytes + stored_bytes(info);
  const std::string sizes = concat(shape_text(header.shape), " ", info.element.name(), " takes ", needed,
                                   " bytes with its header, and there are ", file_bytes);
  if (file_bytes < needed) refuse(info.path, "is truncated: ", sizes);
  if (file_bytes > needed) {
    refuse(info.path, "is longer than its header says: ", sizes, ". Arrays saved one after another need a file each");
  }
  if (!header.fortran_order || info.dims == 1) return Order::row_major;
  if (std::count_if(header.shape.begin() + 1, header.shape.end(), [](int64_t size) { return size > 1; }) > 1) {
    refuse(info.path, "has the shape ", shape_text(header.shape), " in Fortran order; reshape it to two dimensions");
  }
  return Order::column_major;
}

Match recognise_npy(const Probe& probe, const InputOptions& /*options*/) {
  if (probe.head.starts_with(kNpyMagic)) return Match::content;
  return probe.name.ends_with(".npy") ? Match::name : Match::none;
}

std::unique_ptr<Matrix> open_npy(const Probe& probe, const InputOptions& options) {
  MatrixInfo info = describe(probe, "npy");
  const NpyHeader header = read_npy_header(*file_stream(probe.file, 0, probe.file->size(), Packing::none), info.path);
  const Order order = adopt(info, header, probe.file->size(), options);
  info.layout = summarise({}, header, options).layout;
  return dense_matrix(std::move(info), probe.file, header.bytes, order);
}

Match recognise_npz(const Probe& probe, const InputOptions& /*options*/) {
  if (first_member_name(probe.head).ends_with(kMemberSuffix)) return Match::content;
  if (probe.name.ends_with(".npz")) return Match::name;
  return probe.head.starts_with(kZipMagic) ? Match::guess : Match::none;
}

std::vector<ZipMember> npy_members(const File& file) {
  std::vector<ZipMember> members = list_zip(file);
  const auto has = [&](std::string_view end) {
    return std::ranges::any_of(members, [&](const ZipMember& member) { return member.name.ends_with(end); });
  };
  if (has("indptr.npy") && has("indices.npy") && has("format.npy")) {
    refuse(file.path(), "holds a SciPy sparse matrix; save its dense form, from toarray()");
  }
  if (!has(kMemberSuffix)) {
    if (has("[Content_Types].xml") || has("content.xml")) refuse(file.path(), "is an office document; save it as CSV");
    if (has("data.pkl")) refuse(file.path(), "is a PyTorch pickle; save the tensor as safetensors or npy");
    refuse(file.path(),
           members.empty() ? "is an empty archive" : "is a zip archive with no npy arrays; unzip it first");
  }
  std::erase_if(members, [](const ZipMember& member) { return !member.name.ends_with(kMemberSuffix); });
  return members;
}

std::vector<ArrayInfo> summarise_members(const FilePtr& file, std::span<const ZipMember> members,
                                         const InputOptions& options) {
  std::vector<ArrayInfo> arrays;
  for (const ZipMember& member : members) {
    const ZipData data = locate(*file, member);
    const auto stream = file_stream(file, data.offset, member.stored_bytes, data.packing);
    arrays.push_back(summarise(member.name.substr(0, member.name.size() - kMemberSuffix.size()),
                               read_npy_header(*stream, file->path()), options));
    if (data.packing == Packing::deflate) arrays.back().layout += ", deflated";
  }
  return arrays;
}

std::vector<ArrayInfo> list_npz(const Probe& probe, const InputOptions& options) {
  return summarise_members(probe.file, npy_members(*probe.file), options);
}

std::unique_ptr<Matrix> open_npz(const Probe& probe, const InputOptions& options) {
  MatrixInfo info = describe(probe, "npz");
  const std::vector<ZipMember> members = npy_members(*probe.file);
  const std::vector<ArrayInfo> arrays = summarise_members(probe.file, members, options);
  const size_t chosen = choose_array(arrays, options, info);
  const ZipMember& member = members[chosen];
  info.layout = arrays[chosen].layout;

  const ZipData data = locate(*probe.file, member);
  const auto stream = checked_stream(file_stream(probe.file, data.offset, member.stored_bytes, data.packing),
                                     member.checksum, info.path);
  const NpyHeader header = read_npy_header(*stream, info.path);
  const Order order = adopt(info, header, member.bytes, options);
  if (data.packing == Packing::deflate) {
    info.files = {probe.file};
    return unpacked_matrix(std::move(info), *stream, order, options);
  }
  if (member.bytes > kLargestVerifiedMember) {
    info.notes.emplace_back("the checksum of an array over 1 GiB is not verified; `unzip -t` does that");
  } else {
    for (std::string piece; stream->fill(piece, kCheckedPieceBytes); piece.clear()) options.check_interrupt();
  }
  return dense_matrix(std::move(info), probe.file, data.offset + header.bytes, order);
}

}  // namespace

Format npy_format() { return {"npy", recognise_npy, open_npy, nullptr}; }
Format npz_format() { return {"npz", recognise_npz, open_npz, list_npz}; }

}  // namespace flashkmeans::io
