// Shapes on which the search plans itself, in several pieces and beside skipping. The filter alone is the reference.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>
#include <set>

#include "base/principal_axes.hpp"
#include "cuda/search/grouping.hpp"
#include "cuda/search/outlook.hpp"
#include "flashkmeans/kmeans.hpp"
#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

struct SearchShape {
  const char* name;
  DType type;
  int64_t rows;
  int64_t dims;
  int64_t clusters;
  int64_t groups;
  double apart = 0;
  Metric metric = Metric::l2;
};

class SearchOnGpu : public testing::TestWithParam<SearchShape> {};

TEST_P(SearchOnGpu, ChangesNoBit) {
  SKIP_WITHOUT_A_GPU();
  const SearchShape& shape = GetParam();
  Random random(shape.dims);
  Matrix values = blobs_of(shape.type, shape.rows, shape.dims, shape.groups, random);
  for (int64_t row = 0; row < shape.rows; ++row) values[row][0] += shape.apart * static_cast<double>(row % 5);
  for (int64_t row = 0; row < shape.rows; row += 50) values.set_row(row, values[0]);
  values.round_to(shape.type);
  const std::vector<std::byte> stored = encode(values, shape.type);
  const MatrixView rows = {stored.data(), shape.type, shape.rows, shape.dims};
  Options options = {.start = rows, .max_iter = 14, .tol = 0, .metric = shape.metric};
  options.start.rows = shape.clusters;

  Plan dense({.device = "cuda"});
  dense.set_search(Switch::off);
  const Result want = dense.fit(rows, options);
  const MatrixView centroids = {want.centroids.data(), DType::f64, shape.clusters, shape.dims};
  const std::vector<int32_t> labels = dense.assign(rows, centroids, {.metric = shape.metric}).labels;
  const Options seeding = {.clusters = shape.clusters, .max_iter = 0, .metric = shape.metric};
  const std::vector<double> seeds = dense.fit(rows, seeding).centroids;
  int variant = 0;
  for (const Tuning tuning :
       {Tuning{}, Tuning{.skipping = Switch::on}, Tuning{.kernel = Kernel::mma, .block_rows = 50'000}}) {
    SCOPED_TRACE(testing::Message() << "tuning " << variant);
    Plan plan({.device = "cuda", .tuning = tuning});
    plan.set_search(variant++ == 0 ? Switch::automatic : Switch::on);
    const Result& got = plan.fit(rows, options);
    EXPECT_TRUE(got.labels == want.labels);
    EXPECT_TRUE(got.centroids == want.centroids);
    for (int call = 0; call < 2; ++call)
      EXPECT_TRUE(plan.assign(rows, centroids, {.metric = shape.metric}).labels == labels);
    EXPECT_TRUE(plan.fit(rows, seeding).centroids == seeds);
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, SearchOnGpu,
                         testing::Values(SearchShape{"bytes", DType::u8, 200'001, 128, 20'000, 300},
                                         SearchShape{"halves", DType::f16, 100'003, 384, 9000, 200},
                                         SearchShape{"sketched", DType::f16, 150'001, 776, 1000, 60},
                                         SearchShape{"sketched_bytes", DType::u8, 150'001, 517, 1500, 90},
                                         SearchShape{"odd", DType::bf16, 150'001, 37, 12'000, 500},
                                         SearchShape{"plane", DType::f32, 900'001, 2, 16'384, 3},
                                         SearchShape{"apart", DType::f32, 500'001, 64, 1000, 1, 1e4},
                                         SearchShape{"doubles", DType::f64, 200'001, 40, 5000, 50, 1e7},
                                         SearchShape{"cosine", DType::i8, 100'001, 200, 8000, 100, 0, Metric::cosine}),
                         [](const auto& shape) { return shape.param.name; });

TEST(SearchOutlook, TiesInNoiseAreNoCrowdHoweverFewCentroidsAreLookedAt) {
  // Normal rows against their clusters' means, and rows in far-apart groups.
  const kernels::RowSample noise = {750, 900, 6e4, 540, 0, 0, 1};
  const kernels::RowSample groups = {1300, 1e8, 1e15, 1e15, 0, 0, 1};
  for (const int64_t rows : {1 << 18, 1 << 21, 1 << 24}) {
    const engine::Shape shape = {.dims = 768, .clusters = 4096, .rows = rows};
    const auto outlook = [&](kernels::RowSample sample, int32_t crowd) {
      sample.crowd = crowd;
      return gpu::Outlook(shape, std::vector(kernels::SampleArgs::kRows, sample));
    };
    const int32_t looked_at = gpu::centroids_to_look_at(shape);
    EXPECT_FALSE(outlook(noise, 3).has_structure);
    EXPECT_EQ(outlook(noise, 3).crowd, 0);
    EXPECT_GT(outlook(noise, looked_at - 1).crowd, 0.9 * shape.clusters);
    EXPECT_TRUE(outlook(groups, 3).has_structure);
    EXPECT_NEAR(outlook(groups, 3).crowd * looked_at / shape.clusters, 3, 0.1);
  }
}

TEST(SearchCodes, ScoreUnderTheLimitAtTheirOwnDistanceAndNotMuchFarther) {
  Random random(2);
  for (int trial = 0; trial < 4000; ++trial) {
    const kernels::CodeColumns columns = {std::array{64, 96, 128, 192, 256}[trial % 5]};
    const auto largest = static_cast<int>(random.below(kernels::kLargestCode + 1));
    const auto draw = [&] { return static_cast<int>(random.below(2 * largest + 1)) - largest; };
    int32_t row_square = 0;
    int32_t centroid_square = 0;
    int32_t score = 0;
    for (int column = columns.first_remainder(); column < columns.depth; ++column) {
      const int row = draw();
      const int centroid = trial % 3 == 0 ? row : draw();
      row_square += row * row;
      centroid_square += centroid * centroid;
      score -= row * centroid;
    }
    const auto distance = static_cast<float>(std::sqrt(row_square + centroid_square + 2 * score));
    for (int column = 0; column < columns.first_remainder(); ++column) {
      const int value = columns.of_square(column, centroid_square);
      ASSERT_LE(std::abs(value), kernels::kLargestCode);
      score += kernels::kLargestCode * value;
    }
    const int32_t limit = columns.limit(distance, row_square);
    ASSERT_LT(score, limit);
    const bool fits_its_columns = centroid_square <= 4 * columns.middle();
    ASSERT_TRUE(!fits_its_columns || limit - score < 2 * kernels::kLargestCode);
  }
}

TEST(SearchCodes, AxesAreEvenedAndStretchNothing) {
  constexpr int kDims = 100;
  constexpr int kAxes = 59;
  Random random(3);
  Matrix points(900, kDims);
  for (int64_t i = 0; i < std::ssize(points.values); ++i) points.values[i] = random.normal() / std::sqrt(1 + i % kDims);
  ThreadPool threads(1);
  const PrincipalAxes axes(threads, points.values, kDims, kAxes);
  const std::vector<float> evened = axes.evened(threads, kAxes);
  std::vector<double> variances(kAxes);
  for (int64_t row = 0; row < points.rows; ++row) {
    double left = 0;
    for (int j = 0; j < kDims; ++j) left += (1 - PrincipalAxes::kShortening) * points[row][j] * points[row][j];
    for (int axis = 0; axis < kAxes; ++axis) {
      double along = 0;
      for (int j = 0; j < kDims; ++j) along += points[row][j] * evened[j * PrincipalAxes::stride_for(kAxes) + axis];
      variances[axis] += along * along;
      left -= along * along;
    }
    ASSERT_GE(left, 0);
  }
  EXPECT_LT(std::ranges::max(variances), 3 * std::ranges::min(variances));
  Matrix halves(1, std::ssize(evened));
  std::ranges::copy(evened, halves.values.begin());
  halves.round_to(DType::f16);
  EXPECT_TRUE(std::ranges::equal(halves.values, evened));
}

TEST(SearchGroups, ArePooledOnlyWhereTheirCentresAreClose) {
  gpu::Grouping grouping;
  std::vector<double> centres;
  for (int group = 0; group < 100; ++group) {
    std::vector<int32_t> members(70);
    std::iota(members.begin(), members.end(), 70 * group);
    grouping.add(members);
    centres.push_back(group < 18 ? 100 * (group % 2) + 0.05 * group : 100 * group);
  }
  const gpu::Grouping pooled = gpu::pool_groups(grouping, centres, 1);
  EXPECT_EQ(pooled.groups(), 2 * 5 + 82);
  for (int32_t group = 0; group < pooled.groups(); ++group) {
    const int32_t first = pooled.first_cells[group] * kernels::kCellPlaces;
    for (int32_t place = first; place < pooled.first_cells[group + 1] * kernels::kCellPlaces; ++place) {
      if (pooled.members[place] < 0) continue;
      ASSERT_NEAR(centres[pooled.members[place] / 70], centres[pooled.members[first] / 70], 1);
    }
  }
  std::multiset members(pooled.members.begin(), pooled.members.end());
  members.erase(-1);
  EXPECT_TRUE(std::ranges::equal(members, std::views::iota(0, 7000)));
}

TEST(SearchGroups, AreCutWithTheInmostMembersTogether) {
  std::vector<kernels::NearestGroup> nearest(256);
  for (int32_t k = 0; k < 256; ++k) nearest[k] = {0, k % 2 == 0 ? 9.0F + k : k % 3 - 1.0F};
  nearest[0].half_square = INFINITY;
  const gpu::Grouping closed = gpu::close_groups(nearest, 1);
  ASSERT_EQ(closed.first_cells, (std::vector{0, 4, 8}));
  for (int32_t place = 0; place < 256; ++place) EXPECT_EQ(closed.members[place] % 2, place < 128 ? 1 : 0);
}

TEST(SearchGroups, HoldEveryCentroidOnceWithinTheirRoom) {
  Random random(1);
  for (const int32_t clusters : {1, 9, 129, 1000, 5001, 30'000}) {
    const int32_t size = (clusters % 2 == 0 ? gpu::kFineGroups : gpu::kCoarseGroups).size;
    gpu::Grouping grouping = gpu::seed_groups(clusters, size);
    std::vector<kernels::NearestGroup> nearest(clusters);
    for (int round = 0; round < 12; ++round) {
      for (auto& own : nearest) own = {static_cast<int32_t>(random.below(1 + random.below(grouping.groups()))), 2};
      const gpu::Grouping closed = gpu::close_groups(nearest, grouping.groups());
      grouping = gpu::regroup(nearest, grouping.groups(), size, 1).grouping;
      for (const gpu::Grouping& each : {closed, grouping}) {
        EXPECT_LE(each.groups(), gpu::Grouping::most_groups(clusters));
        EXPECT_LE(each.cells(), gpu::Grouping::most_cells(clusters));
        std::multiset members(each.members.begin(), each.members.end());
        members.erase(-1);
        EXPECT_EQ(std::ssize(members), clusters);
        EXPECT_EQ(std::ssize(std::set(members.begin(), members.end())), clusters);
      }
      for (int32_t group = 0; group < closed.groups(); ++group) {
        const int32_t cells = closed.first_cells[group + 1] - closed.first_cells[group];
        EXPECT_TRUE(cells >= 1 && cells <= kernels::kGroupCells);
      }
    }
  }
}

}  // namespace
}  // namespace flashkmeans::test
