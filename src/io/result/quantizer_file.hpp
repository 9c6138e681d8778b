// The file of a quantizer's codebooks and codes: see docs/result-file.md.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "flashkmeans/quantizers.hpp"
#include "io/result/staged_file.hpp"

namespace flashkmeans::io {

class QuantizerWriter {
 public:
  /// Claims the disk space for the whole file. `columns` has a name for each dimension, or is empty.
  QuantizerWriter(const StagedFile& file, const QuantizerShape& shape, int64_t rows, std::vector<std::string> columns);

  /// The codes of whole rows, from row `first` on.
  void write_codes(int64_t first, std::span<const std::byte> codes) const;
  /// Completes the file. The caller commits it.
  void finish(std::span<const double> codebooks, const std::string& command_line) const;

 private:
  const StagedFile& file_;
  QuantizerShape shape_;
  std::vector<std::string> columns_;
  int64_t codebooks_ = 0;
  int64_t codes_ = 0;
};

class ArchiveReader;

/// Holds nothing but the shapes in memory.
class QuantizerReader {
 public:
  /// Refuses what is no quantizer, is damaged or has a newer format version.
  explicit QuantizerReader(const std::string& path);

  [[nodiscard]] const std::string& path() const;
  [[nodiscard]] const QuantizerShape& shape() const { return shape_; }
  /// How many it has codes for.
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] std::string command_line() const;
  /// The codebooks, one after the other.
  [[nodiscard]] std::vector<double> centroids() const;
  /// The codes of whole rows, from row `first` on.
  void read_codes(int64_t first, std::span<int32_t> out) const;

 private:
  std::shared_ptr<const ArchiveReader> archive_;
  QuantizerShape shape_;
  int64_t rows_ = 0;
};

}  // namespace flashkmeans::io
