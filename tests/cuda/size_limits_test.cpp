// Size limits and prices give the CPU's bits.
#include <gtest/gtest.h>

#include "flashkmeans/kmeans.hpp"
#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

struct LimitedShape {
  const char* name;
  DType type;
  int64_t rows;
  int64_t dims;
  int64_t clusters;
  Metric metric = Metric::l2;
  int64_t equal_rows = 0;
};

class SizeLimitOnGpu : public ::testing::TestWithParam<LimitedShape> {};

TEST_P(SizeLimitOnGpu, MatchesTheCpu) {
  SKIP_WITHOUT_A_GPU();
  const LimitedShape& shape = GetParam();
  Random random(shape.dims);
  Matrix values = blobs_of(shape.type, shape.rows, shape.dims, 7, random);
  for (int64_t row = 1; row < shape.equal_rows; ++row) values.set_row(row, values[0]);
  const std::vector<std::byte> stored = encode(values, shape.type);
  const MatrixView rows{stored.data(), shape.type, shape.rows, shape.dims};
  const Options options{.clusters = shape.clusters, .max_iter = 2, .metric = shape.metric};

  const auto run = [&](const Resources& resources, bool trains) {
    std::vector<double> prices(shape.clusters);
    Plan plan(resources);
    plan.set_size_limit({.balance = 1.05, .prices = prices.data()});
    const Result fitted = trains ? plan.fit_minibatch(rows, options, {2}) : plan.fit(rows, options);
    plan.set_size_limit({});
    plan.set_prices(prices);
    const MatrixView centroids{fitted.centroids.data(), DType::f64, shape.clusters, shape.dims};
    return std::tuple(fitted.centroids, fitted.labels, prices, plan.assign(rows, centroids, options).labels);
  };
  for (const bool trains : {false, true}) {
    const auto want = run({.device = "cpu"}, trains);
    EXPECT_TRUE(run({.device = "cuda"}, trains) == want) << trains;
    EXPECT_TRUE(run({.device = "cuda:0,0", .tuning = {.kernel = Kernel::mma, .block_rows = 1000}}, trains) == want)
        << trains;
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, SizeLimitOnGpu,
                         ::testing::Values(LimitedShape{"tiny", DType::f64, 40, 1, 3},
                                           LimitedShape{"equal", DType::u8, 3000, 33, 30, Metric::l2, 1000},
                                           LimitedShape{"halves", DType::f16, 8000, 128, 300},
                                           LimitedShape{"cosine", DType::i8, 3000, 384, 70, Metric::cosine},
                                           LimitedShape{"dot", DType::f32, 3000, 20, 50, Metric::dot}),
                         [](const auto& shape) { return shape.param.name; });

}  // namespace
}  // namespace flashkmeans::test
