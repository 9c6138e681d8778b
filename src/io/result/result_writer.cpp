#include "io/result/result_writer.hpp"

#include <algorithm>
#include <numeric>

#include "io/result/archive.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

/// Writes elements [first, first + values.size()) of the array at `offset`.
template <class T>
void put(auto& file, int64_t offset, int64_t first, std::span<const T> values) {
  file.write(offset + first * int64_t{sizeof(T)}, values.data(), static_cast<int64_t>(values.size_bytes()));
}

}  // namespace

ResultWriter::ResultWriter(StagedFile& file, const RunRecord& planned, ResultParts parts, const RowSample& sample)
    : file_(file), rows_(planned.rows) {
  const int64_t clusters = planned.settings.clusters;
  const int64_t sampled = std::ssize(sample.numbers());
  int64_t sample_numbers = 0;
  std::vector<RawArray> arrays = {{"centroids", Scalar::f64, {clusters, planned.dims}, &centroids_}};
  if (!planned.settings.no_labels) {
    arrays.push_back({"counts", Scalar::i64, {clusters}, &counts_});
    arrays.push_back({"labels", Scalar::i32, {rows_}, &layout_.labels});
  }
  if (planned.settings.is_limited()) arrays.push_back({"prices", Scalar::f64, {clusters}, &prices_});
  if (parts.distances) arrays.push_back({"distances", Scalar::f64, {rows_}, &layout_.distances});
  layout_.nearest_count = planned.nearest;
  if (planned.nearest > 0) {
    arrays.push_back({"nearest", Scalar::i32, {rows_, planned.nearest}, &layout_.nearest});
    arrays.push_back({"nearest_distances", Scalar::f64, {rows_, planned.nearest}, &layout_.nearest_distances});
  }
  if (parts.lists) {
    arrays.push_back({"order", Scalar::i64, {rows_ - planned.skipped_rows}, &order_});
    arrays.push_back({"offsets", Scalar::i64, {clusters + 1}, &offsets_});
  }
  if (sampled > 0) {
    arrays.push_back({"preview/rows", Scalar::f64, {sampled, planned.dims}, &layout_.sample_rows});
    arrays.push_back({"preview/labels", Scalar::i32, {sampled}, &layout_.sample_labels});
    arrays.push_back({"preview/row_numbers", Scalar::i64, {sampled}, &sample_numbers});
  }
  lay_out_archive(file, FileKind::result, arrays, record_bytes(planned));
  put(file, sample_numbers, 0, sample.numbers());
}

void ResultWriter::write_clusters(const Result& result, int64_t memory) {
  put(file_, centroids_, 0, std::span(result.centroids));
  if (counts_ != 0) put(file_, counts_, 0, std::span(result.counts));
  if (order_ != 0) write_lists(result.counts, memory);
}

void ResultWriter::write_prices(std::span<const double> prices) {
  if (prices_ != 0) put(file_, prices_, 0, prices);
}

/// A counting sort of one block of labels at a time; each cluster's piece goes to the end of its list so far.
void ResultWriter::write_lists(const std::vector<int64_t>& counts, int64_t memory) {
  const size_t clusters = counts.size();
  std::vector<int64_t> list_ends(clusters + 1, 0);
  std::inclusive_scan(counts.begin(), counts.end(), list_ends.begin() + 1);
  put<int64_t>(file_, offsets_, 0, list_ends);

  // A descriptor opened now sees what other machines wrote.
  const WritableFile written(file_.temporary_path(), file_.name());
  const int64_t block_rows = std::max<int64_t>(memory / int64_t{sizeof(int32_t) + sizeof(int64_t)}, 1);
  std::vector<int32_t> labels;
  std::vector<int64_t> order;
  order.reserve(std::min(block_rows, rows_));
  std::vector<int64_t> piece_ends;
  for (int64_t first = 0; first < rows_; first += block_rows) {
    const int64_t count = std::min(block_rows, rows_ - first);
    labels.resize(count);
    written.read(layout_.labels + first * int64_t{sizeof(int32_t)}, labels.data(), count * int64_t{sizeof(int32_t)});
    piece_ends.assign(clusters, 0);
    for (const int32_t label : labels) {
      if (label == -1) continue;
      if (static_cast<size_t>(label) >= clusters) refuse(file_.temporary_path(), "it was changed during the run");
      ++piece_ends[label];
    }
    order.resize(std::reduce(piece_ends.begin(), piece_ends.end()));
    std::exclusive_scan(piece_ends.begin(), piece_ends.end(), piece_ends.begin(), int64_t{0});
    for (int64_t row = 0; row < count; ++row) {
      if (labels[row] >= 0) order[piece_ends[labels[row]]++] = first + row;
    }

    if (count == rows_) return put<int64_t>(file_, order_, 0, order);
    for (size_t cluster = 0; cluster < clusters; ++cluster) {
      const int64_t begin = cluster == 0 ? 0 : piece_ends[cluster - 1];
      const std::span<const int64_t> piece(order.begin() + begin, order.begin() + piece_ends[cluster]);
      put(file_, order_, list_ends[cluster], piece);
      list_ends[cluster] += std::ssize(piece);
    }
  }
}

void ResultWriter::finish(const RunRecord& record) {
  ArchiveWriter archive(file_);
  write_record(archive, record);
  archive.close();
}

void NearestWriter::write(int64_t first, std::span<const int32_t> centroids, std::span<const double> distances) {
  put(pages_, layout_.nearest, first * layout_.nearest_count, centroids);
  put(pages_, layout_.nearest_distances, first * layout_.nearest_count, distances);
}

RowWriter::RowWriter(const std::string& path, const RowLayout& layout, const RowSample& sample)
    : file_(StagedFile::temporary_path_for(path), path),
      layout_(layout),
      sample_(sample),
      sample_labels_(sample.numbers().size(), -1) {}

void RowWriter::write(int64_t first, std::span<const int32_t> labels, std::span<const double> distances) {
  put(pages_, layout_.labels, first, labels);
  if (wants_distances()) put(pages_, layout_.distances, first, distances);
  file_.start_flush();
  const int64_t end = sample_.index_from(first + std::ssize(labels));
  for (int64_t index = sample_.index_from(first); index < end; ++index) {
    sample_labels_[index] = labels[sample_.numbers()[index] - first];
  }
}

std::string RowWriter::finish_pages() {
  for (int64_t index = 0; index < std::ssize(sample_labels_); ++index) {
    if (sample_labels_[index] < 0) continue;
    put<int32_t>(pages_, layout_.sample_labels, index, {&sample_labels_[index], 1});
    put<double>(pages_, layout_.sample_rows, index * sample_.dims(), sample_.values(index, index + 1));
  }
  file_.flush();
  return pages_.leftovers();
}

void RowWriter::complete(std::string_view leftovers) const { write_leftovers(file_, leftovers); }

}  // namespace flashkmeans::io
