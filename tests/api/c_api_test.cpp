#include <gtest/gtest.h>

#include <barrier>
#include <cstddef>
#include <cstring>
#include <thread>

#include "flashkmeans/flashkmeans.h"
#include "flashkmeans/quantizers.hpp"
#include "support/data.hpp"
#include "support/oracle.hpp"

// As in C, fields that are left out are zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define ASSERT_OK(call) ASSERT_EQ(call, FLASHKMEANS_OK) << flashkmeans_last_error()
#define EXPECT_FAILS(call, status, words) \
  EXPECT_EQ(call, status);                \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, flashkmeans_last_error())

namespace flashkmeans::test {
namespace {

constexpr int64_t kRows = 300;
constexpr int64_t kDims = 4;
constexpr int64_t kClusters = 6;

flashkmeans_rows c_rows(const Matrix& matrix) {
  return {sizeof(flashkmeans_rows), matrix.values.data(), FLASHKMEANS_F64, FLASHKMEANS_HOST, matrix.rows, matrix.dims};
}

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    flashkmeans_options_init(&options_, sizeof options_);
    options_.clusters = kClusters;
    ASSERT_OK(flashkmeans_plan_create(nullptr, &plan_));
  }
  void TearDown() override { flashkmeans_plan_destroy(plan_); }
  flashkmeans_status run() { return flashkmeans_fit(plan_, &rows_, &options_, &outputs_); }
  Result expected() { return fit(matrix_.view(), {.clusters = kClusters}); }

  Random random_{1};
  Matrix matrix_ = blobs(kRows, kDims, 9, random_);
  std::vector<double> centroids_ = std::vector<double>(kClusters * kDims);
  std::vector<int32_t> labels_ = std::vector<int32_t>(kRows);
  flashkmeans_plan* plan_ = nullptr;
  flashkmeans_rows rows_ = c_rows(matrix_);
  flashkmeans_options options_{};
  flashkmeans_outputs outputs_{
      .struct_size = sizeof outputs_, .centroids = centroids_.data(), .labels = labels_.data()};
};

TEST_F(CApi, DefaultsAndReportsAreThoseOfCpp) {
  const Result result = expected();
  const Summary& problem = result.problems[0];
  ASSERT_OK(run());
  EXPECT_EQ(centroids_, result.centroids);
  EXPECT_EQ(labels_, result.labels);

  flashkmeans_summary summary{sizeof summary};
  ASSERT_OK(flashkmeans_get_summary(plan_, 0, &summary));
  EXPECT_EQ(summary.inertia, problem.inertia);
  EXPECT_EQ(summary.iterations, problem.iterations);
  EXPECT_EQ(summary.converged, 1);
  EXPECT_EQ(summary.device, result.memory.device);
  flashkmeans_iteration second{sizeof second};
  ASSERT_OK(flashkmeans_get_iteration(plan_, 0, 1, &second));
  EXPECT_EQ(second.shift, problem.history[1].shift);
  EXPECT_FAILS(flashkmeans_get_summary(plan_, 1, &summary), FLASHKMEANS_INVALID_ARGUMENT, "no problem 1");
}

TEST_F(CApi, EveryOptionArrives) {
  const Matrix start = some_rows(matrix_, 2);
  Matrix weights(kRows, 1);
  for (double& weight : weights.values) weight = random_.uniform();
  const flashkmeans_rows c_start = c_rows(start);
  const flashkmeans_rows c_weights = c_rows(weights);
  options_ = {sizeof options_,
              kClusters,
              &c_start,
              &c_weights,
              1,
              200,
              11,
              0.0,
              2,
              3,
              FLASHKMEANS_INIT_RANDOM,
              FLASHKMEANS_METRIC_COSINE,
              FLASHKMEANS_EMPTY_KEEP,
              1};
  ASSERT_OK(run());
  const Options options{kClusters,      Init::random,        start.view(),   1,  2, 0.0, 11, 3,
                        Metric::cosine, EmptyClusters::keep, weights.view(), 200};
  EXPECT_EQ(centroids_, fit(matrix_.view(), options).centroids);
}

TEST_F(CApi, TakesRaggedBatches) {
  const int64_t offsets[] = {0, 40, kRows};
  rows_.problems = 2;
  rows_.row_offsets = offsets;
  outputs_.centroids = nullptr;
  ASSERT_OK(run());
  MatrixView first = matrix_.view();
  first.rows = 40;
  labels_.resize(40);
  EXPECT_EQ(labels_, fit(first, {.clusters = kClusters}).labels);
}

TEST_F(CApi, ListsTheNearestCentroidsInBuffersOrPieceByPiece) {
  constexpr int kCount = 3;
  Lists got{std::vector<int32_t>(kRows * kCount), std::vector<double>(kRows * kCount)};
  Lists pieces = got;
  const flashkmeans_outputs plain = outputs_;
  outputs_.nearest = got.centroids.data();
  outputs_.nearest_distances = got.distances.data();
  EXPECT_FAILS(run(), FLASHKMEANS_INVALID_ARGUMENT, "nearest_count is 0");
  outputs_.nearest_count = kCount;
  ASSERT_OK(run());
  const Lists want = oracle_nearest(matrix_, Matrix(kDims, centroids_), kCount);
  EXPECT_EQ(got.centroids, want.centroids);
  EXPECT_EQ(got.distances, want.distances);

  // A caller from before these fields must not have its call write to the last one's buffers.
  got.centroids.assign(kRows * kCount, -1);
  outputs_.struct_size = offsetof(flashkmeans_outputs, nearest_count);
  ASSERT_OK(run());
  EXPECT_EQ(got.centroids, std::vector<int32_t>(kRows * kCount, -1));

  outputs_ = plain;
  outputs_.nearest_count = kCount;
  outputs_.context = &pieces;
  outputs_.write_nearest = [](void* context, int64_t first, int64_t count, const int32_t* nearest,
                              const double* distances) {
    auto& lists = *static_cast<Lists*>(context);
    std::copy_n(nearest, count * kCount, lists.centroids.begin() + first * kCount);
    std::copy_n(distances, count * kCount, lists.distances.begin() + first * kCount);
    return 0;
  };
  const Matrix centroids(kDims, centroids_);
  const flashkmeans_rows c_centroids = c_rows(centroids);
  ASSERT_OK(flashkmeans_assign(plan_, &rows_, &c_centroids, nullptr, &outputs_));
  EXPECT_EQ(pieces.centroids, want.centroids);
  EXPECT_EQ(pieces.distances, want.distances);
  outputs_.write_nearest = [](void*, int64_t, int64_t, const int32_t*, const double*) { return 5; };
  EXPECT_FAILS(run(), FLASHKMEANS_IO_ERROR, "write_nearest callback returned 5");
}

TEST_F(CApi, ASizeLimitAndPricesHoldForOneCall) {
  const auto largest = [&] {
    int64_t most = 0;
    for (int32_t label = 0; label < kClusters; ++label)
      most = std::max(most, std::count(labels_.begin(), labels_.end(), label));
    return most;
  };
  std::vector<double> prices(kClusters);
  options_.max_size = kRows / kClusters;
  outputs_.prices = prices.data();
  ASSERT_OK(run());
  EXPECT_EQ(largest(), kRows / kClusters);
  const std::vector<int32_t> limited = labels_;

  const Matrix centroids(kDims, centroids_);
  const flashkmeans_rows c_centroids = c_rows(centroids);
  outputs_.prices = nullptr;
  options_.max_size = 0;
  options_.prices = prices.data();
  options_.price_count = kClusters;
  ASSERT_OK(flashkmeans_assign(plan_, &rows_, &c_centroids, &options_, &outputs_));
  int64_t alike = 0;
  for (int64_t row = 0; row < kRows; ++row) alike += labels_[row] == limited[row] ? 1 : 0;
  EXPECT_GT(alike, kRows * 0.97);
  ASSERT_OK(flashkmeans_assign(plan_, &rows_, &c_centroids, nullptr, &outputs_));
  EXPECT_EQ(labels_, assign(matrix_.view(), centroids.view()).labels);
  EXPECT_GT(largest(), kRows / kClusters + 5);
}

TEST_F(CApi, ReadsAndWritesThroughCallbacks) {
  rows_.data = nullptr;
  rows_.context = &matrix_;
  rows_.read = [](void* matrix, int64_t first, int64_t count, void* out) {
    std::memcpy(out, (*static_cast<Matrix*>(matrix))[first], count * kDims * sizeof(double));
    return 0;
  };
  outputs_.labels = nullptr;
  outputs_.write_distances = 1;
  outputs_.context = labels_.data();
  outputs_.write = [](void* all, int64_t first, int64_t count, const int32_t* labels, const double* distances) {
    std::copy_n(labels, count, static_cast<int32_t*>(all) + first);
    return distances != nullptr ? 0 : 1;
  };
  ASSERT_OK(run());
  EXPECT_EQ(labels_, expected().labels);

  outputs_.write_distances = 0;
  EXPECT_FAILS(run(), FLASHKMEANS_IO_ERROR, "write callback returned 1");
  rows_.read = [](void*, int64_t, int64_t, void*) { return 5; };
  EXPECT_FAILS(run(), FLASHKMEANS_IO_ERROR, "read callback returned 5");
}

TEST_F(CApi, ProgressCancelsAndLeavesNoResult) {
  ASSERT_OK(run());
  options_.on_progress = [](void*, const flashkmeans_progress* now) { return now->rows_total == kRows ? 1 : 0; };
  EXPECT_EQ(run(), FLASHKMEANS_CANCELLED);
  flashkmeans_summary summary{sizeof summary};
  EXPECT_FAILS(flashkmeans_get_summary(plan_, 0, &summary), FLASHKMEANS_INVALID_ARGUMENT, "no result");
}

TEST_F(CApi, StructsOfOlderAndNewerCallersWork) {
  options_.struct_size = offsetof(flashkmeans_options, max_iter);
  options_.max_iter = -1;
  ASSERT_OK(run());
  EXPECT_EQ(centroids_, expected().centroids);
  flashkmeans_summary summary{.struct_size = offsetof(flashkmeans_summary, iterations), .iterations = -1};
  ASSERT_OK(flashkmeans_get_summary(plan_, 0, &summary));
  EXPECT_GT(summary.inertia, 0);
  EXPECT_EQ(summary.iterations, -1);

  struct {
    flashkmeans_rows rows;
    int64_t added;
  } newer{rows_, 0};
  newer.rows.struct_size = sizeof newer;
  ASSERT_OK(flashkmeans_fit(plan_, &newer.rows, &options_, nullptr));
  newer.added = 1;
  EXPECT_FAILS(flashkmeans_fit(plan_, &newer.rows, &options_, nullptr), FLASHKMEANS_INVALID_ARGUMENT, "does not have");
}

TEST_F(CApi, MistakesAreNamed) {
  EXPECT_FAILS(flashkmeans_fit(nullptr, &rows_, &options_, nullptr), FLASHKMEANS_INVALID_ARGUMENT, "plan is null");
  EXPECT_FAILS(flashkmeans_fit(plan_, nullptr, &options_, nullptr), FLASHKMEANS_INVALID_ARGUMENT, "rows is null");
  matrix_[17][1] = 1e200;
  EXPECT_FAILS(run(), FLASHKMEANS_INVALID_DATA, "row 17");
  options_.metric = 3;
  EXPECT_FAILS(run(), FLASHKMEANS_INVALID_ARGUMENT, "metric is 3");
  options_.metric = 0;
  rows_.type = 0;
  EXPECT_FAILS(run(), FLASHKMEANS_INVALID_ARGUMENT, "type is 0");
  rows_.struct_size = 0;
  EXPECT_FAILS(run(), FLASHKMEANS_INVALID_ARGUMENT, "struct_size of rows");

  const flashkmeans_resources resources{sizeof resources, "abacus"};
  flashkmeans_plan* plan = plan_;
  EXPECT_FAILS(flashkmeans_plan_create(&resources, &plan), FLASHKMEANS_INVALID_ARGUMENT, "abacus");
  EXPECT_EQ(plan, nullptr);
}

TEST_F(CApi, TwoRanksGiveTheBitsOfOne) {
  struct Ring {
    std::barrier<> all{2};
    int64_t* values[2] = {};
  } ring;
  struct Member {
    Ring* ring;
    int rank;
  };
  const auto sum = [](void* context, int64_t* values, size_t count, int32_t /*location*/) {
    const auto [shared, rank] = *static_cast<Member*>(context);
    shared->values[rank] = values;
    shared->all.arrive_and_wait();
    for (size_t i = 0; rank == 0 && i < count; ++i) {
      values[i] = shared->values[1][i] = static_cast<int64_t>(static_cast<uint64_t>(values[i]) + shared->values[1][i]);
    }
    shared->all.arrive_and_wait();
    return 0;
  };
  const std::vector<double> alone = expected().centroids;
  const auto run_rank = [&](int rank) {
    Member member{&ring, rank};
    const flashkmeans_communicator communicator{sizeof communicator, rank, 2, 0, 1, sum, &member};
    const flashkmeans_resources resources{.struct_size = sizeof resources, .communicator = &communicator};
    flashkmeans_rows half = rows_;
    half.rows = kRows / 2;
    half.data = matrix_[rank * half.rows];
    std::vector<double> centroids(alone.size());
    const flashkmeans_outputs outputs{.struct_size = sizeof outputs, .centroids = centroids.data()};
    flashkmeans_plan* plan = nullptr;
    ASSERT_OK(flashkmeans_plan_create(&resources, &plan));
    ASSERT_OK(flashkmeans_fit(plan, &half, &options_, &outputs));
    flashkmeans_plan_destroy(plan);
    EXPECT_EQ(centroids, alone);
  };
  const std::jthread other(run_rank, 1);
  run_rank(0);
}

TEST_F(CApi, TheCallersAllocatorIsAskedForDeviceMemory) {
  if (std::string why; list_gpus(&why).empty()) GTEST_SKIP() << why;
  int requests = 0;
  const auto refuse = [](void* count, size_t) -> void* {
    ++*static_cast<int*>(count);
    return nullptr;
  };
  const flashkmeans_allocator allocator{sizeof allocator, refuse, [](void*, void*, size_t) {}, &requests};
  const flashkmeans_resources resources{.struct_size = sizeof resources, .device = "cuda", .allocator = &allocator};
  flashkmeans_plan_destroy(plan_);
  ASSERT_OK(flashkmeans_plan_create(&resources, &plan_));
  EXPECT_EQ(run(), FLASHKMEANS_OUT_OF_MEMORY);
  EXPECT_GT(requests, 0);
}

TEST_F(CApi, QuantizersAreThoseOfCpp) {
  Quantizer cpp({QuantizerKind::residual, kDims, 2, kClusters});
  cpp.train(matrix_.view());
  std::vector<uint8_t> expected_codes(kRows * 2);
  cpp.encode(matrix_.view(), expected_codes.data());
  std::vector<float> expected_rows(kRows * kDims);
  cpp.decode(expected_codes.data(), kRows, DType::f32, expected_rows.data());

  const flashkmeans_quantizer_shape shape{sizeof shape, FLASHKMEANS_RESIDUAL, kClusters, kDims, 2};
  flashkmeans_quantizer* trained = nullptr;
  flashkmeans_quantizer* restored = nullptr;
  ASSERT_OK(flashkmeans_quantizer_create(&shape, nullptr, &trained));
  ASSERT_OK(flashkmeans_quantizer_create(&shape, nullptr, &restored));
  ASSERT_OK(flashkmeans_quantizer_train(trained, &rows_, nullptr));
  const double* values = nullptr;
  size_t count = 0;
  ASSERT_OK(flashkmeans_quantizer_get_centroids(trained, &values, &count));
  ASSERT_OK(flashkmeans_quantizer_set_centroids(restored, values, count));
  const flashkmeans_minibatch method{sizeof method, 2, 1};
  ASSERT_OK(flashkmeans_quantizer_train_minibatch(trained, &rows_, nullptr, &method));
  ASSERT_OK(flashkmeans_quantizer_get_centroids(trained, &values, &count));
  cpp.train_minibatch(matrix_.view(), {}, {.epochs = 2, .max_iter = 1});
  EXPECT_TRUE(std::ranges::equal(std::span(values, count), cpp.centroids()));
  flashkmeans_quantizer_destroy(trained);

  std::vector<uint8_t> codes(expected_codes.size());
  std::vector<float> decoded(expected_rows.size());
  ASSERT_OK(flashkmeans_quantizer_encode(restored, &rows_, nullptr, codes.data()));
  ASSERT_OK(
      flashkmeans_quantizer_decode(restored, codes.data(), kRows, FLASHKMEANS_F32, decoded.data(), FLASHKMEANS_HOST));
  flashkmeans_quantizer_destroy(restored);
  EXPECT_EQ(codes, expected_codes);
  EXPECT_EQ(decoded, expected_rows);
}

TEST_F(CApi, QuantizersHaveTheMethodsOfCpp) {
  for (const int32_t kind : {FLASHKMEANS_PRODUCT, FLASHKMEANS_RESIDUAL}) {
    const bool residual = kind == FLASHKMEANS_RESIDUAL;
    const std::vector<int64_t> sizes = {kClusters, residual ? 3 : kClusters};
    const std::span<const double> coarse(matrix_[0], 5 * kDims);
    Quantizer cpp({static_cast<QuantizerKind>(kind), kDims, 2, kClusters});
    cpp.set_sizes(sizes);
    cpp.set_beam(residual ? 4 : 1);
    cpp.set_coarse_centroids(coarse);
    cpp.train_with(matrix_.view(), {}, {.minibatch = MiniBatch{2}, .rotate = !residual, .refine = 2});
    std::vector<uint8_t> expected_codes(kRows * 2);
    std::vector<int32_t> expected_labels(kRows);
    QuantizerStats stats;
    cpp.encode_to(matrix_.view(), {expected_codes.data(), expected_labels.data(), {}, &stats});

    const flashkmeans_quantizer_shape shape{sizeof shape, kind, kClusters, kDims, 2};
    const flashkmeans_minibatch method{sizeof method, 2};
    const flashkmeans_quantizer_training training{sizeof training, &method, !residual, 2};
    flashkmeans_quantizer* quantizer = nullptr;
    ASSERT_OK(flashkmeans_quantizer_create(&shape, nullptr, &quantizer));
    ASSERT_OK(flashkmeans_quantizer_set_sizes(quantizer, sizes.data(), 2));
    ASSERT_OK(flashkmeans_quantizer_set_beam(quantizer, residual ? 4 : 1));
    ASSERT_OK(flashkmeans_quantizer_set_coarse_centroids(quantizer, coarse.data(), coarse.size()));
    ASSERT_OK(flashkmeans_quantizer_train_with(quantizer, &rows_, nullptr, &training));
    const double* rotation = nullptr;
    size_t count = 0;
    ASSERT_OK(flashkmeans_quantizer_get_rotation(quantizer, &rotation, &count));
    EXPECT_TRUE(std::ranges::equal(std::span(rotation, count), cpp.rotation()));
    ASSERT_OK(flashkmeans_quantizer_set_rotation(quantizer, rotation, count));

    std::vector<uint8_t> codes;
    std::vector<int64_t> counts(2 * kClusters);
    double error = 0;
    flashkmeans_code_outputs outputs{sizeof outputs, nullptr, nullptr, &error, counts.data(), nullptr, &codes};
    outputs.write = [](void* context, int64_t /*first*/, int64_t rows, const void* some, const int32_t* /*labels*/) {
      std::copy_n(static_cast<const uint8_t*>(some), 2 * rows,
                  std::back_inserter(*static_cast<std::vector<uint8_t>*>(context)));
      return 0;
    };
    ASSERT_OK(flashkmeans_quantizer_encode_to(quantizer, &rows_, nullptr, &outputs));
    EXPECT_EQ(codes, expected_codes);
    EXPECT_EQ(error, stats.error);
    EXPECT_EQ(counts, stats.counts);

    const flashkmeans_codes one{sizeof one, codes.data(), expected_labels.data(), 1, residual ? 1 : 0};
    std::vector<double> row(kDims);
    std::vector<double> expected_row(kDims);
    ASSERT_OK(flashkmeans_quantizer_decode_from(quantizer, &one, FLASHKMEANS_F64, row.data()));
    cpp.decode_from({one.codes, one.labels, 1, one.levels}, DType::f64, expected_row.data());
    EXPECT_EQ(row, expected_row);
    flashkmeans_quantizer_destroy(quantizer);
  }
}

}  // namespace
}  // namespace flashkmeans::test
