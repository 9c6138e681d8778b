// Rows that sit on the search's bound. Centroids lie in a thin subspace, where the projection loses next to nothing,
// and each row lies halfway between two of them, but for a hair.
#include <cmath>

#include "conformance/fixture.hpp"

namespace flashkmeans::test {
namespace {

/// Where the search is forced on a small problem, the shape picks one of this many methods.
constexpr int kMethods = 8;

struct Cloud {
  DType type;
  int64_t dims;
  int64_t thin_dims;
  int64_t clusters;
  double apart;  ///< The centroids are in two places this far out, which rounding about one centre blurs.
  Metric metric = Metric::l2;
};

Problem on_the_bisectors(const Cloud& cloud, int64_t rows) {
  Random random(rows);
  Matrix directions(cloud.thin_dims + 1, cloud.dims);
  for (double& value : directions.values) value = random.normal();
  Problem problem = {.rows = Matrix(rows, cloud.dims),
                     .start = Matrix(cloud.clusters, cloud.dims),
                     .type = cloud.type,
                     .metric = cloud.metric,
                     .max_iter = 3};
  for (int64_t k = 0; k < cloud.clusters; ++k) {
    for (int64_t axis = 0; axis < directions.rows; ++axis) {
      const double along = axis > 0 ? random.uniform() : k % 2 == 0 ? cloud.apart : -cloud.apart;
      for (int64_t j = 0; j < cloud.dims; ++j) problem.start[k][j] += along * directions[axis][j];
    }
  }
  const Matrix owners = some_rows(problem.start, rows);
  const Lists neighbours = oracle_nearest(owners, problem.start, 2);
  for (int64_t row = 0; row < rows; ++row) {
    const double* other = problem.start[neighbours.centroids[2 * row + 1]];
    const double share = 0.5 + 1e-7 * random.normal();
    for (int64_t j = 0; j < cloud.dims; ++j) problem.rows[row][j] = owners[row][j] * share + other[j] * (1 - share);
  }
  problem.rows.round_to(cloud.type);
  return problem;
}

TEST_P(Conformance, RowsOnTheSearchBound) {
  for (const Cloud& cloud :
       {Cloud{DType::f64, 12, 6, 1500, 0}, Cloud{DType::f64, 9, 5, 1500, 40}, Cloud{DType::f64, 32, 30, 1500, 0},
        Cloud{DType::f32, 40, 7, 700, 3000}, Cloud{DType::f16, 16, 4, 900, 2, Metric::cosine}}) {
    for (int64_t rows = 300; rows < 300 + kMethods; ++rows) check("bisectors", on_the_bisectors(cloud, rows));
  }
}

TEST_P(Conformance, FarApartGroupsThroughManyIterations) {
  for (const double apart : {300.0, 1e9}) {
    Random random(3);
    Problem problem = make_problem(DType::f64, 2500, 10, 400);
    const Matrix places = blobs(8, 10, 8, random);
    for (int64_t row = 0; row < problem.rows.rows; ++row) {
      for (int64_t j = 0; j < 10; ++j) problem.rows[row][j] += apart * places[row % 7][j];
    }
    problem.start = some_rows(problem.rows, 400);
    problem.max_iter = 8;
    check("apart by " + std::to_string(apart), problem);
  }
}

}  // namespace
}  // namespace flashkmeans::test
