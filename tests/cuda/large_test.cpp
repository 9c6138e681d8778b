// Shapes too large for the oracle, which reach the kernels that only large blocks get: the sorted update, many
// tiles of rows for each thread block, and skipping that the device switches on by itself. The CPU is the reference.
#include <gtest/gtest.h>

#include <algorithm>

#include "flashkmeans/kmeans.hpp"
#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

struct Case {
  const char* name;
  DType type;
  int64_t rows;
  int64_t dims;
  int64_t clusters;
  int iterations = 4;
  Metric metric = Metric::l2;
  bool weighted = false;
  int64_t slices = 1;    ///< Problems side by side in the columns.
  bool diffuse = false;  ///< No clusters to find, so that centroids are short and most rows near a tie.
};

void PrintTo(const Case& shape, std::ostream* out) { *out << shape.name; }

class Large : public testing::TestWithParam<Case> {};

TEST_P(Large, MatchesTheCpu) {
  SKIP_WITHOUT_A_GPU();
  const Case& shape = GetParam();
  Random random(shape.dims);
  const int64_t columns = shape.dims * shape.slices;
  Matrix values = blobs_of(shape.type, shape.rows, columns, 40, random);
  const int64_t levels = shape.type == DType::f16 ? 1 << 11 : 1 << 22;
  if (shape.diffuse) std::ranges::generate(values.values, [&] { return static_cast<double>(random.below(levels)); });
  const std::vector<std::byte> stored = encode(values, shape.type);
  const MatrixView rows = {stored.data(),  shape.type, shape.rows,   shape.dims,
                           Location::host, columns,    shape.slices, shape.dims};
  Matrix weights(shape.rows * shape.slices, 1);
  for (double& weight : weights.values) weight = random.below(5) == 0 ? 0 : 3 * random.uniform();

  Options options = {.start = rows, .max_iter = shape.iterations, .tol = 0, .metric = shape.metric};
  options.start.rows = shape.clusters;
  if (shape.weighted) options.weights = weights.view();
  const Result want = fit(rows, options, {.device = "cpu"});
  int variant = 0;
  for (const Tuning tuning :
       {Tuning{}, Tuning{.skipping = Switch::on}, Tuning{.kernel = Kernel::mma, .skipping = Switch::on},
        Tuning{.skipping = Switch::on, .centroid_splits = 2}, Tuning{.changed_rows_only = false}}) {
    SCOPED_TRACE(testing::Message() << "tuning " << variant++);
    const Result got = fit(rows, options, {.device = "cuda", .tuning = tuning});
    EXPECT_TRUE(got.labels == want.labels);
    EXPECT_TRUE(got.centroids == want.centroids);
    EXPECT_TRUE(got.counts == want.counts);
    EXPECT_EQ(got.problems.back().inertia, want.problems.back().inertia);
    EXPECT_EQ(got.problems.back().iterations, want.problems.back().iterations);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Gpu, Large,
    testing::Values(
        Case{"bytes", DType::u8, 200'001, 128, 4096, 40}, Case{"halves", DType::f16, 100'003, 96, 700, 30},
        Case{"signed_odd", DType::i8, 150'001, 37, 300}, Case{"bfloat", DType::bf16, 100'000, 64, 64},
        Case{"floats_tiny", DType::f32, 1'000'001, 3, 1000, 20}, Case{"doubles", DType::f64, 80'000, 40, 200},
        Case{"deep_halves", DType::f16, 80'001, 256, 600, 12}, Case{"deep_floats", DType::f32, 60'001, 201, 130, 8},
        Case{"deep_bytes", DType::u8, 60'001, 136, 64}, Case{"deep_signed", DType::i8, 60'001, 176, 300},
        Case{"paired_blocks", DType::f16, 270'001, 128, 1100, 6}, Case{"deeper_halves", DType::f16, 40'001, 344, 290},
        Case{"wide_kept", DType::f16, 60'001, 512, 900, 12}, Case{"wide_streamed", DType::f32, 40'001, 700, 600, 12},
        Case{"diffuse_floats", DType::f32, 30'001, 1100, 700, 6, Metric::l2, false, 1, true},
        Case{"diffuse_halves", DType::f16, 20'001, 512, 300, 6, Metric::l2, false, 2, true},
        Case{"many_clusters", DType::f32, 120'000, 32, 20'000, 6},
        Case{"labels_of_16_bits", DType::f16, 160'000, 24, 40'000, 3}, Case{"pairs", DType::f32, 1'100'000, 20, 15, 6},
        Case{"many_pairs", DType::i8, 11'000'000, 4, 50},
        Case{"odd_slices", DType::f32, 70'001, 12, 100, 5, Metric::l2, false, 5},
        Case{"weighted", DType::f32, 100'000, 48, 150, 6, Metric::l2, true},
        Case{"cosine", DType::f16, 100'000, 72, 520, 12, Metric::cosine, true},
        Case{"dot", DType::f32, 100'000, 64, 520, 12, Metric::dot},
        Case{"slices", DType::f32, 70'001, 8, 256, 5, Metric::l2, false, 8},
        Case{"half_slices", DType::f16, 70'001, 16, 256, 5, Metric::l2, false, 6}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace flashkmeans::test
