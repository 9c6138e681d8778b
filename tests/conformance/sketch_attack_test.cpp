// Wide rows that sit on the bound of sketches. Where the search is forced on a small problem, one of three sizes in a
// row is sketched.
#include <cmath>

#include "conformance/fixture.hpp"

namespace flashkmeans::test {
namespace {

constexpr int kSizes = 3;
constexpr int kAxes = 127;

/// The centroids fill the first `kAxes` columns, and come in close pairs whose remainders point opposite ways. A row's
/// remainder points along one of those, and it lies halfway between the two but for a hair.
Problem between_opposite_remainders(DType type, int64_t rows, int64_t dims, double remainder, double centre) {
  constexpr int64_t kPairs = 200;
  Random random(rows);
  Problem problem = {.rows = Matrix(rows, dims), .start = Matrix(2 * kPairs, dims), .type = type, .max_iter = 3};
  for (int64_t k = 0; k < 2 * kPairs; ++k) {
    for (int j = 0; j < kAxes; ++j)
      problem.start[k][j] = k % 2 == 0 ? centre + random.normal() : problem.start[k - 1][j];
    problem.start[k][0] += k % 2;
    problem.start[k][kAxes + k / 2 % (dims - kAxes)] = k % 2 == 0 ? remainder : -remainder;
  }
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first = row % kPairs * 2;
    const double own_remainder = 3 * random.normal();
    problem.rows.set_row(row, problem.start[first]);
    problem.rows[row][kAxes + first / 2 % (dims - kAxes)] = own_remainder;
    problem.rows[row][0] += 0.5 + 2 * own_remainder * remainder + 1e-6 * random.normal();
  }
  problem.rows.round_to(type);
  return problem;
}

TEST_P(Conformance, RowsOnTheSketchBound) {
  for (int64_t rows = 300; rows < 300 + kSizes; ++rows) {
    check("long remainders", between_opposite_remainders(DType::f64, rows, 301, 0.25, 0));
    check("only rounding", between_opposite_remainders(DType::f32, rows, 260, 0, 0));
    check("in place, far out", between_opposite_remainders(DType::f16, rows, 264, 0.125, 30));
  }
}

TEST_P(Conformance, SketchesThroughManyIterations) {
  for (int64_t rows = 600; rows < 600 + kSizes; ++rows) {
    Problem problem = make_problem(DType::f32, rows, 270, 60);
    problem.max_iter = 6;
    check("blobs", problem);
    problem.start.set_row(9, problem.start[3]);
    problem.start[5][7] = problem.rows[11][2] = 1e9;
    check("twins and outliers", problem);
  }
}

}  // namespace
}  // namespace flashkmeans::test
