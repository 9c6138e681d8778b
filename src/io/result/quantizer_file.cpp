#include "io/result/quantizer_file.hpp"

#include <algorithm>

#include "io/result/archive.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

template <class T>
void write_all(const WritableFile& file, int64_t offset, std::span<const T> values) {
  if (!values.empty()) file.write(offset, values.data(), static_cast<int64_t>(values.size_bytes()));
}

QuantizerShape stored_shape(const ArchiveReader& archive) {
  std::string kind;
  archive.get("kind", kind);
  if (kind != "product" && kind != "residual")
    refuse(archive.path(), "the quantizer is of the unknown kind '", kind, "'");
  const Shape stored = archive.shape("codebooks", 3);
  if (std::ranges::min(stored) == 0) refuse(archive.path(), "the quantizer is damaged: its codebooks are empty");
  return {.kind = kind == "product" ? QuantizerKind::product : QuantizerKind::residual,
          .dims = stored[2] * (kind == "product" ? stored[0] : 1),
          .codebooks = stored[0],
          .clusters = stored[1]};
}

}  // namespace

bool QuantizerDesign::sizes_differ() const { return std::ranges::count(sizes, shape.clusters) < std::ssize(sizes); }

Quantizer QuantizerDesign::make(const Resources& resources) const {
  Quantizer quantizer(shape, resources);
  quantizer.set_sizes(sizes);
  quantizer.set_beam(beam);
  quantizer.set_balance(balance);
  return quantizer;
}

QuantizerWriter::QuantizerWriter(const StagedFile& file, const QuantizerRecord& planned,
                                 std::vector<std::string> columns, std::span<const double> coarse_centroids)
    : file_(file), columns_(std::move(columns)) {
  const QuantizerDesign& design = planned.design;
  const QuantizerShape& shape = design.shape;
  int64_t sizes = 0;
  int64_t coarse = 0;
  std::vector<RawArray> arrays = {
      {"codebooks", Scalar::f64, {shape.codebooks, shape.clusters, shape.codebook_dims()}, &codebooks_},
      {"sizes", Scalar::i64, {shape.codebooks}, &sizes},
      {"counts", Scalar::i64, {shape.codebooks, shape.clusters}, &counts_},
      {"codes", shape.code_bytes() == 1 ? Scalar::u8 : Scalar::u16, {planned.rows, shape.codebooks}, &layout_.codes}};
  if (design.rotated) arrays.push_back({"rotation", Scalar::f64, {shape.dims, shape.dims}, &rotation_});
  if (design.coarse_clusters > 0) {
    arrays.push_back({"labels", Scalar::i32, {planned.rows}, &layout_.labels});
    arrays.push_back({"coarse_centroids", Scalar::f64, {design.coarse_clusters, shape.dims}, &coarse});
  }
  const bool is_plain = design.beam == 1 && !design.rotated && design.coarse_clusters == 0 && !design.sizes_differ() &&
                        design.balance.ratio == 0;
  lay_out_archive(file, FileKind::quantizer, arrays, stored_bytes(columns_),
                  is_plain ? kFormatVersion : kQuantizerFormatVersion);
  write_all<int64_t>(file, sizes, design.sizes);
  write_all(file, coarse, coarse_centroids);
  file.flush();  // These pages may border on another machine's.
}

void QuantizerWriter::finish(const Quantizer& quantizer, const QuantizerRecord& record) const {
  write_all(file_, codebooks_, quantizer.centroids());
  write_all(file_, rotation_, quantizer.rotation());
  write_all<int64_t>(file_, counts_, record.stats->counts);
  ArchiveWriter archive(file_);
  archive.set("kind", std::string(record.design.shape.kind == QuantizerKind::product ? "product" : "residual"));
  archive.set("beam", record.design.beam);
  archive.set("balance", quantizer.balance().ratio);
  archive.set("balanced_rows", quantizer.balance().rows);
  archive.set("error", record.stats->error);
  archive.set("command_line", record.command_line);
  if (!columns_.empty()) archive.add("columns", columns_);
  archive.close();
}

CodeWriter::CodeWriter(const std::string& path, const CodeLayout& layout, const QuantizerDesign& design)
    : file_(StagedFile::temporary_path_for(path), path), layout_(layout), row_bytes_(design.code_row_bytes()) {}

void CodeWriter::write(int64_t first, std::span<const std::byte> codes, std::span<const int32_t> labels) {
  pages_.write(layout_.codes + first * row_bytes_, codes.data(), std::ssize(codes));
  pages_.write(layout_.labels + first * int64_t{sizeof(int32_t)}, labels.data(),
               static_cast<int64_t>(labels.size_bytes()));
  constexpr int64_t kFlushedBytes = 8 << 20;
  if (first * row_bytes_ % kFlushedBytes + std::ssize(codes) >= kFlushedBytes) file_.start_flush();
}

std::string CodeWriter::finish_pages() {
  file_.flush();
  return pages_.leftovers();
}

QuantizerReader::QuantizerReader(const std::string& path)
    : archive_(std::make_shared<ArchiveReader>(path, FileKind::quantizer)) {
  const ArchiveReader& archive = *archive_;
  QuantizerDesign& design = record_.design;
  const QuantizerShape& shape = design.shape = stored_shape(archive);
  const auto require_shape = [&](const char* name, const Shape& wanted) {
    if (archive.has(name) && archive.shape(name, static_cast<int>(wanted.size())) != wanted)
      refuse(path, "the quantizer is damaged: its codebooks and ", name, " do not fit together");
  };
  // The codes are large, and may have been deleted.
  record_.rows = archive.has("codes") ? archive.shape("codes", 2)[0] : 0;
  design.rotated = archive.has("rotation");
  design.coarse_clusters = archive.has("coarse_centroids") ? archive.shape("coarse_centroids", 2)[0] : 0;
  require_shape("codes", {record_.rows, shape.codebooks});
  require_shape("sizes", {shape.codebooks});
  require_shape("counts", {shape.codebooks, shape.clusters});
  require_shape("rotation", {shape.dims, shape.dims});
  require_shape("coarse_centroids", {design.coarse_clusters, shape.dims});
  design.sizes = archive.all<int64_t>("sizes");
  design.sizes.resize(shape.codebooks, shape.clusters);
  archive.get("beam", design.beam);
  archive.get("balance", design.balance.ratio);
  archive.get("balanced_rows", design.balance.rows);
  archive.get("command_line", record_.command_line);
  if (archive.has("counts")) {
    record_.stats = {0, archive.all<int64_t>("counts", 2)};
    archive.get("error", record_.stats->error);
  }
  try {
    std::ignore = design.make({});
  } catch (const Error& error) {
    refuse(path, "the quantizer is damaged: ", error.what());
  }
}

const std::string& QuantizerReader::path() const { return archive_->path(); }

std::vector<double> QuantizerReader::centroids() const { return archive_->all<double>("codebooks", 3); }
std::vector<double> QuantizerReader::rotation() const { return archive_->all<double>("rotation", 2); }
std::vector<double> QuantizerReader::coarse_centroids() const { return archive_->all<double>("coarse_centroids", 2); }

void QuantizerReader::restore(Quantizer& quantizer) const {
  const std::vector<double> codebooks = centroids();
  const std::vector<double> turn = rotation();
  try {
    quantizer.set_centroids(codebooks);
    quantizer.set_rotation(turn);
  } catch (const Error& error) {
    refuse(path(), "the quantizer is damaged: ", error.what());
  }
}

void QuantizerReader::read_codes(int64_t first, std::span<int32_t> out) const { archive_->read("codes", first, out); }
void QuantizerReader::read_labels(int64_t first, std::span<int32_t> out) const { archive_->read("labels", first, out); }

}  // namespace flashkmeans::io
