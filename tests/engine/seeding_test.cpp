#include <algorithm>
#include <set>

#include "engine/harness.hpp"
#include "engine/rows/top_rows.hpp"
#include "engine/stages/seeding/masses.hpp"

namespace flashkmeans::test {
namespace {

/// Seeding alone.
Options seeding(int64_t clusters, uint64_t seed = 0) { return {.clusters = clusters, .max_iter = 0, .seed = seed}; }

/// Row r is in group `group_of(r)`. Groups lie on a grid, 1000 times their spread apart.
template <class GroupOf>
Matrix grid_groups(int64_t rows, GroupOf group_of) {
  Random random(7);
  Matrix matrix(rows, 2);
  for (int64_t row = 0; row < rows; ++row) {
    const std::lldiv_t cell = std::lldiv(group_of(row), 64);
    matrix[row][0] = 1000.0 * static_cast<double>(cell.quot) + random.normal();
    matrix[row][1] = 1000.0 * static_cast<double>(cell.rem) + random.normal();
  }
  return matrix;
}

int64_t groups_found(const Result& result) {
  std::set<std::pair<int64_t, int64_t>> cells;
  for (size_t i = 0; i < result.centroids.size(); i += 2)
    cells.emplace(std::llround(result.centroids[i] / 1000), std::llround(result.centroids[i + 1] / 1000));
  return std::ssize(cells);
}

TEST(Seeding, FindsTinyFarClustersThatAUniformSampleWouldMiss) {
  const Matrix rows =
      grid_groups(400'000, [](int64_t row) { return row % 20'000 == 0 ? 640 + row / 40'000 * 130 : 0; });
  for (uint64_t seed = 0; seed < 4; ++seed) EXPECT_EQ(groups_found(Rig().fit(rows.view(), seeding(11, seed))), 11);
}

TEST(Seeding, RoundsSeldomDrawFromOneClusterTwice) {
  const Matrix rows = grid_groups(36'000, [](int64_t row) { return row * 7919 % 3001; });
  EXPECT_GT(groups_found(Rig().fit(rows.view(), seeding(3001))), 2980);
}

TEST(Masses, AreThoseOfEveryRowAgainstTheTrialsThatAreKept) {
  constexpr int32_t kRows = 20'001;
  constexpr int32_t kTrials = 12;
  Random random(3);
  ThreadPool threads(2);
  std::vector<double> weights(kRows);
  for (double& weight : weights) weight = static_cast<double>(random.below(4)) / 3;
  std::vector<int32_t> listed(kRows);
  std::vector<float> ceilings(kRows);
  engine::Masses masses(threads, std::ssize(weights), weights, {listed.data(), ceilings.data()});
  engine::Masses plain(threads, std::ssize(weights), weights, {});
  // Row r lies at r % 1000, and so do centres.
  const auto score = [](const engine::Masses& of, const std::vector<int32_t>& centres,
                        const engine::ResultDownloads::Consumer& take) {
    std::vector<int32_t> labels;
    std::vector<double> distances;
    for (int32_t place = 0; place < of.list().count; ++place) {
      const int32_t row = of.list().rows != nullptr ? of.list().rows[place] : place;
      const auto distance = [&](int32_t centre) { return std::pow(0.1 * (row % 1000 - centre % 1000), 2); };
      const auto nearest = std::ranges::min_element(centres, {}, distance);
      const bool is_over = of.list().ceilings != nullptr && distance(*nearest) >= of.list().ceilings[place];
      labels.push_back(static_cast<int32_t>(nearest - centres.begin()));
      distances.push_back(is_over ? 1e9 : distance(*nearest));
    }
    take({0, of.list().count, labels.data(), distances.data()});
  };
  const auto lower = [&](engine::Masses& of, const std::vector<int32_t>& centres) {
    score(of, centres, [&](const engine::RowResults& piece) { of.lower(piece); });
  };
  for (engine::Masses* of : {&masses, &plain}) {
    of->list_all_rows();
    lower(*of, {500});
  }
  for (uint64_t round = 0; round < 20; ++round) {
    const std::vector<int32_t> trials = masses.draw(kTrials, {round});
    std::vector<double> gains(trials.size());
    masses.list_rows_with_mass();
    score(masses, trials, [&](const engine::RowResults& piece) { masses.credit(piece, gains); });
    std::vector<uint8_t> is_kept(trials.size());
    is_kept[2] = is_kept[7] = 1;
    masses.keep_trials(is_kept);
    EXPECT_LT(masses.list().count, round < 10 ? kRows : kRows / 3);
    lower(masses, {trials[2], trials[7]});
    plain.list_all_rows();
    lower(plain, {trials[2], trials[7]});
    ASSERT_EQ(masses.draw(kRows, {round}), plain.draw(kRows, {round}));
  }
}

TEST(Masses, WithoutWeightsAreThoseOfEqualWeights) {
  constexpr int32_t kRows = 20'001;
  Random random(4);
  ThreadPool threads(2);
  engine::Masses bare(threads, kRows, {}, {});
  engine::Masses equal(threads, kRows, std::vector(kRows, 3.0), {});
  EXPECT_EQ(bare.draw(100, {1}), equal.draw(100, {1}));
  EXPECT_EQ(bare.heaviest_row(), equal.heaviest_row());
  std::vector<double> distances(kRows);
  for (double& distance : distances) distance = random.uniform();
  for (engine::Masses* of : {&bare, &equal}) {
    of->list_all_rows();
    of->lower({0, kRows, nullptr, distances.data()});
  }
  EXPECT_EQ(bare.draw(1000, {2}), equal.draw(1000, {2}));
}

TEST(TopRows, AreThoseThatASortPutsFirst) {
  ThreadPool threads(3);
  Random random(7);
  for (int trial = 0; trial < 24; ++trial) {
    // Few distinct keys give ties, and keys that repeat with the row number mislead a sample.
    const int64_t distinct = int64_t{2} << random.below(20);
    std::vector<engine::RankedRow> rows(1 + random.below(60'000));
    for (int64_t row = 0; row < std::ssize(rows); ++row)
      rows[row] = {static_cast<double>(trial % 3 == 0 ? 1 + row % (trial + 2) : random.below(distinct)), row};
    const int64_t count = 1 + random.below(30'000);
    const double floor = trial % 2 == 0 ? 0 : rows.back().key;
    engine::TopRows top(count, floor);
    for (int64_t first = 0, piece = 0; first < std::ssize(rows); first += piece) {
      piece = std::min(1 + random.below(20'000), std::ssize(rows) - first);
      top.offer(threads, piece, [&](int64_t i) { return rows[first + i]; });
    }
    engine::Collectives alone(nullptr, nullptr, 0);
    const std::vector<engine::RankedRow> got = top.finish(threads, alone);

    std::erase_if(rows, [&](const engine::RankedRow& row) { return row.key == 0 || row.key < floor; });
    std::ranges::sort(rows, engine::outranks);
    rows.resize(std::min(count, std::ssize(rows)));
    std::ranges::sort(rows, {}, &engine::RankedRow::row);
    EXPECT_TRUE(std::ranges::equal(got, rows, {}, &engine::RankedRow::row, &engine::RankedRow::row)) << trial;
  }
}

TEST(Seeding, SampleWeightsAreUnbiased) {
  // The far rows are all sampled, the others rarely. With true weights, the far ones seldom get the only centre.
  const Matrix rows = grid_groups(40'000, [](int64_t row) { return row % 50 == 0 ? 1 + row / 50 : 0; });
  int near = 0;
  Rig rig;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const Result result = rig.fit(rows.view(), seeding(1, seed));
    near += std::abs(result.centroids[0]) + std::abs(result.centroids[1]) < 100 ? 1 : 0;
  }
  EXPECT_GE(near, 37);
}

TEST(Seeding, IsTheSameOnEveryPlan) {
  Random random(1);
  const Matrix rows = blobs_of(DType::i8, 40'000, 5, 20, random);
  const CountingSource source(rows, DType::i8);
  std::vector<double> weights(rows.rows);
  for (double& weight : weights) weight = static_cast<double>(random.below(3));
  for (int way = 0; way < 8; ++way) {
    SCOPED_TRACE(way);
    Options options = seeding(way < 6 ? 30 : 2100, way);
    options.metric = static_cast<Metric>(way % 3);
    if (way % 2 == 1) options.weights = MatrixView{weights.data(), DType::f64, rows.rows, 1};
    if (way % 4 == 3 || way == 2) options.start = MatrixView{rows[0], DType::f64, 3, rows.dims};
    const Result want = Rig().fit(rows.view(), options);
    constexpr int64_t kBudget = 10 << 20;
    Rig rig({.device_memory = kBudget, .tuning = {.block_rows = 3001}}, 1 + way % 3, way);
    const Result got = rig.fit(source, options);
    expect_same(got, want);
    EXPECT_LE(rig.gpu().counters.peak_bytes[0], kBudget);
  }
}

TEST(Seeding, LargeProblemsOfABatchEqualTheirOwnRuns) {
  Random random(2);
  const Matrix rows = blobs(17'300, 2, 9, random);
  const std::vector<int64_t> offsets{0, 100, 17'100, 17'200, 17'300};
  MatrixView batch = rows.view();
  batch.problems = 4;
  batch.row_offsets = offsets;
  std::vector<double> want;
  for (size_t i = 0; i < 4; ++i) {
    const Result own = Rig().fit(MatrixView{rows[offsets[i]], DType::f64, offsets[i + 1] - offsets[i], 2}, seeding(7));
    want.insert(want.end(), own.centroids.begin(), own.centroids.end());
  }
  EXPECT_EQ(Rig({}, 1).fit(batch, seeding(7)).centroids, want);
}

TEST(Seeding, DrawsDistinctRowsAndNoneOfWeightZero) {
  for (const auto& [rows, clusters] : {std::pair(12, 4), std::pair(30'000, 50), std::pair(40'000, 2500)}) {
    Matrix line(rows, 1);
    std::vector<double> weights(rows);
    for (int row = 0; row < rows; ++row) {
      line[row][0] = row;
      weights[row] = row % 3 == 1 ? 1 : 0;
    }
    for (const Init init : {Init::kmeans_plus_plus, Init::random}) {
      Options options = seeding(clusters);
      options.init = init;
      for (const bool weighted : {false, true}) {
        if (weighted) options.weights = MatrixView{weights.data(), DType::f64, rows, 1};
        const std::vector<double> drawn = Rig().fit(line.view(), options).centroids;
        EXPECT_EQ(std::ssize(std::set(drawn.begin(), drawn.end())), clusters);
        EXPECT_EQ(std::ranges::all_of(drawn, [&](double row) { return weights[std::lround(row)] > 0; }), weighted);
      }
    }
  }
}

TEST(Seeding, CopesWithFewerDistinctRowsThanClusters) {
  Matrix rows(40'000, 1);
  rows[123][0] = 5;
  for (const int64_t clusters : {3, 2100}) {
    const std::vector<double> drawn = Rig().fit(rows.view(), seeding(clusters)).centroids;
    EXPECT_EQ(std::set(drawn.begin(), drawn.end()), (std::set<double>{0, 5}));
  }
}

TEST(Seeding, APartialStartCountsAsPicksMade) {
  const Matrix rows = grid_groups(600, [](int64_t row) { return row % 6; });
  Options options = seeding(6);
  options.start = MatrixView{rows[0], DType::f64, 4, 2};
  const Result got = Rig().fit(rows.view(), options);
  EXPECT_TRUE(std::equal(rows[0], rows[4], got.centroids.begin()));
  EXPECT_EQ(groups_found(got), 6);
}

TEST(Seeding, MoreRunsKeepTheBest) {
  Random random(3);
  const Matrix rows = blobs(500, 2, 12, random);
  std::vector<double> inertia;
  for (int runs = 1; runs <= 8; ++runs)
    inertia.push_back(
        Rig().fit(rows.view(), {.clusters = 12, .init = Init::random, .n_init = runs}).problems[0].inertia);
  EXPECT_TRUE(std::is_sorted(inertia.rbegin(), inertia.rend()));
  EXPECT_LT(inertia.back(), inertia.front());
}

}  // namespace
}  // namespace flashkmeans::test
