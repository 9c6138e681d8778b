// Rows of very few dimensions, where a k-d tree must not rule out a centroid that only ties, or wins by a last bit.
#include <cmath>

#include "conformance/fixture.hpp"

namespace flashkmeans::test {
namespace {

/// Centroids on the even points of a lattice, in no order and with repeats. Rows are on all of its points, so most lie
/// on faces of boxes or halfway between them.
Problem on_a_lattice(int64_t dims, int64_t clusters, int64_t side) {
  Random random(dims + clusters);
  Problem problem = {.rows = Matrix(320, dims), .start = Matrix(clusters, dims), .type = DType::f64, .max_iter = 2};
  for (double& value : problem.start.values) value = static_cast<double>(2 * random.below(side) - side);
  for (double& value : problem.rows.values) value = static_cast<double>(random.below(2 * side + 2) - side - 2);
  return problem;
}

TEST_P(Conformance, TiesOnALattice) {
  for (int64_t dims = 1; dims <= 8; ++dims) {
    const auto side = static_cast<int64_t>(std::ceil(std::pow(200, 1.0 / static_cast<double>(dims))));
    Problem problem = on_a_lattice(dims, 250 + dims, side);
    problem.type = kAllTypes.at(1 + dims % 5);
    check("exact ties", problem);
    // Rounding now decides, and with it the order of a distance's terms.
    problem.type = DType::f64;
    problem.rows.stretch(0.1, 0.3);
    problem.start.stretch(0.1, 0.3);
    check("rounded ties", problem);
  }
  check("several subtrees", on_a_lattice(2, 9000, 70));
  check("nearly all equal", on_a_lattice(3, 4097, 2));
}

TEST_P(Conformance, LatticesAtTheEndsOfFloat64) {
  for (const auto& [step, offset] : {std::pair{0x1p-52, 1.5}, {0x1p-52, -1.5}, {1e-162, 0}, {5e-324, 0}, {1e98, 0}}) {
    Problem problem = on_a_lattice(2, 200, 16);
    problem.rows.stretch(step, offset);
    problem.start.stretch(step, offset);
    check("step 2^" + std::to_string(std::ilogb(step)) + " at " + std::to_string(offset), problem);
  }
}

TEST_P(Conformance, RowsSoFarOutThatCentroidsSeemEqual) {
  Problem problem = on_a_lattice(3, 300, 8);
  for (int64_t row = 0; row < problem.rows.rows; ++row)
    problem.rows[row][row % 3] = std::ldexp(row % 2 == 0 ? 1 : -1, 20 + static_cast<int>(row / 8));
  check("far rows", problem);
}

}  // namespace
}  // namespace flashkmeans::test
