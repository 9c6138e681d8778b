// What a result says about its clusters beyond their centroids and sizes. Distances are squared and unweighted.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace flashkmeans::io {

class Input;

struct ListedCluster {
  int64_t cluster = 0;
  std::string reason;  ///< Such as "largest". Empty if all clusters are listed.
};

/// One of the rows that lie nearest to, or farthest from, the centroid of a listed cluster.
struct ExampleRow {
  int64_t cluster = 0;
  int64_t row = 0;
  double distance = 0;  ///< Cut to about four digits.
  std::string id;       ///< Empty where the input has none.
};

struct DistanceBin {
  double low = 0;
  double high = 0;
  int64_t rows = 0;
};

struct Profile {
  std::vector<double>
      mean_distances;  ///< One for each cluster, and NaN for one without rows. Empty if there is no profile.
  std::vector<ListedCluster> listed;
  std::vector<ExampleRow> typical;     ///< For each cluster, the nearest first.
  std::vector<ExampleRow> outlying;    ///< For each cluster, the farthest first.
  std::vector<DistanceBin> histogram;  ///< Ascending, without the empty bins.
};

/// Looks up the ids of the typical and the outlying rows, if the input has any. Long ones are shortened.
void add_ids(Profile& profile, const Input& input);

}  // namespace flashkmeans::io
