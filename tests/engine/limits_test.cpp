// Arguments, invalid data, the memory plan and very large inputs.
#include <sys/stat.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>

#include "engine/harness.hpp"
#include "engine/memory/host_memory.hpp"

namespace flashkmeans::test {
namespace {

TEST(Arguments, AreRefusedByName) {
  const Matrix matrix(10, 2);
  const std::vector<int64_t> offsets{0, 7, 5};
  const auto refused = [&](const char* words, const std::function<void(MatrixView&, Options&)>& spoil) {
    MatrixView rows = matrix.view();
    Options options{.clusters = 3};
    spoil(rows, options);
    EXPECT_TRUE(is_error(error_of([&] { fit(rows, options, {.device = "cpu"}); }), ErrorCode::invalid_argument, words));
  };
  refused("null", [](auto& rows, auto&) { rows.data = nullptr; });
  refused("65537 dimensions", [](auto& rows, auto&) { rows.dims = 65537; });
  refused("2^40", [](auto& rows, auto&) { rows.rows = (int64_t{1} << 40) + 1; });
  refused("row stride", [](auto& rows, auto&) { rows.row_stride = 1; });
  refused("row_offsets", [&](auto& rows, auto&) { rows.row_offsets = offsets; });
  refused("no GPU holds", [](auto& rows, auto&) { rows.location = Location::device; });
  refused("clusters must be 1 to", [](auto&, auto& options) { options.clusters = 0; });
  refused("16777217", [](auto&, auto& options) { options.clusters = (1 << 24) + 1; });
  refused("11 clusters are more than the 10 rows", [](auto&, auto& options) { options.clusters = 11; });
  refused("tol", [](auto&, auto& options) { options.tol = NAN; });
  refused("max_iter", [](auto&, auto& options) { options.max_iter = -1; });
  refused("frozen", [](auto&, auto& options) { options.frozen = 1; });
  refused("sample of 2", [](auto&, auto& options) { options.sample = 2; });
  refused("metric", [](auto&, auto& options) { options.metric = bits_as<Metric>(7); });
  refused("10 starting centroids", [](auto& rows, auto& options) { options.start = rows; });
  refused("1 dimensions", [](auto& rows, auto& options) { options.start = {rows.data, DType::f64, 3, 1}; });
  refused("9 weights", [](auto& rows, auto& options) { options.weights = MatrixView{rows.data, DType::f64, 9, 1}; });
  for (const char* device : {"gpu", "cuda:", "cuda:0,", "cuda:-1", "cuda:1x"})
    EXPECT_TRUE(is_error(error_of([&] { const Plan plan({.device = device}); }), ErrorCode::invalid_argument, device));
}

TEST(InvalidData, IsNamedByRowColumnAndValue) {
  Matrix rows(1000, 3);
  Matrix weights(1000, 1);
  Matrix start(2, 3);
  const auto expect_named = [&](const char* words) {
    const CountingSource source(rows, DType::f64);
    for (const int gpus : {0, 1, 2}) {
      for (const int64_t sample : {0, 900}) {
        if (gpus == 2 && sample > 0) continue;
        const Options options{.start = start.view(), .weights = weights.view(), .sample = sample};
        const auto error = error_of([&] { Rig({.tuning = {.block_rows = 64}}, gpus).fit(source, options); });
        EXPECT_TRUE(is_error(error, ErrorCode::invalid_data, words));
      }
    }
  };
  expect_named("all zero");
  rows[900][2] = 2e100;
  expect_named("line 900, column 2 is too large (2e+100");
  weights[800][0] = -1.5;
  expect_named("the weight of line 800 is negative (-1.5)");
  rows[0][1] = NAN;
  expect_named("line 0, column 1 is NaN");
  start[1][0] = INFINITY;
  EXPECT_TRUE(is_error(error_of([&] { Rig({}, 1).fit(rows.view(), {.start = start.view()}); }), ErrorCode::invalid_data,
                       "in the centroids, row 1, column 0 is infinite"));
}

TEST(InvalidData, InABatchNamesTheProblem) {
  Matrix rows(12, 1);
  const Matrix weights(1, {1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1});
  const MatrixView batch{.data = rows[0], .type = DType::f64, .rows = 4, .dims = 1, .problems = 3};
  const auto call = [&] { Rig({}, 1).fit(batch, {.clusters = 2, .weights = weights.view()}); };
  EXPECT_TRUE(is_error(error_of(call), ErrorCode::invalid_data, "all zero from row 0 of problem 1"));
  rows[9][0] = NAN;
  EXPECT_TRUE(is_error(error_of(call), ErrorCode::invalid_data, "row 1 of problem 2, column 0 is NaN"));
}

/// Zeros, but for the last row.
class HugeSource : public RowSource {
 public:
  HugeSource(int64_t row_count, int64_t dim_count, DType element, int64_t chunk = 1)
      : rows_(row_count), dims_(dim_count), type_(element), chunk_(chunk) {}
  [[nodiscard]] int64_t rows() const override { return rows_; }
  [[nodiscard]] int64_t dims() const override { return dims_; }
  [[nodiscard]] DType type() const override { return type_; }
  [[nodiscard]] int64_t preferred_rows() const override { return chunk_; }
  void read(int64_t first, int64_t count, void* out) const override {
    const int64_t bytes = count * dims_ * size_of(type_);
    std::memset(out, 0, bytes);
    if (first + count == rows_) static_cast<uint8_t*>(out)[bytes - 1] = 200;
  }

 private:
  int64_t rows_;
  int64_t dims_;
  DType type_;
  int64_t chunk_;
};

MemoryPlan plan_for(const RowSource& rows, int64_t clusters, int64_t device_memory, int64_t host_memory) {
  Rig rig({.device_memory = device_memory, .host_memory = host_memory, .threads = 16}, 1);
  rig.gpu().capacity = 80 * kGiB;
  MemoryPlan plan = rig.engine->memory_plan(rows, {.clusters = clusters});
  EXPECT_EQ(rig.gpu().counters.allocations, 0);
  EXPECT_EQ(plan.resident_rows + plan.cached_rows + plan.streamed_rows, rows.rows());
  EXPECT_LE(plan.device_bytes, device_memory);
  EXPECT_LE(plan.host_bytes, host_memory);
  return plan;
}

TEST(MemoryPlanning, SpendsMostOfEachBudgetOnRows) {
  const MemoryPlan billion = plan_for(HugeSource(1'000'000'000, 128, DType::f16), 1024, 10 * kGiB, 8 * kGiB);
  EXPECT_GT(billion.resident_rows * 256, 8 * kGiB);
  EXPECT_GT(billion.cached_rows * 256, 7 * kGiB);
  EXPECT_GE(billion.block_rows, 1 << 19);
  EXPECT_EQ(plan_for(HugeSource(32 * kMiB, 128, DType::f32, 250'000), 1024, 2 * kGiB, 4 * kGiB).block_rows % 250'000,
            0);
}

TEST(MemoryPlanning, TakesFewBytesARowBeyondTheRows) {
  const MemoryPlan plan = plan_for(HugeSource(8 * kMiB, 128, DType::f16), 1024, 70 * kGiB, 8 * kGiB);
  EXPECT_EQ(plan.resident_rows, 8 * kMiB);
  EXPECT_LE(plan.device_bytes, 8 * kMiB * (256 + 32));
}

TEST(MemoryPlanning, HonoursCgroupLimits) {
  const std::string root = ::testing::TempDir() + "flashkmeans-cgroup-" + std::to_string(getpid());
  std::vector<std::string> made;
  const auto write = [&](const std::string& name, const char* text) {
    const std::string path = root + name;
    for (size_t end = root.size(); end != std::string::npos; end = path.find('/', end + 1)) {
      if (mkdir(path.substr(0, end).c_str(), 0700) == 0) made.push_back(path.substr(0, end));
    }
    std::ofstream(path) << text;
    made.push_back(path);
  };
  write("/proc/meminfo", "MemTotal: 900 kB\nMemAvailable:    800 kB\n");
  EXPECT_EQ(engine::available_host_memory(root), 800 * 1024);
  write("/proc/self/cgroup", "4:memory:/old\n0::/slice/job\n");
  write("/sys/fs/cgroup/slice/job/memory.max", "max\n");
  write("/sys/fs/cgroup/slice/memory.max", "500000\n");
  write("/sys/fs/cgroup/slice/memory.current", "400000\n");
  write("/sys/fs/cgroup/slice/memory.stat", "anon 7\ninactive_file 200000\nactive_file 50000\n");
  EXPECT_EQ(engine::available_host_memory(root), 350'000);
  write("/sys/fs/cgroup/slice/memory.high", "450000\n");
  EXPECT_EQ(engine::available_host_memory(root), 300'000);
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "90000\n");
  write("/sys/fs/cgroup/memory/memory.usage_in_bytes", "20000\n");
  EXPECT_EQ(engine::available_host_memory(root), 70'000);
  for (auto path = made.rbegin(); path != made.rend(); ++path) std::remove(path->c_str());
}

TEST(HugeInput, HasMoreRowsThan32BitsCount) {
  if (std::getenv("FLASHKMEANS_SLOW_TESTS") == nullptr) GTEST_SKIP() << "takes minutes; set FLASHKMEANS_SLOW_TESTS";
  struct LastLabel : RowSink {
    void write(int64_t first, std::span<const int32_t> labels, std::span<const double> /*distances*/) override {
      if (labels.back() == 1) row = first + std::ssize(labels) - 1;
    }
    int64_t row = -1;
  } sink;
  const HugeSource rows((int64_t{1} << 31) + 5, 1, DType::u8);
  const Matrix start(1, {1, 150});
  const Result got =
      fit(rows, {.start = start.view(), .max_iter = 1, .tol = 0}, {.host_memory = 256 * kMiB}, {.sink = &sink});
  EXPECT_EQ(got.counts, (std::vector<int64_t>{rows.rows() - 1, 1}));
  EXPECT_EQ(got.centroids, (std::vector<double>{0, 200}));
  EXPECT_EQ(sink.row, rows.rows() - 1);
}

}  // namespace
}  // namespace flashkmeans::test
