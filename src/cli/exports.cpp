#include "cli/exports.hpp"

#include "cli/values.hpp"
#include "io/export/cluster_table.hpp"
#include "io/result/result_reader.hpp"

namespace flashkmeans::cli {
namespace {

template <class T>
io::ReadColumn<T> from_row(int64_t offset, const io::ReadColumn<T>& read) {
  return [offset, &read](int64_t first, std::span<T> out) { read(offset + first, out); };
}

}  // namespace

std::vector<std::string> write_exports(const std::string& result_path, const Exports& exports, const io::Input* rows,
                                       const Console& console) {
  if (exports.paths().empty()) return {};
  const io::ResultReader result(result_path);
  const io::RunRecord& record = result.record();
  if (exports.need_distances() && !result.has_distances()) {
    io::refuse(result_path, "it holds no distances; `flashkmeans assign` with --distances computes them");
  }
  if (exports.need_nearest() && record.nearest == 0) {
    io::refuse(result_path, "it holds no nearest centroids; `flashkmeans assign` with --nearest N lists them");
  }
  std::vector<std::string> written;
  if (!exports.centroids.empty()) {
    std::vector<double> centroids(record.settings.clusters * record.dims);
    result.read_centroids(0, centroids);
    io::export_centroids(exports.centroids, centroids, record.dims);
    written.push_back(exports.centroids);
  }

  const auto for_each_part = [&](const std::string& pattern, const auto& write) {
    if (pattern.empty()) return;
    const std::vector<io::ExportPart> parts = io::export_parts(pattern, record.shards, record.rows);
    std::ranges::for_each(parts, write);
    written.push_back(parts.size() == 1 ? parts[0].path
                                        : concat(pattern, " (", count_text(std::ssize(parts), "file"), ")"));
  };
  const io::ReadColumn<int32_t> labels = std::bind_front(&io::ResultReader::read_labels, &result);
  const io::ReadColumn<double> distances = std::bind_front(&io::ResultReader::read_distances, &result);
  for_each_part(exports.labels, [&](const io::ExportPart& part) {
    io::export_labels(part.path, part.rows, from_row(part.first_row, labels));
  });
  for_each_part(exports.distances, [&](const io::ExportPart& part) {
    io::export_distances(part.path, part.rows, from_row(part.first_row, distances));
  });
  const io::NearestColumns nearest = {record.nearest, std::bind_front(&io::ResultReader::read_nearest, &result),
                                      std::bind_front(&io::ResultReader::read_nearest_distances, &result)};
  for_each_part(exports.nearest, [&](const io::ExportPart& part) {
    io::export_nearest(part.path, part.rows, nearest.count, from_row(part.first_row, nearest.centroids));
  });
  for_each_part(exports.nearest_distances, [&](const io::ExportPart& part) {
    io::export_nearest_distances(part.path, part.rows, nearest.count, from_row(part.first_row, nearest.distances));
  });
  int64_t guarded = 0;
  for_each_part(exports.table, [&](const io::ExportPart& part) {
    guarded += io::export_table(part, *rows, labels, distances, nearest);
  });
  if (guarded > 0) {
    console.note(concat(exports.table, ": put an apostrophe before ", count_text(guarded, "id"),
                        " that a spreadsheet would run as a formula; a .parquet table keeps ids as they are"));
  }
  return written;
}

}  // namespace flashkmeans::cli
