#include <algorithm>
#include <cmath>
#include <set>

#include "base/minibatch/draws.hpp"
#include "engine/errors.hpp"
#include "engine/harness.hpp"

namespace flashkmeans::test {
namespace {

/// Overlapping groups of unequal size, one after the other. Every `apart` rows cycle through places `spread` apart.
Matrix sorted_mixture(int64_t rows, int64_t dims, int64_t parts, Random& random, int64_t apart = 1, double spread = 0) {
  Matrix centres(parts + apart, dims);
  for (double& value : centres.values) value = random.normal();
  Matrix matrix(rows, dims);
  for (int64_t row = 0; row < rows; ++row) {
    const auto part = static_cast<int64_t>(std::pow(1.0 * row / rows, 2) * parts);
    for (int64_t j = 0; j < dims; ++j)
      matrix[row][j] = centres[part][j] + 0.5 * random.normal() + spread * centres[parts + row % apart][j];
  }
  return matrix;
}

double over_lloyd(const Matrix& rows, int64_t clusters, double epochs) {
  const Result got = Rig().train(rows.view(), {.clusters = clusters}, {.epochs = epochs});
  EXPECT_EQ(std::ranges::count(got.counts, 0), 0);
  EXPECT_NEAR(got.problems[0].history.back().inertia / got.problems[0].inertia, 1, 0.25);
  return got.problems[0].inertia /
         Rig().fit(rows.view(), {.clusters = clusters, .init = Init::random, .max_iter = 25}).problems[0].inertia;
}

TEST(MiniBatchLoss, IsAsLowAsLloydsOnAwkwardRows) {
  Random random(1);
  EXPECT_LT(over_lloyd(sorted_mixture(20'000, 16, 100, random), 256, 6), 1.005);
  EXPECT_LT(over_lloyd(sorted_mixture(20'000, 16, 30, random, 5, 1e4), 200, 6), 1.005);
  EXPECT_LT(over_lloyd(sorted_mixture(20'000, 8, 1, random, 200, 1e3), 800, 8), 1.005);
  EXPECT_LT(over_lloyd(sorted_mixture(20'000, 2, 3, random), 1000, 6), 1.005);
  Matrix half_equal = sorted_mixture(20'000, 16, 100, random);
  std::fill_n(half_equal[0], 10'000 * 16, 0.0);
  EXPECT_LT(over_lloyd(half_equal, 128, 6), 1.005);
  for (const double scale : {1e90, 1e-90}) {
    Matrix rows = sorted_mixture(5000, 5, 30, random);
    for (double& value : rows.values) value = (value + 1e6) * scale;
    EXPECT_LT(over_lloyd(rows, 40, 10), 1.005) << scale;
  }
}

TEST(MiniBatchLoss, DoesNotDependOnHowFarApartGroupsLie) {
  const auto inertia = [](double spread, uint64_t seed) {
    Random random(3);
    const Matrix rows = sorted_mixture(24'000, 16, 300, random, 6, spread);
    return Rig().train(rows.view(), {.clusters = 256, .seed = seed}, {.epochs = 6}).problems[0].inertia;
  };
  const double near = inertia(4, 0);
  for (const uint64_t seed : {0, 1, 2, 3}) EXPECT_LT(inertia(3000, seed) / near, 1.01) << seed;
}

TEST(MiniBatchLoss, LeavesNoClusterEmptyWhileRowsDiffer) {
  Random random(2);
  Matrix rows(3000, 3);
  for (int64_t row = 0; row < 200; ++row) std::fill_n(rows[random.below(3000)], 3, random.normal());
  const auto distinct = std::ssize(std::set(rows.values.begin(), rows.values.end()));
  for (const int64_t clusters : {int64_t{150}, distinct, distinct + 20}) {
    const Result got = Rig().train(rows.view(), {.clusters = clusters}, {.epochs = 0.5});
    EXPECT_EQ(std::ranges::count(got.counts, 0), std::max<int64_t>(0, clusters - distinct));
  }
}

TEST(MiniBatchDraws, AnEpochVisitsEveryRow) {
  for (const int64_t rows : {1, 2, 255, 1000, 4097}) {
    for (const int64_t run : {1, 8}) {
      const minibatch::Draws draws{{7}, rows, run};
      for (const int64_t epoch : {0, 1}) {
        std::set<int64_t> seen;
        for (int64_t draw = 0; draw < round_up(rows, run); ++draw)
          seen.insert(draws.row(epoch * round_up(rows, run) + draw));
        EXPECT_EQ(std::ssize(seen), rows);
        EXPECT_EQ(*seen.rbegin(), rows - 1);
      }
    }
  }
}

struct Case {
  explicit Case(uint64_t seed)
      : random(seed),
        problem(random_problem(random, 50 + random.below(1500))),
        source(problem.rows, problem.type),
        options(options_of(problem)) {
    if (random.below(3) != 0) options.start.rows = options.frozen;
    if (options.start.rows == 0) options.start = {};
    options.clusters = problem.start.rows + random.below(30);
    options.n_init = random.below(5) == 0 ? 2 : 1;
    method = {.epochs = random.below(2) == 0 ? 0.3 : 2, .max_iter = random.below(4) == 0 ? 3 : 0};
    source.chunk_rows = seed % 5 < 2 ? 1 : static_cast<int64_t>(seed) + 1;
  }

  Random random;
  Problem problem;
  CountingSource source;
  Options options;
  MiniBatch method;
};

TEST(MiniBatchPlans, AllGiveTheSameBitsAndExactLabels) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Case c(seed);
    const Result want = Rig({.threads = 1}).train(c.problem.rows.view(), c.options, c.method);
    EXPECT_EQ(want.problems[0].history.size() - want.problems[0].iterations, 32U);
    if (c.options.relabel) {
      const MatrixView centroids{want.centroids.data(), DType::f64, want.clusters, want.dims};
      const Matrix rows = c.problem.metric == Metric::cosine ? unit_rows(c.problem.rows) : c.problem.rows;
      EXPECT_TRUE(want.labels == oracle_assign(rows, Matrix(centroids.dims, want.centroids)).labels);
    }
    for (int64_t j = 0; c.options.frozen > 0 && c.problem.metric == Metric::l2 && j < want.dims; ++j)
      EXPECT_EQ(want.centroids[j], c.problem.start[0][j]);

    const auto gpus = static_cast<int>(seed % 3);
    Resources resources{.threads = 3, .tuning = {.block_rows = 100}};
    const auto budget = gpus == 0 ? &Resources::host_memory : &Resources::device_memory;
    resources.*budget = 1;
    try {
      Rig(resources, gpus).train(c.source, c.options, c.method);
    } catch (const engine::BudgetError& error) {
      resources.*budget = std::max(error.device.needed, error.host.needed) + c.random.below(100 * kKiB);
    }
    Rig rig(resources, gpus, seed);
    const Result got =
        rig.train(gpus == 1 && seed % 2 == 0 ? Rows(rig.lend(c.source)) : Rows(c.source), c.options, c.method);
    expect_same(got, want);
    for (const SimulatedGpu& gpu : rig.gpus) EXPECT_LE(gpu.counters.peak_bytes[0], got.memory.device_bytes);
    if (seed % 6 != 0) continue;
    for (const auto& error : on_ranks(3, [&](Communicator& ranks) {
           expect_same(Rig({.communicator = &ranks}, ranks.rank() % 2).train(c.source, c.options, c.method), want);
         }))
      EXPECT_FALSE(error);
  }
}

TEST(MiniBatchPlans, AChunkIsDecodedOnceForManyBatches) {
  Random random(3);
  const Matrix rows = sorted_mixture(1 << 19, 4, 10, random);  // Enough for runs of two rows.
  Matrix weights(rows.rows, 1);
  for (double& weight : weights.values) weight = static_cast<double>(random.below(4));
  CountingSource source(rows, DType::f64);
  CountingSource weighing(weights, DType::f32);
  std::atomic<int64_t> reads = 0;
  for (CountingSource* each : {&source, &weighing}) {
    each->chunk_rows = 1001;
    each->before_read = [&](int64_t /*first*/, int64_t /*count*/) { ++reads; };
  }
  Options options{.clusters = 64, .relabel = false};
  options.weights = weights.view();
  const Result want = Rig().train(rows.view(), options, {.epochs = 0.3});
  options.weights = weighing;
  for (const int gpus : {0, 2}) {
    reads = 0;
    const Result got = Rig({.host_memory = 12 << 20, .threads = 3}, gpus).train(source, options, {.epochs = 0.3});
    EXPECT_EQ(got.centroids, want.centroids);
    EXPECT_LT(reads, 5000);  // There are 78,000 runs.
    EXPECT_LE(got.memory.host_bytes, 12 << 20);
  }
}

TEST(MiniBatchPlans, ACallCancelledAnywhereResumesToTheSameBits) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Case c(seed);
    int reports = 0;
    c.options.on_progress = [&](const Progress&) { return ++reports > 0; };
    const Result want = Rig().train(c.source, c.options, c.method);
    Checkpoint saved;
    c.options.on_checkpoint = [&](const Checkpoint& checkpoint) { saved = checkpoint; };
    c.options.checkpoint_seconds = seed % 2 == 0 ? 0 : 1e9;
    // Reports that come by the clock may be fewer this time.
    std::optional<Error> error;
    for (int64_t last = seed % 3 == 0 ? reports - c.random.below(3) : c.random.below(reports); !error; --last) {
      reports = 0;
      c.options.on_progress = [&](const Progress&) { return ++reports < last; };
      error = error_of([&] { Rig({}, 1, seed).train(c.source, c.options, c.method); });
    }
    EXPECT_TRUE(is_error(error, ErrorCode::cancelled));
    const Checkpoint from = saved;
    c.options.on_progress = nullptr;
    c.options.resume = &from;
    expect_same(Rig({}, static_cast<int>(seed % 3)).train(c.source, c.options, c.method), want);

    if (from.centroids.empty()) continue;
    for (double& value : c.problem.rows.values) value += c.random.below(4) == 0 ? 1 : 0;
    EXPECT_TRUE(is_error(error_of([&] { Rig().train(c.problem.rows.view(), c.options, c.method); }),
                         ErrorCode::invalid_data, "other rows"));
  }
}

TEST(MiniBatchStages, IterationsAfterwardsEqualAFitFromItsCentroids) {
  Random random(3);
  const Matrix rows = sorted_mixture(2000, 7, 20, random);
  for (const Metric metric : {Metric::l2, Metric::cosine}) {
    const Result trained = Rig().train(rows.view(), {.clusters = 30, .metric = metric}, {.epochs = 1});
    const Result want = Rig().fit(
        rows.view(), {.start = {trained.centroids.data(), DType::f64, 30, 7}, .max_iter = 3, .metric = metric});
    const Result got = Rig().train(rows.view(), {.clusters = 30, .metric = metric}, {.epochs = 1, .max_iter = 3});
    EXPECT_EQ(got.centroids, want.centroids);
    EXPECT_EQ(got.problems[0].iterations, want.problems[0].iterations);
  }
}

TEST(MiniBatchStages, WithoutLabelsOnlyDrawnRowsAreReadAndChecked) {
  Random random(4);
  Matrix rows = sorted_mixture(20'000, 4, 10, random);
  Options options{.clusters = 10, .empty = EmptyClusters::keep, .relabel = false};
  const CountingSource source(rows, DType::f64);
  const Result got = Rig({}, 1).train(source, options, {.epochs = 0.1});
  EXPECT_LT(source.passes(), 0.12);
  EXPECT_TRUE(got.labels.empty() && got.counts.empty());
  options.relabel = true;
  EXPECT_EQ(Rig().train(source, options, {.epochs = 0.1}).centroids, got.centroids);

  rows[19'999][3] = NAN;
  EXPECT_TRUE(is_error(error_of([&] { Rig().train(rows.view(), options, {.epochs = 0.1}); }), ErrorCode::invalid_data,
                       "row 19999"));
  for (int64_t row = 777; row < 20'000; row += 50) rows[row][1] = INFINITY;
  options.relabel = false;
  for (const int gpus : {0, 2})
    EXPECT_TRUE(is_error(error_of([&] { Rig({}, gpus).train(rows.view(), options, {.epochs = 0.1}); }),
                         ErrorCode::invalid_data, "row 777"));
  const Matrix weights(source.rows(), 1);
  options.weights = weights.view();
  EXPECT_TRUE(
      is_error(error_of([&] { Rig().train(source, options, {.epochs = 0.1}); }), ErrorCode::invalid_data, "all zero"));
}

TEST(MiniBatchStages, EachProblemOfABatchEqualsItsOwnRunAndASampleIsTrainedOn) {
  Random random(5);
  const Matrix rows = sorted_mixture(1200, 3, 12, random);
  const Result got =
      Rig({}, 2).train(MatrixView{.data = rows[0], .type = DType::f64, .rows = 400, .dims = 3, .problems = 3},
                       {.clusters = 5, .sample = 300}, {.epochs = 2});
  for (int64_t problem = 0; problem < 3; ++problem) {
    const Result own =
        Rig().train(MatrixView{rows[400 * problem], DType::f64, 400, 3}, {.clusters = 5, .sample = 300}, {.epochs = 2});
    EXPECT_TRUE(std::equal(own.centroids.begin(), own.centroids.end(), got.centroids.begin() + 15 * problem));
    EXPECT_TRUE(std::equal(own.labels.begin(), own.labels.end(), got.labels.begin() + 400 * problem));
    EXPECT_EQ(got.problems[problem].iterations, 0);
  }
  EXPECT_TRUE(is_error(error_of([&] { Rig().train(rows.view(), {.clusters = 5}, {.epochs = NAN}); }),
                       ErrorCode::invalid_argument, "epochs"));
}

}  // namespace
}  // namespace flashkmeans::test
