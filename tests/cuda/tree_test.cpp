// Shapes with a tree of many levels, in several blocks. The filter is the reference.
#include "cuda/tree.hpp"

#include <gtest/gtest.h>

#include "flashkmeans/kmeans.hpp"
#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

struct TreeShape {
  const char* name;
  DType type;
  int64_t dims;
  int64_t clusters;
  double apart = 0;
  Metric metric = Metric::l2;
};

class TreeOnGpu : public testing::TestWithParam<TreeShape> {};

TEST_P(TreeOnGpu, ChangesNoBit) {
  SKIP_WITHOUT_A_GPU();
  constexpr int64_t kRows = 150'001;
  const TreeShape& shape = GetParam();
  Random random(shape.dims);
  Matrix values = blobs_of(shape.type, kRows, shape.dims, 7, random);
  for (int64_t row = 0; row < kRows; ++row) values[row][0] += shape.apart * static_cast<double>(row % 5);
  for (int64_t row = 0; row < kRows; row += 50) values.set_row(row, values[0]);
  values.round_to(shape.type);
  const std::vector<std::byte> stored = encode(values, shape.type);
  const MatrixView rows = {stored.data(), shape.type, kRows, shape.dims};
  Options options = {.start = rows, .max_iter = 4, .tol = 0, .metric = shape.metric};
  options.start.rows = shape.clusters;

  Plan dense({.device = "cuda"});
  dense.set_search(Switch::off);
  const Result& want = dense.fit(rows, options);
  for (const Tuning tuning : {Tuning{}, Tuning{.block_rows = 40'000}}) {
    Plan plan({.device = "cuda", .tuning = tuning});
    plan.set_search(Switch::on);
    const Result& got = plan.fit(rows, options);
    EXPECT_TRUE(got.labels == want.labels);
    EXPECT_TRUE(got.centroids == want.centroids);
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, TreeOnGpu,
                         testing::Values(TreeShape{"line", DType::f32, 1, 4097},
                                         TreeShape{"plane", DType::f32, 2, 70'000},
                                         TreeShape{"colours", DType::u8, 3, 16'384},
                                         TreeShape{"apart", DType::f64, 4, 5000, 1e9},
                                         TreeShape{"sphere", DType::f16, 3, 9000, 0, Metric::cosine},
                                         TreeShape{"eight", DType::bf16, 8, 12'000}),
                         [](const auto& shape) { return shape.param.name; });

TEST(TreeSplit, KeepsItsAxisAndNeverLowersItsEdge) {
  Random random(1);
  for (int trial = 0; trial < 20'000; ++trial) {
    const double edge = std::ldexp(random.normal(), static_cast<int>(random.below(1420)) - 1090);
    const int axis = trial % kernels::Tree::kMostDims;
    const kernels::Split split = kernels::Split::of(axis, edge, 0);
    ASSERT_EQ(split.axis(), axis);
    ASSERT_GE(split.left_high, edge);
    ASSERT_LE(split.left_high - edge, std::fabs(edge) * 1e-14 + 1e-300);
  }
}

TEST(TreeChoice, FollowsTheShapeUnlessItIsForced) {
  const auto uses_tree = [](auto change) {
    engine::Shape shape = {.dims = 2, .clusters = 20'000, .rows = 3'000'000, .search = Switch::automatic};
    change(shape);
    return gpu::choose_tiling(shape, {true, 132}).has_tree;
  };
  EXPECT_TRUE(uses_tree([](auto&) {}));
  EXPECT_FALSE(uses_tree([](auto& shape) { shape.search = Switch::off; }));
  EXPECT_FALSE(uses_tree([](auto& shape) { shape.dims = 9; }));
  EXPECT_FALSE(uses_tree([](auto& shape) { shape.problems = 2; }));
  EXPECT_FALSE(uses_tree([](auto& shape) { shape.nearest = 2; }));
  EXPECT_FALSE(uses_tree([](auto& shape) { shape.tuning.kernel = Kernel::mma; }));
  EXPECT_FALSE(uses_tree([](auto& shape) { shape.clusters = 16; }));
  EXPECT_TRUE(uses_tree([](auto& shape) {
    shape.clusters = 16;
    shape.search = Switch::on;
  }));
}

}  // namespace
}  // namespace flashkmeans::test
