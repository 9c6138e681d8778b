// Writes the result file: see docs/result-file.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "flashkmeans/kmeans.hpp"
#include "io/result/record.hpp"
#include "io/result/row_sample.hpp"
#include "io/result/staged_file.hpp"
#include "io/result/whole_pages.hpp"

namespace flashkmeans::io {

/// Where the arrays that every rank writes to lie in the file. 0 for one that is absent.
struct RowLayout {
  int64_t labels = 0;
  int64_t distances = 0;
  int64_t sample_rows = 0;
  int64_t sample_labels = 0;
  int64_t nearest = 0;
  int64_t nearest_distances = 0;
  int64_t nearest_count = 0;  ///< The width of those two.
};

struct ResultParts {
  bool distances = false;
  bool lists = false;  ///< The rows grouped by cluster.
};

/// One process owns the file. Any number write its rows, each through a `RowWriter`.
class ResultWriter {
 public:
  /// Claims the disk space for the whole result. Of `planned`, only what is known before the run need be set.
  ResultWriter(StagedFile& file, const RunRecord& planned, ResultParts parts, const RowSample& sample);

  [[nodiscard]] const RowLayout& layout() const { return layout_; }
  /// Once all rows are written, adds the centroids, the counts and the lists, which take at most `memory` bytes.
  void write_clusters(const Result& result, int64_t memory);
  /// Empty without a size limit.
  void write_prices(std::span<const double> prices);
  /// Completes the file. The caller commits it.
  void finish(const RunRecord& record);

 private:
  void write_lists(const std::vector<int64_t>& counts, int64_t memory);

  StagedFile& file_;
  int64_t rows_;
  RowLayout layout_;
  int64_t centroids_ = 0;
  int64_t counts_ = 0;
  int64_t prices_ = 0;
  int64_t order_ = 0;
  int64_t offsets_ = 0;
};

class NearestWriter final : public NearestSink {
 public:
  NearestWriter(WholePageWriter& pages, const RowLayout& layout) : pages_(pages), layout_(layout) {}

  void write(int64_t first, std::span<const int32_t> centroids, std::span<const double> distances) override;

 private:
  WholePageWriter& pages_;
  const RowLayout& layout_;
};

class RowWriter final : public RowSink {
 public:
  /// Opens the unfinished result that will be at `path`.
  RowWriter(const std::string& path, const RowLayout& layout, const RowSample& sample);

  [[nodiscard]] bool wants_distances() const override { return layout_.distances != 0; }
  void write(int64_t first, std::span<const int32_t> labels, std::span<const double> distances) override;
  /// It shares this writer's pages, so the two must be called in turn, as the library does.
  [[nodiscard]] NearestSink& nearest() { return nearest_; }
  /// Adds this process's part of the sample, and makes the pages that it filled visible to other machines. Returns the
  /// rest, which the process that owns the file must pass to `complete`.
  [[nodiscard]] std::string finish_pages();
  void complete(std::string_view leftovers) const;
  /// Both, for the process that owns the file.
  void finish() { complete(finish_pages()); }

 private:
  WritableFile file_;
  WholePageWriter pages_{file_};
  RowLayout layout_;
  NearestWriter nearest_{pages_, layout_};
  const RowSample& sample_;
  std::vector<int32_t> sample_labels_;  ///< -1 for other processes' rows.
};

}  // namespace flashkmeans::io
