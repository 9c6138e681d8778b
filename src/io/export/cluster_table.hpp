// --export-table: the id, cluster and distance of each row, and any nearest centroids, as Parquet or CSV.
#pragma once

#include "io/export/export.hpp"
#include "io/export/parts.hpp"

namespace flashkmeans::io {

/// Throws unless the extension is that of a format that this build can write.
void check_table_format(const std::string& path);
/// Refuses ids whose column is named like another, in a table that lists `nearest` centroids for each row.
void check_table_ids(const Input& input, int64_t nearest);

struct NearestColumns {
  int64_t count = 0;  ///< Values in a row. 0: the table has no such columns.
  ReadColumn<int32_t> centroids;
  ReadColumn<double> distances;
};

/// The readers number the rows of all parts together. Returns how many ids got an apostrophe, lest a spreadsheet run
/// them.
int64_t export_table(const ExportPart& part, const Input& input, const ReadColumn<int32_t>& clusters,
                     const ReadColumn<double>& distances, const NearestColumns& nearest);

}  // namespace flashkmeans::io
