// The file of a quantizer's codebooks and codes: see docs/result-file.md.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "flashkmeans/quantizers.hpp"
#include "io/result/staged_file.hpp"
#include "io/result/whole_pages.hpp"

namespace flashkmeans::io {

/// A quantizer, but for its values.
struct QuantizerDesign {
  QuantizerShape shape;
  std::vector<int64_t> sizes;  ///< Of each codebook.
  int beam = 1;
  bool rotated = false;
  int64_t coarse_clusters = 0;
  CodeBalance balance = {};

  [[nodiscard]] bool sizes_differ() const;
  [[nodiscard]] int64_t code_row_bytes() const { return shape.codebooks * shape.code_bytes(); }
  /// An untrained one, without its coarse centroids.
  [[nodiscard]] Quantizer make(const Resources& resources) const;
};

struct QuantizerRecord {
  QuantizerDesign design;
  int64_t rows = 0;
  std::optional<QuantizerStats> stats;  ///< Files of release 0.1.0 have none.
  std::string command_line;
};

/// Where the arrays that every rank writes to lie in the file.
struct CodeLayout {
  int64_t codes = 0;
  int64_t labels = 0;
};

/// One process owns the file. Any number write its rows, each through a `CodeWriter`.
class QuantizerWriter {
 public:
  /// Claims the disk space for the whole file. `columns` has a name for each dimension, or is empty.
  QuantizerWriter(const StagedFile& file, const QuantizerRecord& planned, std::vector<std::string> columns,
                  std::span<const double> coarse_centroids);

  [[nodiscard]] const CodeLayout& layout() const { return layout_; }
  /// Completes the file. The caller commits it.
  void finish(const Quantizer& quantizer, const QuantizerRecord& record) const;

 private:
  const StagedFile& file_;
  std::vector<std::string> columns_;
  CodeLayout layout_;
  int64_t codebooks_ = 0;
  int64_t counts_ = 0;
  int64_t rotation_ = 0;
};

class CodeWriter {
 public:
  /// Opens the unfinished file that will be at `path`.
  CodeWriter(const std::string& path, const CodeLayout& layout, const QuantizerDesign& design);

  void write(int64_t first, std::span<const std::byte> codes, std::span<const int32_t> labels);
  /// Makes the pages that it filled visible to other machines. Returns the rest, which the process that owns the file
  /// must pass to `complete`.
  [[nodiscard]] std::string finish_pages();
  void complete(std::string_view leftovers) const { write_leftovers(file_, leftovers); }

 private:
  WritableFile file_;
  WholePageWriter pages_{file_};
  CodeLayout layout_;
  int64_t row_bytes_;
};

class ArchiveReader;

/// Holds nothing but the record in memory.
class QuantizerReader {
 public:
  /// Refuses what is no quantizer, is damaged or has a newer format version.
  explicit QuantizerReader(const std::string& path);

  [[nodiscard]] const std::string& path() const;
  [[nodiscard]] const QuantizerRecord& record() const { return record_; }
  /// The codebooks, one after the other.
  [[nodiscard]] std::vector<double> centroids() const;
  [[nodiscard]] std::vector<double> rotation() const;
  [[nodiscard]] std::vector<double> coarse_centroids() const;
  /// Gives a quantizer of the same design its codebooks and its rotation.
  void restore(Quantizer& quantizer) const;
  /// Whole rows, from row `first` on.
  void read_codes(int64_t first, std::span<int32_t> out) const;
  void read_labels(int64_t first, std::span<int32_t> out) const;

 private:
  std::shared_ptr<const ArchiveReader> archive_;
  QuantizerRecord record_;
};

}  // namespace flashkmeans::io
