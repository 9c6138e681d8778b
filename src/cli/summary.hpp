// What people want to know of a run.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/result/record.hpp"
#include "report/report.hpp"

namespace flashkmeans::cli {

using Facts = std::vector<report::Fact>;

struct ClusterSizes {
  explicit ClusterSizes(std::span<const int64_t> counts);

  bool known = false;  ///< A result without labels has no counts.
  int64_t smallest = 0;
  int64_t largest = 0;
  int64_t empty = 0;
  /// K times the sum of squared shares, as in FAISS: how much longer an IVF search takes than with equal lists.
  double imbalance = 0;
};

/// A heading, and under it the facts in two columns.
std::string facts_text(const std::string& heading, const Facts& facts);
/// "1,000 rows x 128".
std::string shape_text(int64_t rows, int64_t dims);

std::string device_text(const io::RunRecord& record);
std::string time_text(const io::RunRecord& record);
std::string headline(const io::RunRecord& record);
Facts outcome_facts(const io::RunRecord& record, const ClusterSizes& sizes);
/// What went into the run.
Facts setting_facts(const io::RunRecord& record);
Facts plan_facts(const MemoryPlan& plan);

/// Why there are empty clusters, as far as a short look at the rows can tell.
std::string explain_empty_clusters(const RowSource& rows, const io::RunRecord& record, const ClusterSizes& sizes);

}  // namespace flashkmeans::cli
