// Every kernel must label the bound's worst cases right.
#include "conformance/fixture.hpp"
#include "support/bound_attacks.hpp"

namespace flashkmeans::test {
namespace {

constexpr std::array<int64_t, 6> kDims = {16, 64, 128, 256, 512, 1536};

/// Rows alternate in sign, so that centring cannot remove the large values.
template <class Build>
std::vector<Problem> problems_for(Build build, DType type, int64_t dims) {
  std::vector<Problem> problems;
  Random random(dims);
  for (int variant = 0; variant < 2 * kAttackVariants; ++variant) {
    const Attack attack = build(dims, variant / 2, random);
    EXPECT_LT(oracle_distance(attack.row.data(), attack.nearer.data(), dims),
              oracle_distance(attack.row.data(), attack.farther.data(), dims));
    Problem problem = {
        .rows = Matrix(80, dims), .start = Matrix(2 + attack.short_decoys, dims), .type = type, .max_iter = 1};
    for (int64_t row = 0; row < problem.rows.rows; ++row) {
      for (int64_t j = 0; j < dims; ++j) problem.rows[row][j] = row % 2 == 0 ? attack.row[j] : -attack.row[j];
    }
    problem.start.set_row(variant % 2, attack.nearer.data());
    problem.start.set_row(1 - variant % 2, attack.farther.data());
    for (int64_t k = 2; k < problem.start.rows; ++k) {
      for (int64_t j = 0; j < dims; ++j) problem.start[k][j] = -attack.row[j] * static_cast<double>(k) / 64;
    }
    problems.push_back(problem);
  }
  return problems;
}

TEST_P(Conformance, WorstCaseCentroidRounding) {
  for (const int64_t dims : kDims) check("centroid rounding", problems_for(centroid_rounding<10>, DType::f16, dims));
}

TEST_P(Conformance, WorstCaseFloat32Rounding) {
  for (const int64_t dims : kDims) {
    // One problem at a time, because only then is skipping on, and with it the float32 comparison at this size.
    int variant = 0;
    for (const Problem& problem : problems_for(centroid_rounding<23>, DType::f16, dims))
      check("float32 rounding " + std::to_string(variant++), {problem});
  }
}

TEST_P(Conformance, WorstCaseLongCentroid) {
  for (const int64_t dims : kDims) check("long among short", problems_for(long_among_short, DType::f16, dims));
}

TEST_P(Conformance, WorstCaseRowRounding) {
  for (const int64_t dims : kDims) check("row rounding", problems_for(row_rounding, DType::f32, dims));
}

TEST_P(Conformance, WorstCaseTruncation) {
  for (const int64_t dims : kDims) check("truncation", problems_for(truncation, DType::f16, dims));
}

}  // namespace
}  // namespace flashkmeans::test
