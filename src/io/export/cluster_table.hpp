// --export-table: the id, cluster and distance of each row, as Parquet or CSV.
#pragma once

#include "io/export/export.hpp"
#include "io/export/parts.hpp"

namespace flashkmeans::io {

/// Throws unless the extension is that of a format that this build can write.
void check_table_format(const std::string& path);
/// Refuses ids whose column is named like one of the other two.
void check_table_ids(const Input& input);

/// The readers number the rows of all parts together. Returns how many ids got an apostrophe, lest a spreadsheet run
/// them.
int64_t export_table(const ExportPart& part, const Input& input, const ReadColumn<int32_t>& clusters,
                     const ReadColumn<double>& distances);

}  // namespace flashkmeans::io
