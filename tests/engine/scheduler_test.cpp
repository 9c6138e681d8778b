#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <numeric>
#include <thread>

#include "engine/harness.hpp"
#include "engine/rows/prefetcher.hpp"

namespace flashkmeans::test {
namespace {

using engine::Space;

TEST(Scheduler, EveryPlanGivesTheOraclesAnswerWithinItsBudgets) {
  std::array<int, 3> tiers_seen{};
  for (uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Problem problem = random_problem(random, 1 + random.below(4000));
    const CountingSource source(problem.rows, problem.type);
    const CountingSource weights(Matrix(1, problem.weights), DType::f64);
    Options options = options_of(problem);
    const Result want = Rig().fit(problem.rows.view(), options);
    expect_solution(want, solve(problem));

    const int gpus = seed % 4 == 0 ? 0 : 1;
    const int64_t supply = gpus == 0 ? random.below(2) : std::max<int64_t>(0, random.below(6) - 2);
    const Rows on_host = supply == 0 ? Rows(source) : Rows(source.in_memory());
    if (!problem.weights.empty() && random.below(2) == 0) options.weights = weights;
    Resources resources{.threads = static_cast<int>(1 + random.below(3))};
    resources.tuning = {.changed_rows_only = random.below(6) != 0,
                        .overlap = random.below(6) != 0,
                        .block_rows = random.below(2) == 0 ? 0 : 20 + random.below(300)};
    const auto spare = [&] { return random.below(source.rows() * 40); };
    resources.host_memory = least_budget(resources, &Resources::host_memory, gpus, on_host, options) + 4 * spare();
    if (gpus > 0)
      resources.device_memory =
          least_budget({.tuning = resources.tuning}, &Resources::device_memory, 1, on_host, options) + spare();

    Rig rig(resources, gpus, seed);
    if (gpus > 0 && random.below(2) == 0) rig.gpu().best_block_rows = 100 + random.below(500);
    const Result got =
        rig.fit(supply < 2 ? on_host : rig.lend(source, supply == 2 ? Space::pinned : Space::device), options);
    expect_same(got, want);
    EXPECT_LE(got.memory.host_bytes, resources.host_memory);
    if (gpus == 0) continue;
    EXPECT_LE(rig.gpu().counters.peak_bytes[0], got.memory.device_bytes);
    EXPECT_LE(rig.gpu().counters.peak_bytes[1], got.memory.host_bytes);
    EXPECT_LE(got.memory.device_bytes, resources.device_memory);
    tiers_seen[0] += got.memory.resident_rows > 0 && got.memory.resident_rows < source.rows() ? 1 : 0;
    tiers_seen[1] += supply == 0 && got.memory.cached_rows > 0 ? 1 : 0;
    tiers_seen[2] += got.memory.streamed_rows > 0 ? 1 : 0;
  }
  for (const int count : tiers_seen) EXPECT_GE(count, 3) << ::testing::PrintToString(tiers_seen);
}

class Streaming : public ::testing::Test {
 protected:
  Streaming() : source(problem.rows, DType::f32) {}

  static Problem make_problem() {
    Random random(1);
    Problem made{.rows = blobs_of(DType::f32, 60'000, 24, 12, random), .start = {}, .max_iter = 3};
    made.start = some_rows(made.rows, 12);
    return made;
  }

  Problem problem = make_problem();
  CountingSource source;
  Options options = options_of(problem);
  Resources tight{.device_memory = 2 * kMiB, .host_memory = 2 * kMiB};
};

TEST_F(Streaming, TheSimulationNoticesMissingWaits) {
  Rig rig(tight, 1, 3);
  rig.gpu().drops_lane_waits = true;
  Result got;
  error_of([&] { got = rig.fit(source, options); });
  EXPECT_FALSE(got.centroids == Rig().fit(source, options).centroids);
  rig.gpu().violations.clear();
}

TEST_F(Streaming, ReadsOnlyWhatIsNeitherResidentNorCached) {
  for (const int gpus : {0, 1}) {
    source.rows_read = 0;
    options.tol = 1e-12;
    Rig rig(tight, gpus);
    const MemoryPlan plan = rig.engine->memory_plan(source, options);
    EXPECT_EQ(source.rows_read, 0);
    EXPECT_EQ(rig.fit(source, options).memory.streamed_rows, plan.streamed_rows);
    EXPECT_GT(plan.resident_rows, 0);
    EXPECT_EQ(plan.cached_rows > 0, gpus > 0);
    EXPECT_GT(plan.streamed_rows, 0);
    EXPECT_EQ(source.rows_read, source.rows() + (3 + 1) * plan.streamed_rows);
  }
}

TEST_F(Streaming, TheNextPassStartsToUploadEarlyAndNothingGoesUpTwice) {
  const auto uploaded_by_iteration = [&](bool overlap) {
    tight.tuning.overlap = overlap;
    Rig rig(tight, 1);
    std::map<int64_t, int64_t> bytes;
    options.on_progress = [&](const Progress& progress) {
      bytes.emplace(progress.iteration, rig.gpu().counters.bytes_uploaded);
      return true;
    };
    rig.fit(source, options);
    return std::pair(bytes.at(2), rig.gpu().counters.bytes_uploaded);
  };
  const auto [early, in_all] = uploaded_by_iteration(true);
  const auto [in_turn, in_turn_in_all] = uploaded_by_iteration(false);
  EXPECT_GT(early, in_turn);
  EXPECT_EQ(in_all, in_turn_in_all);
}

TEST_F(Streaming, AnIterationOverManyResidentBlocksIsReportedBeforeTheNextIsComputed) {
  Rig rig({.tuning = {.block_rows = 2000}}, 1);
  std::map<int64_t, int64_t> calls;
  options.on_progress = [&](const Progress& progress) {
    calls.emplace(progress.iteration, rig.gpu().counters.calls);
    return true;
  };
  EXPECT_EQ(rig.fit(source, options).memory.resident_rows, source.rows());
  ASSERT_EQ(calls.size(), 4U);
  EXPECT_GE(calls.at(3) - calls.at(2), source.rows() / 2000);
}

TEST_F(Streaming, SeedingTakesAtMostTwoMorePasses) {
  for (const auto& [init, passes] : {std::pair(Init::kmeans_plus_plus, 2), std::pair(Init::random, 0)}) {
    source.rows_read = 0;
    options = {.clusters = 12, .init = init, .max_iter = 0};
    const Resources least{.device_memory = least_budget({}, &Resources::device_memory, 1, source, options) + kMiB,
                          .host_memory = least_budget({}, &Resources::host_memory, 1, source, options) + kMiB};
    const Result result = Rig(least, 1).fit(source, options);
    EXPECT_GT(result.memory.streamed_rows, 0);
    EXPECT_EQ(source.rows_read, source.rows() + (passes + 1) * result.memory.streamed_rows);
  }
}

TEST_F(Streaming, AssignIsOnePassAndFeedsTheSink) {
  const Labelling want = oracle_assign(problem.rows, problem.start);
  for (const int gpus : {0, 1, 2}) {
    for (const bool with_distances : {false, true}) {
      source.rows_read = 0;
      CollectingSink sink(source.rows(), with_distances);
      const MatrixView centroids = problem.start.view();
      Rig rig(tight, gpus, gpus + (with_distances ? 7 : 0));
      const Result& got = rig.engine->run(source, &centroids, {}, {.sink = &sink});
      EXPECT_EQ(source.rows_read, source.rows());
      EXPECT_TRUE(got.labels.empty());
      EXPECT_TRUE(sink.labels == want.labels);
      EXPECT_TRUE(!with_distances || sink.distances == want.distances);
      EXPECT_EQ(got.counts, want.counts);
      EXPECT_EQ(got.problems[0].inertia, want.inertia);
    }
  }
}

TEST_F(Streaming, ReadsWholeChunks) {
  source.chunk_rows = 1700;
  std::atomic<int> split_chunks = 0;
  source.before_read = [&](int64_t first, int64_t count) {
    split_chunks += first % 1700 != 0 || (count % 1700 != 0 && first + count != source.rows()) ? 1 : 0;
  };
  EXPECT_GT(Rig({.device_memory = 2 * kMiB, .host_memory = 3 * kMiB}, 1).fit(source, options).memory.streamed_rows, 0);
  EXPECT_EQ(split_chunks, 0);
}

TEST_F(Streaming, AReadErrorEndsTheCallAndThePlanLivesOn) {
  const Result want = Rig().fit(source, options);
  for (const int gpus : {0, 1}) {
    Rig rig(tight, gpus);
    for (const double passes : {0.0, 0.9, 1.5, 2.9}) {
      source.rows_read = 0;
      source.before_read = [&](int64_t, int64_t) {
        if (source.passes() >= passes) throw Error(ErrorCode::io, "bad sector");
      };
      EXPECT_TRUE(is_error(error_of([&] { rig.fit(source, options); }), ErrorCode::io, "bad sector"));
    }
    source.before_read = nullptr;
    expect_same(rig.fit(source, options), want);
  }
}

TEST(Scheduler, ADeviceFaultAnywhereEndsTheCallAndThePlanLivesOn) {
  Random random(5);
  const CountingSource source(blobs_of(DType::u8, 700, 40, 3, random), DType::u8);
  const Options options{.clusters = 5, .max_iter = 2};
  Resources resources{.tuning = {.block_rows = 100}};
  resources.device_memory = least_budget(resources, &Resources::device_memory, 1, source, options) + 10 * kKiB;
  Rig rig(resources, 1);
  const Result want = rig.fit(source, options);
  ASSERT_LT(want.memory.resident_rows, 700);
  rig.gpu().counters.calls = 0;
  rig.fit(source, options);
  for (int64_t call = rig.gpu().counters.calls - 1; call >= 0; --call) {
    rig.gpu().counters.calls = 0;
    rig.gpu().failing_call = call;
    EXPECT_TRUE(is_error(error_of([&] { rig.fit(source, options); }), ErrorCode::device)) << call;
  }
  rig.gpu().failing_call = -1;
  expect_same(rig.fit(source, options), want);
}

TEST_F(Streaming, DefaultBudgetsFollowFreeMemory) {
  Rig rig({}, 1);
  rig.gpu().capacity = 3 * kMiB;
  const Result got = rig.fit(source, options);
  EXPECT_GT(got.memory.cached_rows, 0);
  expect_same(got, Rig().fit(source, options));
}

TEST_F(Streaming, ProgressGoesOnWhileAReadStalls) {
  std::atomic<bool> stalled = false;
  std::atomic<bool> cancelled = false;
  source.before_read = [&](int64_t, int64_t) {
    stalled = true;
    while (!cancelled) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  options.on_progress = [&](const Progress&) { return !(cancelled = stalled.load()); };
  EXPECT_TRUE(is_error(error_of([&] { Rig(tight, 1).fit(source, options); }), ErrorCode::cancelled));
}

TEST(Scheduler, CachesRowsUnlessALongIterationHidesTheReading) {
  constexpr double kBillionRowWork = 1e9 * 128 * 32768;
  EXPECT_TRUE(engine::computing_hides_reading(kBillionRowWork, 5));
  EXPECT_FALSE(engine::computing_hides_reading(kBillionRowWork, 60));
  EXPECT_FALSE(engine::computing_hides_reading(kBillionRowWork / 100, 1e-3));
}

engine::PlanRequest request_for_64_byte_rows(int64_t rows) {
  return {.rows = rows,
          .row_bytes = 64,
          .best_block_rows = 1 << 20,
          .threads = 16,
          .tuning = {},
          .demand = [](const engine::Layout&) { return engine::Demand{}; }};
}

TEST(Scheduler, TheRingTakesMostOfAHostBudgetThatCouldCacheLittle) {
  const auto ring_bytes = [](int64_t rows) {
    const auto plan = engine::plan_memory(request_for_64_byte_rows(rows), {128 * kMiB, 64 * kMiB});
    return plan ? plan->layout.host_slots * plan->layout.parcel_rows * 64 : 0;
  };
  EXPECT_LE(ring_bytes(1 << 22), 16 * kMiB);
  EXPECT_GT(ring_bytes(1 << 26), 32 * kMiB);
}

TEST(Scheduler, APlanWithoutItsCacheGivesBackTheCachedRowsBytes) {
  const engine::PlanRequest request = request_for_64_byte_rows(1 << 24);
  const engine::RowPlan plan = engine::plan_memory(request, {64 * kMiB, 256 * kMiB}).value_or(engine::RowPlan{});
  const engine::RowPlan bare = engine::without_cache(request, plan);
  EXPECT_GT(plan.layout.cached_rows, 0);
  EXPECT_EQ(bare.layout.cached_rows, 0);
  EXPECT_EQ(plan.bytes.host - bare.bytes.host, plan.layout.cached_rows * 64);
  EXPECT_EQ(bare.bytes.device, plan.bytes.device);
}

TEST(Scheduler, SumsWiderThanPlannedStayWithinTheBudget) {
  Random random(2);
  Problem problem{.rows = blobs(6000, 30, 4, random), .start = {}};
  problem.rows[17][3] = 1e-300;
  problem.start = some_rows(problem.rows, 40);
  const CountingSource source(problem.rows, DType::f64);
  Rig rig({.device_memory = 2 * kMiB}, 1);
  const MemoryPlan hoped = rig.engine->memory_plan(source, options_of(problem));
  const Result got = rig.fit(source, options_of(problem));
  EXPECT_LT(got.memory.resident_rows, hoped.resident_rows);
  EXPECT_LE(rig.gpu().counters.peak_bytes[0], 2 * kMiB);
  expect_solution(got, oracle_fit(problem));
}

TEST(Scheduler, AnAssignmentOnTheDeviceBringsAllResultsWithItsChecks) {
  Random random(3);
  const Matrix rows = blobs_of(DType::bf16, 1024, 16, 1, random);
  const CountingSource source(rows, DType::bf16);
  const CountingSource given(some_rows(rows, 8), DType::bf16);
  std::vector<double> centroids(size_t{8} * 16);
  std::vector<int64_t> counts(8);
  std::vector<int32_t> labels(1024);
  Rig rig({}, 1);
  const MatrixView start = rig.lend(given);
  const Outputs outputs{Location::device, rig.lend(centroids), rig.lend(counts), rig.lend(labels)};
  const Result got = rig.engine->run(rig.lend(source), &start, {}, outputs);
  EXPECT_EQ(rig.gpu().counters.waits, 2);  // The second ends every call, and finds the device idle.

  const MatrixView on_host = given.in_memory();
  const Result want = Rig().engine->run(source, &on_host, {}, {});
  EXPECT_TRUE(centroids == want.centroids && counts == want.counts && labels == want.labels);
  EXPECT_EQ(got.problems[0].inertia, want.problems[0].inertia);
}

TEST(Scheduler, ARepeatedCallOnTheDeviceAllocatesNothingAndWaitsThreeTimes) {
  Random random(3);
  const Matrix rows = blobs_of(DType::f16, 4096, 16, 1, random);
  const CountingSource source(rows, DType::f16);
  const CountingSource start(some_rows(rows, 64), DType::f16);
  std::vector<double> centroids(size_t{64} * 16);
  std::vector<int64_t> counts(64);
  std::vector<int32_t> labels(4096);
  Rig rig({}, 1);
  Options options{.start = rig.lend(start), .max_iter = 10, .tol = 0, .empty = EmptyClusters::keep, .relabel = false};
  const Outputs outputs{Location::device, rig.lend(centroids), rig.lend(counts), rig.lend(labels)};
  rig.fit(rig.lend(source), options, outputs);
  rig.gpu().counters = {};
  Result got = rig.fit(rig.lend(source), options, outputs);
  const SimulatedGpu::Counters& counters = rig.gpu().counters;
  EXPECT_EQ(counters.allocations, 0);
  EXPECT_EQ(counters.free_memory_queries, 0);
  EXPECT_EQ(counters.waits, 3);
  EXPECT_LE(counters.calls, 3 * 10 + 12);
  EXPECT_LE(counters.bytes_downloaded, 4 * kKiB);
  EXPECT_EQ(counters.bytes_uploaded, 0);

  got.centroids = centroids;
  got.counts = counts;
  got.labels = labels;
  options.start = start.in_memory();
  expect_same(got, Rig().fit(source, options));
}

TEST(Scheduler, OutputsOnTheDeviceFollowRefillsOfTheLastIterations) {
  int refilled_last = 0;
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Problem problem{.rows = blobs(600, 2, 1, random), .start = {}, .max_iter = 1 + seed % 4};
    problem.start = Matrix(2, {problem.rows[0], problem.rows[3]});
    if (seed % 3 != 0) problem.start.values[0] = 1e6;  // No row joins it.
    Options options = options_of(problem);
    options.empty = EmptyClusters::farthest;
    options.relabel = false;
    std::vector<double> centroids(6);
    std::vector<int64_t> counts(3);
    Rig rig({}, 1, seed);
    rig.fit(problem.rows.view(), options, {Location::device, rig.lend(centroids), rig.lend(counts)});
    const Result want = Rig().fit(problem.rows.view(), options);
    EXPECT_EQ(centroids, want.centroids);
    EXPECT_EQ(counts, want.counts);
    refilled_last += want.problems[0].history.back().refilled > 0 ? 1 : 0;
  }
  EXPECT_GT(refilled_last, 0);
}

TEST(Scheduler, LongRunsOfShortIterationsAreFollowedByPolling) {
  Random random(4);
  Problem problem{.rows = blobs(6000, 2, 1, random), .start = {}, .max_iter = 300};
  problem.start = Matrix(2, {problem.rows[0], problem.rows[60]});
  Rig rig({}, 1);
  const Result got = rig.fit(problem.rows.view(), options_of(problem));
  EXPECT_GT(got.problems[0].iterations, kHistoryDepth);
  EXPECT_LT(rig.gpu().counters.waits, got.problems[0].iterations / 2);
  EXPECT_EQ(std::ssize(got.seconds.iterations), got.problems[0].iterations);
  EXPECT_EQ(got.problems[0].history.back().changed, 0);
  expect_solution(got, oracle_fit(problem));
}

TEST(Scheduler, OutputsAreTheSameWhereverTheyGo) {
  Random random(6);
  Problem problem = random_problem(random, 3000);
  problem.relabel = true;
  const Solution want = oracle_fit(problem);
  std::vector<int64_t> want_order(3000);
  std::iota(want_order.begin(), want_order.end(), 0);
  std::ranges::stable_sort(want_order, {}, [&](int64_t row) { return want.last.labels[row]; });
  std::vector<int64_t> want_offsets(problem.start.rows + 1);
  std::partial_sum(want.last.counts.begin(), want.last.counts.end(), want_offsets.begin() + 1);

  for (int way = 0; way < 18; ++way) {
    SCOPED_TRACE(way);
    const int gpus = way % 3;
    Rig rig({.tuning = {.block_rows = 700}}, gpus, way);
    std::vector<int32_t> labels(3000);
    std::vector<double> distances(3000);
    std::vector<int64_t> order(3000);
    std::vector<int64_t> offsets(want_offsets.size());
    CollectingSink sink(3000);
    const bool on_device = gpus > 0 && way / 3 % 2 == 1;
    const auto place = [&](auto& values) { return on_device ? rig.lend(values) : values.data(); };
    const Outputs outputs{.location = on_device ? Location::device : Location::host,
                          .labels = way / 6 == 0 ? place(labels) : nullptr,
                          .distances = place(distances),
                          .order = place(order),
                          .offsets = place(offsets),
                          .sink = way / 6 == 1 ? &sink : nullptr};
    const Result got = rig.fit(problem.rows.view(), options_of(problem), outputs);
    EXPECT_TRUE((way / 6 == 0 ? labels : way / 6 == 1 ? sink.labels : got.labels) == want.last.labels);
    EXPECT_TRUE(distances == want.last.distances);
    EXPECT_TRUE(order == want_order);
    EXPECT_EQ(offsets, want_offsets);
  }
}

}  // namespace
}  // namespace flashkmeans::test
