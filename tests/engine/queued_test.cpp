// Calls that only enqueue give the oracle's results, and show invalid values in their outputs.
#include <cmath>

#include "cpu/validity_ops.hpp"
#include "engine/call/queued_call.hpp"
#include "engine/harness.hpp"

namespace flashkmeans::test {
namespace {

class DeferredValidityOps final : public engine::ValidityOps {
 public:
  explicit DeferredValidityOps(SimulatedGpu& gpu) : gpu_(gpu) {}

  void find_spoiled(const RowBlock& rows, int32_t* spoiled) override {
    gpu_.defer([=, this] { ops_->find_spoiled(rows, spoiled); });
  }
  void strike_labels(const engine::Block& block, size_t state_per_row, const int32_t* spoiled) override {
    gpu_.defer([=, this] { ops_->strike_labels(block, state_per_row, spoiled); });
  }
  void strike_centroids(const engine::Model& model, const int32_t* spoiled) override {
    gpu_.defer([=, this] { ops_->strike_centroids(model, spoiled); });
  }

 private:
  SimulatedGpu& gpu_;
  ThreadPool pool_{1};
  std::unique_ptr<engine::ValidityOps> ops_ = cpu::make_validity_ops(pool_);
};

struct QueuedOutputs {
  std::vector<int32_t> labels;
  std::vector<double> centroids;
};

/// The problems have one shape. It fails the test if the call waits, allocates or breaks a rule of the back end.
QueuedOutputs run_queued(const std::vector<Problem>& problems, bool fits, int64_t block_rows, bool one_start = false) {
  const Problem& first = problems[0];
  const int64_t count = std::ssize(problems);
  const int64_t dims = first.rows.dims;
  const int64_t problem_stride = (first.rows.rows + 3) * dims;
  std::vector<std::byte> rows(count * problem_stride * size_of(first.type));
  std::vector<double> starts;
  for (int64_t problem = 0; problem < count; ++problem) {
    std::ranges::copy(encode(problems[problem].rows, first.type),
                      &rows[problem * problem_stride * size_of(first.type)]);
    starts.insert(starts.end(), problems[problem].start.values.begin(), problems[problem].start.values.end());
  }
  QueuedOutputs out = {std::vector<int32_t>(count * first.rows.rows), std::vector<double>(starts.size())};
  engine::QueuedRequest request = {{rows.data(), first.type, first.rows.rows, dims, Location::device},
                                   {starts.data(), DType::f64, first.start.rows, dims, Location::device},
                                   first.metric,
                                   fits ? std::optional(first.max_iter) : std::nullopt};
  request.rows.problems = count;
  request.rows.problem_stride = problem_stride;
  request.centroids.problems = one_start ? 1 : count;

  SimulatedGpu gpu(block_rows);
  gpu.best_block_rows = block_rows;
  gpu.lend(rows.data(), rows.size());
  gpu.lend(starts.data(), 8 * starts.size());
  gpu.lend(out.labels.data(), 4 * out.labels.size());
  gpu.lend(out.centroids.data(), 8 * out.centroids.size());
  ThreadPool threads(1);
  const engine::Backend backend = gpu.factory()(threads);
  DeferredValidityOps validity(gpu);
  const engine::QueuedCall call(backend, validity, request);
  const size_t bytes = call.workspace_bytes() + 1;
  auto* workspace = static_cast<std::byte*>(backend.device->allocate(bytes, engine::Space::device));
  call.enqueue(workspace + 1, out.labels.data(), out.centroids.data());
  EXPECT_EQ(gpu.counters.waits + gpu.counters.bytes_uploaded + gpu.counters.bytes_downloaded, 0);
  EXPECT_EQ(gpu.counters.allocations, 1);
  backend.device->leave();
  backend.device->release(workspace, bytes, engine::Space::device);
  EXPECT_EQ(gpu.violations, std::vector<std::string>());
  return out;
}

std::vector<Problem> queued_problems(int count, DType type, Metric metric, int iterations, Random& random) {
  std::vector<Problem> problems;
  for (int problem = 0; problem < count; ++problem) {
    const Matrix rows = blobs_of(type, 150, 5, 4, random);
    Matrix start = some_rows(rows, 6);
    start.set_row(5, start[0]);  // So that a cluster starts empty.
    problems.push_back({rows, start, type, {}, metric, EmptyClusters::keep, 0, iterations});
  }
  return problems;
}

QueuedOutputs oracle_outputs(const std::vector<Problem>& problems, bool fits) {
  QueuedOutputs want;
  for (const Problem& problem : problems) {
    const Solution solution = oracle_fit(problem);
    const std::vector<int32_t>& labels = (fits || problem.max_iter == 0 ? solution.last : solution.first).labels;
    want.labels.insert(want.labels.end(), labels.begin(), labels.end());
    want.centroids.insert(want.centroids.end(), solution.centroids.values.begin(), solution.centroids.values.end());
  }
  return want;
}

TEST(QueuedCalls, GiveTheOraclesResultsInAnyBlocksAndGroups) {
  Random random(1);
  for (int trial = 0; trial < 54; ++trial) {
    const auto problems =
        queued_problems(trial % 2 == 0 ? 5 : 1, kAllTypes.at(trial / 9), static_cast<Metric>(trial % 3),
                        std::array{0, 1, 4, 30}.at(random.below(4)), random);
    const int64_t block_rows = std::array{64, 300, 10'000}.at(trial / 3 % 3);
    const QueuedOutputs got = run_queued(problems, true, block_rows);
    const QueuedOutputs want = oracle_outputs(problems, true);
    EXPECT_TRUE(got.labels == want.labels && got.centroids == want.centroids) << trial;
    EXPECT_TRUE(run_queued(problems, false, block_rows).labels == oracle_outputs(problems, false).labels) << trial;
  }
}

TEST(QueuedCalls, ProblemsMayShareTheirCentroids) {
  Random random(2);
  auto problems = queued_problems(5, DType::f32, Metric::l2, 2, random);
  for (Problem& problem : problems) problem.start = problems[0].start;
  for (const bool fits : {false, true})
    EXPECT_TRUE(run_queued(problems, fits, 300, true).labels == oracle_outputs(problems, fits).labels);
}

TEST(QueuedCalls, SumsHoldTheWholeRangeOfEachType) {
  const std::pair<DType, std::array<double, 2>> kRanges[] = {{DType::f16, {0x1p-24, 65504}},
                                                             {DType::bf16, {0x1p-133, 0x1.fep127}},
                                                             {DType::f32, {0x1p-149, 0x1.fffffep127}},
                                                             {DType::f64, {0x1p-1074, 1e100}}};
  for (const auto& [type, range] : kRanges) {
    const auto [least, most] = range;
    for (const Metric metric : {Metric::l2, Metric::cosine}) {
      const Matrix rows(3, {most, least, most, most, 7 * least, -most, most, -least, most});
      const std::vector<Problem> problem = {{rows, some_rows(rows, 1), type, {}, metric, EmptyClusters::keep}};
      EXPECT_EQ(run_queued(problem, true, 64).centroids, oracle_outputs(problem, true).centroids) << name_of(type);
    }
  }
}

TEST(QueuedCalls, AnInvalidValueSpoilsOnlyItsRowOrItsProblem) {
  Random random(3);
  for (const double invalid : {std::nan(""), -HUGE_VAL, 2e100}) {
    for (const int64_t block_rows : {64, 300, 10'000}) {
      auto problems = queued_problems(4, DType::f64, block_rows == 300 ? Metric::cosine : Metric::l2, 3, random);
      QueuedOutputs labelled = oracle_outputs(problems, false);
      QueuedOutputs fitted = oracle_outputs(problems, true);
      problems[1].rows[0][4] = problems[1].rows[149][0] = problems[2].start[3][1] = invalid;
      std::fill(&labelled.labels[299], &labelled.labels[450], labelled.labels[150] = -1);
      EXPECT_TRUE(run_queued(problems, false, block_rows).labels == labelled.labels);

      const QueuedOutputs got = run_queued(problems, true, block_rows);
      std::fill(&fitted.labels[150], &fitted.labels[450], -1);
      EXPECT_TRUE(got.labels == fitted.labels);
      for (size_t i = 0; i < got.centroids.size(); ++i)
        EXPECT_TRUE(i >= 30 && i < 90 ? std::isnan(got.centroids[i]) : got.centroids[i] == fitted.centroids[i]) << i;
    }
  }
}

}  // namespace
}  // namespace flashkmeans::test
