#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/result/record.hpp"

namespace flashkmeans::io {

/// A result file. Only the counts and the record are held in memory.
class ResultReader {
 public:
  /// Refuses what is no result, is damaged or has a newer format version.
  explicit ResultReader(const std::string& path);
  ResultReader(const ResultReader&) = delete;
  ResultReader& operator=(const ResultReader&) = delete;
  ~ResultReader();

  [[nodiscard]] const RunRecord& record() const { return record_; }
  [[nodiscard]] bool has_labels() const { return !record_.settings.no_labels; }
  /// Empty without labels.
  [[nodiscard]] const std::vector<int64_t>& counts() const { return counts_; }
  [[nodiscard]] bool has_distances() const;
  /// Empty without a size limit.
  [[nodiscard]] std::vector<double> prices() const;

  void read_centroids(int64_t first, std::span<double> out) const;
  void read_labels(int64_t first, std::span<int32_t> out) const;
  void read_distances(int64_t first, std::span<double> out) const;
  /// `record().nearest` values for each row.
  void read_nearest(int64_t first, std::span<int32_t> out) const;
  void read_nearest_distances(int64_t first, std::span<double> out) const;

  /// The stored one, or else one made from the distances. Without those too it is empty.
  [[nodiscard]] Profile profile() const;

  struct Preview {
    std::vector<double> rows;
    std::vector<int32_t> labels;
    std::vector<int64_t> row_numbers;
  };
  /// The sample of rows. It may be empty.
  [[nodiscard]] Preview preview() const;

 private:
  std::unique_ptr<ArchiveReader> archive_;
  RunRecord record_;
  std::vector<int64_t> counts_;
};

}  // namespace flashkmeans::io
