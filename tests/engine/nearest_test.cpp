// Lists of the nearest centroids are the same however the call is laid out.
#include "engine/harness.hpp"

namespace flashkmeans::test {
namespace {

constexpr int kListed = 7;

class ListSink : public NearestSink {
 public:
  explicit ListSink(int64_t rows) : lists{std::vector(rows * kListed, -1), std::vector(rows * kListed, -1.0)} {}

  void write(int64_t first, std::span<const int32_t> centroids, std::span<const double> distances) override {
    EXPECT_EQ(centroids.size() % kListed, 0U);
    EXPECT_EQ(lists.centroids[first * kListed], -1);
    std::ranges::copy(centroids, lists.centroids.begin() + first * kListed);
    std::ranges::copy(distances, lists.distances.begin() + first * kListed);
  }

  Nearest buffers() { return {kListed, Location::host, lists.centroids.data(), lists.distances.data()}; }

  void expect_lists_of(const Matrix& rows, const Result& result) const {
    const Lists want = oracle_nearest(rows, Matrix(rows.dims, result.centroids), kListed);
    EXPECT_TRUE(lists.centroids == want.centroids);
    EXPECT_TRUE(lists.distances == want.distances);
  }

  Lists lists;
};

class NearestLists : public testing::Test {
 protected:
  Random random_{5};
  Matrix rows_ = blobs_of(DType::u8, 6000, 12, 20, random_);
  CountingSource source_{rows_, DType::u8};
  Options options_{.clusters = 30, .max_iter = 3};
};

TEST_F(NearestLists, ChangeNoOtherResultOfAnyMethodUnderAnyPlan) {
  Options sampled = options_;
  sampled.sample = 500;
  Options repeated = options_;
  repeated.n_init = 2;
  for (const Options& options : {options_, sampled, repeated}) {
    for (const int gpus : {0, 1, 2}) {
      const bool trains = gpus == 1;
      const auto run = [&](Rig& rig) { return trains ? rig.train(source_, options) : rig.fit(source_, options); };
      Rig plain;
      Rig rig({.tuning = {.block_rows = gpus == 2 ? 0 : 700}}, gpus);
      ListSink sink(rows_.rows);
      rig.engine->settings.nearest = options.n_init > 1 ? sink.buffers() : Nearest{.count = kListed, .sink = &sink};
      const Result got = run(rig);
      expect_same(got, run(plain));
      sink.expect_lists_of(rows_, got);
    }
  }
}

TEST_F(NearestLists, AssigningReadsTheRowsOnceWithinTheBudget) {
  const Matrix centroids = some_rows(rows_, 40);
  const MatrixView view = centroids.view();
  Rig rig({.device_memory = 400 * kKiB}, 1);
  ListSink sink(rows_.rows);
  rig.engine->settings.nearest = {.count = kListed, .sink = &sink};
  const Result got = rig.engine->run(source_, &view, {}, {});
  sink.expect_lists_of(rows_, got);
  EXPECT_EQ(source_.passes(), 1);
  EXPECT_LT(got.memory.block_rows, rows_.rows);
}

TEST_F(NearestLists, EveryRankGetsAllOfThem) {
  const auto errors = on_ranks(3, [&](Communicator& ranks) {
    Rig rig({.communicator = &ranks});
    ListSink sink(rows_.rows);
    rig.engine->settings.nearest = sink.buffers();
    sink.expect_lists_of(rows_, rig.fit(source_, options_));
  });
  for (const auto& error : errors) EXPECT_FALSE(error);
}

TEST_F(NearestLists, WhatCannotBeListedIsRefused) {
  ListSink sink(rows_.rows);
  const auto refusal = [&](const Nearest& nearest, const Options& options) {
    Rig rig;
    rig.engine->settings.nearest = nearest;
    return error_of([&] { rig.fit(source_, options); });
  };
  constexpr ErrorCode kCode = ErrorCode::invalid_argument;
  EXPECT_TRUE(is_error(refusal({.count = 31, .sink = &sink}, options_), kCode, "only 30 clusters"));
  EXPECT_TRUE(is_error(refusal({.count = 257, .sink = &sink}, {.clusters = 300}), kCode, "1 to 256"));
  EXPECT_TRUE(is_error(refusal({.count = 2}, options_), kCode, "buffers or a sink"));
  EXPECT_TRUE(is_error(refusal(sink.buffers(), {.clusters = 30, .relabel = false}), kCode, "relabel"));
}

}  // namespace
}  // namespace flashkmeans::test
