// Mini-batch training gives the CPU's bits with every kernel, in every mode of its search.
#include <gtest/gtest.h>

#include "flashkmeans/kmeans.hpp"
#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

struct TrainingShape {
  const char* name;
  DType type;
  int64_t rows;
  int64_t dims;
  int64_t groups;
  int64_t clusters;
  Metric metric = Metric::l2;
  bool weighted = false;
  int64_t places = 1;  ///< Far apart.
};

class MiniBatchOnGpu : public ::testing::TestWithParam<TrainingShape> {};

TEST_P(MiniBatchOnGpu, MatchesTheCpu) {
  SKIP_WITHOUT_A_GPU();
  const TrainingShape& shape = GetParam();
  Random random(shape.dims);
  Matrix values = blobs_of(shape.type, shape.rows, shape.dims, shape.groups, random);
  for (int64_t row = 0; shape.places > 1 && row < shape.rows; ++row)
    values[row][row % shape.places % shape.dims] += 1e4 * (row % shape.places);
  const std::vector<std::byte> stored = encode(values, shape.type);
  const MatrixView rows{stored.data(), shape.type, shape.rows, shape.dims};
  Matrix weights(shape.weighted ? shape.rows : 0, 1);
  for (double& weight : weights.values) weight = random.below(4) * random.uniform();
  Options options{.clusters = shape.clusters, .metric = shape.metric};
  if (shape.weighted) options.weights = weights.view();
  for (const double epochs : {0.4, 2.0}) {
    options.relabel = epochs > 1;
    const Result want = fit_minibatch(rows, options, {epochs}, {.device = "cpu"});
    for (const Kernel kernel : {Kernel::automatic, Kernel::mma, Kernel::mma_k8}) {
      const Result got =
          fit_minibatch(rows, options, {epochs},
                        {.device = kernel == Kernel::mma ? "cuda:0,0" : "cuda", .tuning = {.kernel = kernel}});
      EXPECT_TRUE(got.centroids == want.centroids) << epochs << " epochs, kernel " << static_cast<int>(kernel);
      EXPECT_TRUE(got.labels == want.labels);
      EXPECT_EQ(got.problems[0].inertia, want.problems[0].inertia);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Shapes, MiniBatchOnGpu,
    ::testing::Values(TrainingShape{"tiny", DType::f64, 40, 1, 3, 2}, TrainingShape{"few", DType::u8, 3000, 33, 10, 70},
                      TrainingShape{"plane", DType::f32, 20'000, 2, 1, 3000},
                      TrainingShape{"grouped", DType::f16, 30'000, 128, 300, 4100},
                      TrainingShape{"diffuse", DType::bf16, 70'000, 64, 1, 34'000},
                      TrainingShape{"deep", DType::i8, 6000, 384, 20, 300, Metric::cosine},
                      TrainingShape{"wide", DType::f32, 3000, 1100, 20, 200, Metric::dot, true},
                      TrainingShape{"far", DType::f64, 12'000, 24, 5, 5000, Metric::l2, false, 300},
                      TrainingShape{"weighted", DType::f64, 10'000, 20, 50, 1500, Metric::l2, true}),
    [](const auto& shape) { return shape.param.name; });

}  // namespace
}  // namespace flashkmeans::test
