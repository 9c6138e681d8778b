#include "report/report.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/random.hpp"
#include "io/result/distance_tally.hpp"
#include "report/projection.hpp"
#include "report/text.hpp"

namespace flashkmeans::report {
namespace {

bool has(const std::string& page, std::string_view piece) { return page.find(piece) != std::string::npos; }

void expect_only_finite_numbers(const std::string& page) {
  for (const char* word : {"nan", "inf"}) EXPECT_FALSE(has(page, word)) << page.substr(page.find(word) - 40, 80);
}

class Report : public testing::Test {
 protected:
  /// Four clusters at the corners of a 6 x 2 rectangle, which lies askew in three dimensions.
  void SetUp() override {
    run_.title = "result.h5";
    run_.rows = 1000;
    run_.dims = 3;
    run_.clusters = 4;
    run_.counts = counts_;
    run_.summary = {1234.5, 3, true, {{2000, 1, 1, 0}, {1300, 0.1, 0.02, 0}, {1234.5, 0, 0, 0}}};
    run_.read_centroids = [this](int64_t first, std::span<double> out) {
      std::copy_n(centroids_.begin() + first * run_.dims, out.size(), out.begin());
    };
  }

  std::vector<double> centroids_ = {0, 0, 0, 3.6, 4.8, 0, 0, 0, 2, 3.6, 4.8, 2};
  std::vector<int64_t> counts_ = {100, 600, 0, 300};
  report::Run run_;
};

TEST_F(Report, ShowsTheFiguresOfTheRun) {
  const std::string page = render(run_);
  for (const char* piece :
       {"1,000 rows of 3 dimensions in 4 clusters", "Converged in 3 iterations", "Iteration 2: 1.3k",
        "Rank 1: 600 rows", "Cluster 2: 0 rows", "<dd>1.84<small>", "Empty clusters</dt><dd class=\"warn\">1<"}) {
    EXPECT_TRUE(has(page, piece)) << piece;
  }
  for (const char* request : {"<script", "src=", "href=", "url(", "@import"})
    EXPECT_FALSE(has(page, request)) << request;
  expect_only_finite_numbers(page);

  EXPECT_FALSE(has(page, "sample"));
  run_.trained_rows = 50;
  EXPECT_TRUE(has(render(run_), "Inertia of the training sample of 50 rows"));
  run_.summary.converged = false;
  EXPECT_TRUE(has(render(run_), "Not converged after 3 iterations"));
  run_.summary = {};
  EXPECT_FALSE(has(render(run_), "onverged"));
}

TEST_F(Report, NamesStayText) {
  run_.title = "</title><script>alert(1)</script>{}";
  run_.facts = {{"<b>", "\"><img src=x> & größe \xff\x1b"}};
  const std::vector<std::string> columns(3, "<b>");
  run_.columns = columns;
  run_.profile = {{1, 1, 1, 1}, {{1, "<b>"}}, {{1, 7, 1, "\"><script>"}}, {{1, 8, 2, "<img src=x>"}}, {}};
  const std::string page = render(run_);
  for (const char* markup : {"<script", "<img", "<b>"}) EXPECT_FALSE(has(page, markup)) << markup;
  EXPECT_TRUE(has(page, "&quot;&gt;&lt;img src=x&gt; &amp; größe \uFFFD\uFFFD"));
  EXPECT_TRUE(has(page, ">&quot;&gt;&lt;script&gt;</bdi>"));
  EXPECT_EQ(shortened("größe", 3), "gr…");
  EXPECT_EQ(escaped("\xc0\xbc\xe2\x82"), "\uFFFD\uFFFD\uFFFD\uFFFD");
}

TEST_F(Report, ProjectionKeepsTheShapeOfFlatDataAtAnyScale) {
  const std::vector<double> corners = centroids_;
  for (const double scale : {1.0, 1e-200, 1e90}) {
    std::ranges::transform(corners, centroids_.begin(), [&](double value) { return (value + 1000) * scale; });
    const std::vector<int32_t> labels = {0, 1, 2, 3};
    run_.sample = centroids_;
    run_.sample_labels = labels;
    const Projection projection = project(run_);
    const auto& points = projection.centroids;
    ASSERT_EQ(points.size(), 4);
    EXPECT_NEAR(projection.explained[0], 0.9, 1e-9);
    EXPECT_NEAR(projection.explained[1], 0.1, 1e-9);
    EXPECT_NEAR(std::fabs(points[1].x - points[0].x) / std::fabs(points[2].y - points[0].y), 3, 1e-9);
    ASSERT_EQ(projection.rows.size(), 4);
    EXPECT_EQ(projection.rows[3].x, points[3].x);
    EXPECT_EQ(projection.rows[3].cluster, 3);
  }
}

TEST_F(Report, CopesWithOnePoint) {
  counts_ = {1};
  run_.counts = counts_;
  run_.rows = run_.dims = run_.clusters = 1;
  run_.summary = {0, 1, true, {{}}};
  const std::string page = render(run_);
  EXPECT_TRUE(has(page, "1 row of 1 dimension in 1 cluster"));
  expect_only_finite_numbers(page);
}

TEST_F(Report, StaysSmallAtABillionRowsAndAMillionClusters) {
  const RandomStream random;
  counts_.assign(1'000'000, 1000);
  run_.counts = counts_;
  run_.rows = 1'000'000'000;
  run_.dims = 2;
  run_.summary.history.assign(100'000, {5, 1, 0.5, 0});
  run_.facts = {{"Input", std::string(10'000'000, 'x')}};
  uint64_t values_read = 0;
  run_.read_centroids = [&](int64_t, std::span<double> out) {
    for (double& value : out) value = random.uniform(values_read++);
  };
  const std::vector<double> sample(20'000 * 2, 0.5);
  const std::vector<int32_t> labels(20'000, 999'999);
  run_.sample = sample;
  run_.sample_labels = labels;
  io::DistanceTally tally(1'000'000);
  for (int32_t row = 0; row < 3'000'000; ++row) {
    const int32_t label = row / 3;
    const double distance = random.uniform(row);
    tally.add(row, {&label, 1}, {&distance, 1});
  }
  run_.profile = tally.profile(counts_);
  for (io::ExampleRow& example : run_.profile.typical) example.id.assign(100'000, '"');
  const std::string page = render(run_);
  EXPECT_LT(page.size(), 250'000);
  EXPECT_TRUE(has(page, "60 of 1,000,000 clusters"));
  EXPECT_FALSE(has(page, "Projection"));
  expect_only_finite_numbers(page);
}

TEST(DistanceTally, MeansAreRightAtAnyScaleAndNeitherOrderNorRanksChangeABit) {
  constexpr int64_t kClusters = 20'000;  // More than one piece.
  constexpr int64_t kRows = 200'000;
  const RandomStream random;
  std::vector<int32_t> labels(kRows);
  std::vector<double> distances(kRows);
  std::vector<int64_t> counts(kClusters);
  std::vector<double> sums(kClusters);
  for (int64_t row = 0; row < kRows; ++row) {
    const int32_t label = labels[row] = static_cast<int32_t>(row % kClusters);
    const double exponent = label % 1400 - 900 + random.uniform(row) * (label % 200);
    distances[row] = row % 7 == 0 ? 0 : std::exp2(exponent);
    sums[label] += distances[row];
    ++counts[label];
  }
  io::DistanceTally whole(kClusters);
  whole.add(0, labels, distances);
  std::vector ranks(3, io::DistanceTally(kClusters));
  for (int64_t row = kRows - 1; row >= 0; --row) ranks[row % 3].add(row, {&labels[row], 1}, {&distances[row], 1});
  for (int64_t piece = 0; piece < whole.pieces(); ++piece) {
    for (const int other : {2, 1}) ranks[0].merge(piece, ranks[other].piece(piece));
  }
  const std::vector<double> means = whole.profile(counts).mean_distances;
  for (int64_t cluster = 0; cluster < kClusters; ++cluster) {
    ASSERT_NEAR(means[cluster] * counts[cluster] / sums[cluster], 1, 2e-7) << cluster;
  }
  for (int64_t piece = 0; piece < whole.pieces(); ++piece) EXPECT_TRUE(whole.piece(piece) == ranks[0].piece(piece));
}

TEST(ReportText, FormatsNumbersForPeople) {
  EXPECT_EQ(grouped(123'456), "123,456");
  EXPECT_EQ(compact(999'999), "1M");
  EXPECT_EQ(compact(2.5e20), "2.5e+20");
  EXPECT_EQ(percent(1), "100%");
}

}  // namespace
}  // namespace flashkmeans::report
