// Centroids that are stored as the rows are take shorter ways through an assignment, to the same bits as the CPU's.
#include <gtest/gtest.h>

#include <cmath>

#include "flashkmeans/kmeans.hpp"
#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

class AssignOnGpu : public ::testing::TestWithParam<DType> {
 protected:
  void SetUp() override { SKIP_WITHOUT_A_GPU(); }

  static std::pair<Result, std::vector<double>> run(const char* device, const Matrix& rows, const Matrix& centroids,
                                                    int64_t problems) {
    const std::vector<std::byte> stored_rows = encode(rows, GetParam());
    const std::vector<std::byte> stored_centroids = encode(centroids, GetParam());
    MatrixView x = {stored_rows.data(), GetParam(), rows.rows / problems, rows.dims};
    MatrixView c = {stored_centroids.data(), GetParam(), centroids.rows / problems, rows.dims};
    x.problems = c.problems = problems;
    std::vector<double> distances(rows.rows);
    Result result = assign(x, c, {}, {.device = device}, {.distances = distances.data()});
    return {std::move(result), std::move(distances)};
  }
};

TEST_P(AssignOnGpu, LabelsCountsAndDistancesAreTheCpus) {
  struct Sizes {
    int64_t problems, rows, dims, clusters;
  };
  Random random(1);
  for (const auto& [problems, count, dims, clusters] : {Sizes{3, 301, 8, 5},
                                                        {1, 4500, 24, 4200},
                                                        {2, 517, 136, 70},
                                                        {1, 90, 12, 7},
                                                        {1, 400, 256, 300},
                                                        {1, 70'001, 32, 9}}) {
    const Matrix rows = blobs_of(GetParam(), problems * count, dims, 30, random);
    const Matrix centroids = some_rows(rows, problems * clusters);
    const auto [got, distances] = run("cuda", rows, centroids, problems);
    const auto [want, wanted_distances] = run("cpu", rows, centroids, problems);
    EXPECT_TRUE(got.labels == want.labels && got.counts == want.counts && distances == wanted_distances) << dims;
    EXPECT_EQ(got.problems.back().inertia, want.problems.back().inertia) << dims;
  }
}

TEST_P(AssignOnGpu, AFarRowIsLabelledAndAnInvalidOneNamed) {
  if (size_of(GetParam()) == 1) GTEST_SKIP() << "bytes are always valid";
  Random random(2);
  Matrix rows = blobs_of(GetParam(), 700, 72, 5, random);
  const Matrix centroids = some_rows(rows, 10);
  rows[101][3] = GetParam() == DType::f16 ? 0x1p15 : 0x1p100;
  EXPECT_TRUE(run("cuda", rows, centroids, 1).first.labels == run("cpu", rows, centroids, 1).first.labels);
  rows[433][39] = INFINITY;
  rows[650][0] = NAN;
  try {
    run("cuda", rows, centroids, 1);
    ADD_FAILURE() << "the rows were accepted";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("row 433, column 39 is infinite"), std::string::npos) << error.what();
  }
}

INSTANTIATE_TEST_SUITE_P(Types, AssignOnGpu, ::testing::ValuesIn(kAllTypes),
                         [](const auto& type) { return name_of(type.param); });

}  // namespace
}  // namespace flashkmeans::test
