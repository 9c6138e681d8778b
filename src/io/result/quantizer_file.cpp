#include "io/result/quantizer_file.hpp"

#include <algorithm>
#include <array>

#include "io/result/archive.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {

QuantizerWriter::QuantizerWriter(const StagedFile& file, const QuantizerShape& shape, int64_t rows,
                                 std::vector<std::string> columns)
    : file_(file), shape_(shape), columns_(std::move(columns)) {
  const std::array<RawArray, 2> arrays = {
      {{"codebooks", Scalar::f64, {shape.codebooks, shape.clusters, shape.codebook_dims()}, &codebooks_},
       {"codes", shape.code_bytes() == 1 ? Scalar::u8 : Scalar::u16, {rows, shape.codebooks}, &codes_}}};
  lay_out_archive(file, FileKind::quantizer, arrays, stored_bytes(columns_));
}

void QuantizerWriter::write_codes(int64_t first, std::span<const std::byte> codes) const {
  file_.write(codes_ + first * shape_.codebooks * shape_.code_bytes(), codes.data(), std::ssize(codes));
  file_.start_flush();
}

void QuantizerWriter::finish(std::span<const double> codebooks, const std::string& command_line) const {
  file_.write(codebooks_, codebooks.data(), static_cast<int64_t>(codebooks.size_bytes()));
  ArchiveWriter archive(file_);
  archive.set("kind", std::string(shape_.kind == QuantizerKind::product ? "product" : "residual"));
  archive.set("command_line", command_line);
  if (!columns_.empty()) archive.add("columns", columns_);
  archive.close();
}

QuantizerReader::QuantizerReader(const std::string& path)
    : archive_(std::make_shared<ArchiveReader>(path, FileKind::quantizer)) {
  std::string kind;
  archive_->get("kind", kind);
  if (kind != "product" && kind != "residual") refuse(path, "the quantizer is of the unknown kind '", kind, "'");
  const Shape stored = archive_->shape("codebooks", 3);
  shape_ = {.kind = kind == "product" ? QuantizerKind::product : QuantizerKind::residual,
            .dims = stored[2] * (kind == "product" ? stored[0] : 1),
            .codebooks = stored[0],
            .clusters = stored[1]};
  // The codes are large, and may have been deleted.
  const Shape codes = archive_->has("codes") ? archive_->shape("codes", 2) : Shape{0, stored[0]};
  if (std::ranges::min(stored) == 0 || codes[1] != stored[0]) {
    refuse(path, "the quantizer is damaged: its codebooks and codes do not fit together");
  }
  rows_ = codes[0];
}

const std::string& QuantizerReader::path() const { return archive_->path(); }

std::string QuantizerReader::command_line() const {
  std::string text;
  archive_->get("command_line", text);
  return text;
}

std::vector<double> QuantizerReader::centroids() const { return archive_->all<double>("codebooks", 3); }

void QuantizerReader::read_codes(int64_t first, std::span<int32_t> out) const { archive_->read("codes", first, out); }

}  // namespace flashkmeans::io
