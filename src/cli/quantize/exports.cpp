#include "cli/quantize/exports.hpp"

#include "cli/values.hpp"
#include "io/export/export.hpp"
#include "io/export/parts.hpp"

namespace flashkmeans::cli {
namespace {

/// Reads rows as their stored codes decode.
class DecodedRows {
 public:
  DecodedRows(const io::QuantizerReader& file, int64_t levels)
      : file_(file), design_(file.record().design), levels_(levels > 0 ? levels : design_.shape.codebooks) {
    file.restore(quantizer_);
    quantizer_.set_coarse_centroids(file.coarse_centroids());
  }

  void read(int64_t first, std::span<float> out) {
    const int64_t rows = std::ssize(out) / design_.shape.dims;
    std::vector<int32_t> stored(rows * design_.shape.codebooks);
    std::vector<int32_t> labels(design_.coarse_clusters > 0 ? rows : 0);
    file_.read_codes(first, stored);
    if (!labels.empty()) file_.read_labels(first, labels);
    const auto decode_as = [&]<class Code>(Code) {
      std::vector<Code> codes(rows * levels_);
      for (int64_t i = 0; i < rows * levels_; ++i)
        codes[i] = stored[i / levels_ * design_.shape.codebooks + i % levels_];
      quantizer_.decode_from({codes.data(), labels.empty() ? nullptr : labels.data(), rows, levels_}, DType::f32,
                             out.data());
    };
    design_.shape.code_bytes() == 1 ? decode_as(uint8_t{}) : decode_as(uint16_t{});
  }

 private:
  const io::QuantizerReader& file_;
  const io::QuantizerDesign& design_;
  int64_t levels_;
  Quantizer quantizer_ = design_.make({.device = "cpu"});
};

}  // namespace

void check_quantizer_exports(const Exports& exports, const io::QuantizerDesign& design, const std::string& name) {
  if (!exports.distances.empty()) io::refuse(name, "a quantizer holds no distances");
  if (exports.need_nearest()) io::refuse(name, "a quantizer holds no nearest centroids");
  if (!exports.rotation.empty() && !design.rotated) io::refuse(name, "there is no rotation without --rotate");
  if (!exports.coarse_labels.empty() && design.coarse_clusters == 0)
    io::refuse(name, "there are no coarse labels without --coarse");
  if (exports.levels == 0) return;
  if (exports.decoded.empty()) misuse("--levels is for --decoded");
  if (design.shape.kind != QuantizerKind::residual) io::refuse(name, "--levels needs a residual quantizer");
  if (exports.levels > design.shape.codebooks)
    io::refuse(name, "it has only ", count_text(design.shape.codebooks, "level"));
}

std::vector<std::string> write_quantizer_exports(const io::QuantizerReader& file, const Exports& exports,
                                                 std::span<const io::Shard> shards) {
  const int64_t rows = file.record().rows;
  const QuantizerShape& shape = file.record().design.shape;
  if (!exports.centroids.empty()) io::export_centroids(exports.centroids, file.centroids(), shape.codebook_dims());
  if (!exports.rotation.empty()) io::export_centroids(exports.rotation, file.rotation(), shape.dims);

  const auto for_each_part = [&](const std::string& pattern, const auto& write) {
    if (!pattern.empty()) std::ranges::for_each(io::export_parts(pattern, shards, rows), write);
  };
  const auto export_codes = [&](const std::string& pattern, int code_bytes) {
    for_each_part(pattern, [&](const io::ExportPart& part) {
      io::export_codes(part.path, part.rows, shape.codebooks, code_bytes,
                       [&](int64_t first, std::span<int32_t> out) { file.read_codes(part.first_row + first, out); });
    });
  };
  export_codes(exports.codes, shape.code_bytes());
  export_codes(exports.labels, sizeof(int32_t));
  for_each_part(exports.coarse_labels, [&](const io::ExportPart& part) {
    io::export_labels(part.path, part.rows,
                      [&](int64_t first, std::span<int32_t> out) { file.read_labels(part.first_row + first, out); });
  });
  if (!exports.decoded.empty()) {
    DecodedRows decoded(file, exports.levels);
    io::export_rows(exports.decoded, rows, shape.dims, std::bind_front(&DecodedRows::read, &decoded));
  }
  return exports.paths();
}

}  // namespace flashkmeans::cli
