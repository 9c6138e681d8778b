// Lloyd's algorithm in plain float64, straight from its definition. It shares no code with the library.
#pragma once

#include <cstdint>
#include <vector>

#include "flashkmeans/kmeans.hpp"
#include "support/data.hpp"

namespace flashkmeans::test {

struct Problem {
  Matrix rows;
  Matrix start;
  DType type = DType::f64;  ///< How the rows will be stored. It must hold them exactly.
  std::vector<double> weights = {};
  Metric metric = Metric::l2;
  EmptyClusters empty = EmptyClusters::farthest;
  int64_t frozen = 0;
  int max_iter = 2;
  double tol = 0;
  bool relabel = true;
};

struct Labelling {
  std::vector<int32_t> labels;
  std::vector<double> distances;
  std::vector<int64_t> counts;
  double inertia = 0;
};

struct Lists {
  std::vector<int32_t> centroids;
  std::vector<double> distances;
};

struct Solution {
  Labelling first;  ///< By the starting centroids.
  Labelling last;   ///< By the final ones, or without `relabel` by those before them.
  Matrix centroids;
  std::vector<IterationStats> history;  ///< With `shift` and `refilled` only.
  bool converged = false;
};

double oracle_distance(const double* a, const double* b, int64_t dims);
Matrix unit_rows(Matrix matrix);
Labelling oracle_assign(const Matrix& rows, const Matrix& centroids, const std::vector<double>& weights = {});
Lists oracle_nearest(const Matrix& rows, const Matrix& centroids, int count);
Solution oracle_fit(const Problem& problem);
/// What asks the library for the same. It refers to the problem's start and weights.
Options options_of(const Problem& problem);

}  // namespace flashkmeans::test
