// --export-table: the id, cluster and distance of each row, as Parquet or CSV.
#pragma once

#include "io/export/export.hpp"
#include "io/export/parts.hpp"

namespace flashkmeans::io {

/// Throws unless the extension is that of a format that this build can write.
void check_table_format(const std::string& path);

class ClusterTable {
 public:
  /// Refuses ids whose column is named like one of the other two.
  explicit ClusterTable(const Input& input);

  /// The readers take the rows' numbers among all parts.
  void write(const ExportPart& part, const ReadColumn<int32_t>& clusters, const ReadColumn<double>& distances);
  /// The ids that got an apostrophe so far, lest a spreadsheet run them.
  [[nodiscard]] int64_t guarded_ids() const { return guarded_ids_; }

 private:
  const Input& input_;
  int64_t guarded_ids_ = 0;
};

}  // namespace flashkmeans::io
