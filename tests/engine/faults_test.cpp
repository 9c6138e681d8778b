// What the engine must get right in unusual surroundings.
#include <sys/resource.h>

#include <cmath>
#include <fstream>

#include "engine/harness.hpp"
#include "engine/memory/host_memory.hpp"

namespace flashkmeans::test {
namespace {

Checkpoint checkpoint_after_two(const Matrix& rows, Options options) {
  Checkpoint saved;
  options.on_checkpoint = [&](const Checkpoint& checkpoint) { saved = checkpoint.iteration == 2 ? checkpoint : saved; };
  options.checkpoint_seconds = 0;
  Rig().fit(rows.view(), options);
  return saved;
}

TEST(Fingerprint, ChangesWithAnyValueAlsoWhereDistancesToRowZeroStay) {
  Random random(1);
  Matrix rows = blobs(300, 4, 5, random);
  std::fill_n(rows[0], 4, 0.0);
  Options options{.clusters = 20, .max_iter = 5, .tol = 0};
  const Checkpoint saved = checkpoint_after_two(rows, options);
  ASSERT_EQ(saved.iteration, 2);
  options.resume = &saved;
  for (int trial = 0; trial < 20; ++trial) {
    Matrix other = rows;
    double* row = other[1 + random.below(299)];
    trial % 2 == 0 ? std::swap(row[0], row[1]) : void(row[random.below(4)] *= -1);
    EXPECT_TRUE(is_error(error_of([&] { Rig({}, trial % 3).fit(other.view(), options); }), ErrorCode::invalid_data,
                         "other rows"));
  }
  EXPECT_FALSE(error_of([&] { Rig({}, 2).fit(rows.view(), options); }));
}

TEST(History, KeepsItsDigitsBesideFarRows) {
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    Random random(trial);
    Problem problem{.rows = blobs(3000, 4, 1, random), .start = {}, .max_iter = 6};
    const int64_t far = trial % 2 == 0 ? 0 : 3;
    std::fill_n(problem.rows[far], 4, trial < 6 ? 1e9 : -1e60);
    problem.start = Matrix(4, {problem.rows[0], problem.rows[8]});
    const CountingSource source(problem.rows, DType::f64);
    const Result want = Rig().fit(source, options_of(problem));
    for (int iterations = 1; iterations <= 6; ++iterations) {
      Problem shorter = problem;
      shorter.max_iter = iterations;
      shorter.relabel = false;
      const double inertia = solve(shorter).last.inertia;
      EXPECT_NEAR(want.problems[0].history.at(iterations - 1).inertia, inertia, 1e-9 * inertia);
    }
    Resources resources{.tuning = {.block_rows = trial % 3 == 0 ? 0 : 100}};
    if (trial % 3 == 2)
      resources.device_memory =
          least_budget(resources, &Resources::device_memory, 1, source, options_of(problem)) + 16 * kKiB;
    expect_same(Rig(resources, trial % 3 == 1 ? 2 : 1, trial).fit(source, options_of(problem)), want);
  }
}

TEST(Budgets, TheAdvisedOneIsAccepted) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const CountingSource source(blobs(200 + random.below(3000), 1 + random.below(12), 4, random), DType::f64);
    const Options options{.clusters = 1 + random.below(30),
                          .init = static_cast<Init>(random.below(2)),
                          .max_iter = 1,
                          .empty = static_cast<EmptyClusters>(random.below(2)),
                          .sample = random.below(2) * (100 + random.below(2000))};
    const auto gpus = static_cast<int>(random.below(4));
    const auto budget = gpus > 0 && random.below(2) == 0 ? &Resources::device_memory : &Resources::host_memory;
    Resources resources;
    resources.*budget = least_budget(resources, budget, gpus, source, options);
    CollectingSink sink(source.rows());
    EXPECT_FALSE(error_of([&] { Rig(resources, gpus).fit(source, options, {.sink = &sink}); }));
  }
}

TEST(Budgets, TheResultsCentroidsCount) {
  const Matrix rows(4, 32);
  const Matrix centroids(4096, 32);
  const MatrixView view = centroids.view();
  std::vector<double> out(centroids.values.size());
  const auto host_bytes = [&](const Outputs& outputs) {
    return Rig({}, 1).engine->run(rows.view(), &view, {}, outputs).memory.host_bytes;
  };
  EXPECT_GE(host_bytes({}) - host_bytes({.centroids = out.data()}), 4096 * 32 * 8);
}

/// A terabyte, of which only plans are made.
class UnreadSource : public RowSource {
  [[nodiscard]] int64_t rows() const override { return int64_t{1} << 32; }
  [[nodiscard]] int64_t dims() const override { return 64; }
  [[nodiscard]] DType type() const override { return DType::f32; }
  void read(int64_t /*first*/, int64_t /*count*/, void* /*out*/) const override { ADD_FAILURE(); }
};

TEST(Budgets, AnIntegratedGpuSharesTheHostsMemory) {
  const auto total = [](bool integrated) {
    Rig rig({}, 1);
    rig.gpu().integrated = integrated;
    rig.gpu().capacity = engine::available_host_memory();
    const MemoryPlan plan = rig.engine->memory_plan(UnreadSource(), {.clusters = 8});
    return static_cast<double>(plan.device_bytes + plan.host_bytes) / static_cast<double>(rig.gpu().capacity);
  };
  EXPECT_GT(total(false), 1.2);
  EXPECT_LT(total(true), 0.9);
  EXPECT_GT(total(true), 0.5);
}

/// Leaves this process so many bytes of address space.
void limit_address_space(int64_t room) {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const auto bytes = static_cast<rlim_t>(pages * getpagesize() + room);
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_AS, &limit);
}

TEST(ProcessLimits, BoundTheDefaultBudget) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto plans_within_limit = [] {
    limit_address_space(512 * kMiB);
    return Rig().engine->memory_plan(UnreadSource(), {.clusters = 8}).host_bytes < 512 * kMiB;
  };
  EXPECT_EXIT(_exit(plans_within_limit() ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

TEST(ProcessLimits, AThreadThatCannotStartIsAnError) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto is_refused = [](int gpus) {
    const CountingSource source(Matrix(100, 2), DType::f32);
    Rig rig({.host_memory = kMiB}, gpus);
    limit_address_space(kMiB);  // Less than a stack.
    return is_error(error_of([&] { rig.fit(source, {.clusters = 2}); }), ErrorCode::out_of_memory, "start a thread");
  };
  for (const int gpus : {0, 2}) EXPECT_EXIT(_exit(is_refused(gpus) ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

TEST(Ranks, ShareAGpuByItsUuidAndNotItsIndex) {
  Random random(2);
  const CountingSource source(blobs_of(DType::f32, 40'000, 16, 4, random), DType::f32);
  for (const bool one_card : {false, true}) {
    on_ranks(4, [&](Communicator& ranks) {
      Rig rig({.communicator = &ranks}, 1);
      rig.gpu().uuid = one_card ? "card" : std::to_string(ranks.rank());
      rig.gpu().capacity = 2 * kMiB;
      const MemoryPlan plan = rig.fit(source, {.clusters = 4, .init = Init::random, .max_iter = 1}).memory;
      EXPECT_EQ(plan.resident_rows == 10'000, !one_card);
    });
  }
}

TEST(Ranks, OneMayAskForTheOrderAlone) {
  Random random(3);
  const Matrix rows = blobs(500, 3, 4, random);
  const auto errors = on_ranks(3, [&](Communicator& ranks) {
    std::vector<int64_t> order(500);
    std::vector<int64_t> offsets(5);
    const Outputs grouped{.order = order.data(), .offsets = offsets.data()};
    Rig({.communicator = &ranks}).fit(rows.view(), {.clusters = 4}, ranks.rank() == 1 ? grouped : Outputs{});
    EXPECT_EQ(offsets.back(), ranks.rank() == 1 ? 500 : 0);
  });
  for (const auto& error : errors) EXPECT_FALSE(error);
}

TEST(Streams, HostRowsAreReadAfterWhatTheDefaultStreamHolds) {
  Random random(4);
  const Matrix rows = blobs(500, 3, 4, random);
  for (int seed = 0; seed < 8; ++seed) {
    Matrix arriving(500, 3);
    Rig rig({}, 1, seed);
    rig.gpu().callers_work = [&] { std::ranges::copy(rows.values, arriving.values.begin()); };
    expect_same(rig.fit(arriving.view(), {.clusters = 4}), Rig().fit(rows.view(), {.clusters = 4}));
  }
}

}  // namespace
}  // namespace flashkmeans::test
