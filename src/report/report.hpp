// One self-contained HTML page about a result. Its size and cost do not grow with the rows.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "flashkmeans/kmeans.hpp"
#include "io/result/profile.hpp"

namespace flashkmeans::report {

/// A line of the page's table of settings, such as {"Input", "sift.h5"}. Any bytes: they are shown as text.
struct Fact {
  std::string name;
  std::string value;
};

struct Run {
  std::string title;  ///< Usually the name of the result file.
  std::vector<Fact> facts;
  int64_t rows = 0;          ///< In all clusters together.
  int64_t trained_rows = 0;  ///< If fewer than `rows`, the history is of a sample. 0: all.
  int64_t dims = 0;
  int64_t clusters = 0;
  double epochs = 0;  ///< Of mini-batch training, whose running loss starts the history.
  Metric metric = Metric::l2;
  Summary summary;                       ///< No iterations and no history after `assign`.
  std::span<const int64_t> counts;       ///< One for each cluster, or none if the rows were not labelled.
  std::span<const std::string> columns;  ///< A name for each dimension, or none.
  io::Profile profile;                   ///< If it is empty, the sample stands in for all rows.

  /// Writes centroids [first, first + out.size() / dims).
  std::function<void(int64_t first, std::span<double> out)> read_centroids;

  /// Some rows, one after the other, and the label and number of each. There may be none.
  std::span<const double> sample;
  std::span<const int32_t> sample_labels;
  std::span<const int64_t> sample_row_numbers;
};

[[nodiscard]] std::string render(const Run& run);

/// Writes the page under a temporary name and renames it.
void write(const std::string& path, const Run& run);

}  // namespace flashkmeans::report
