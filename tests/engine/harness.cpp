#include "engine/harness.hpp"

#include <cstring>
#include <thread>

#include "cpu/backend.hpp"

namespace flashkmeans::test {
namespace {

class ThreadRank : public Communicator {
 public:
  ThreadRank(engine::ThreadGroup& group, int rank) : group_(group), rank_(rank) {}
  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return group_.size(); }

  void sum(std::span<int64_t> values, Location /*location*/) override {
    int64_t total = std::ssize(values);
    group_.sum(rank_, std::span(&total, 1), nullptr);
    ASSERT_EQ(total, std::ssize(values) * size()) << "the ranks are in different collectives";
    group_.sum(rank_, values, nullptr);
  }

 private:
  engine::ThreadGroup& group_;
  int rank_;
};

}  // namespace

void CountingSource::read(int64_t first, int64_t count, void* out) const {
  ASSERT_TRUE(first >= 0 && count > 0 && first + count <= rows());
  if (before_read) before_read(first, count);
  rows_read += count;
  std::memcpy(out, bytes_.data() + first * row_bytes(), count * row_bytes());
}

void CollectingSink::write(int64_t first, std::span<const int32_t> some_labels,
                           std::span<const double> some_distances) {
  ASSERT_EQ(some_distances.size(), wants_distances() ? some_labels.size() : 0);
  ASSERT_EQ(std::count(&labels[first], &labels[first] + some_labels.size(), -1), std::ssize(some_labels));
  std::copy(some_labels.begin(), some_labels.end(), labels.begin() + first);
  if (wants_distances()) std::copy(some_distances.begin(), some_distances.end(), distances.begin() + first);
}

Rig::Rig(const Resources& resources, int gpu_count, uint64_t seed) {
  std::vector<engine::BackendFactory> backends;
  backends.reserve(gpu_count + 1);
  for (int index = 0; index < gpu_count; ++index) backends.push_back(gpus.emplace_back(seed + index, index).factory());
  if (gpu_count == 0) backends.emplace_back(cpu::make_backend);
  engine.emplace(resources, backends);
}

Rig::~Rig() {
  engine.reset();
  for (const SimulatedGpu& each : gpus) EXPECT_EQ(each.violations, std::vector<std::string>{});
}

MatrixView Rig::lend(const CountingSource& rows, engine::Space space) {
  for (SimulatedGpu& each : gpus) each.lend(rows.in_memory().data, rows.bytes(), space);
  return rows.in_memory(space == engine::Space::device ? Location::device : Location::host);
}

std::vector<std::optional<Error>> on_ranks(int ranks, const std::function<void(Communicator&)>& body) {
  engine::ThreadGroup group(ranks);
  std::vector<std::optional<Error>> errors(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      ThreadRank communicator(group, rank);
      errors[rank] = error_of([&] { body(communicator); });
    });
  }
  threads.clear();
  return errors;
}

std::optional<Error> error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

::testing::AssertionResult is_error(const std::optional<Error>& error, ErrorCode code, const std::string& words) {
  if (!error) return ::testing::AssertionFailure() << "nothing was thrown";
  if (error->code() == code && std::string(error->what()).find(words) != std::string::npos)
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "error " << static_cast<int>(error->code()) << ": " << error->what();
}

int64_t least_budget(Resources resources, int64_t Resources::* budget, int gpus, const Rows& rows,
                     const Options& options) {
  resources.*budget = 1;
  const auto error = error_of([&] { Rig(resources, gpus).fit(rows, options); });
  EXPECT_TRUE(is_error(error, ErrorCode::out_of_memory, "needs at least "));
  const std::string message = error ? error->what() : "least 0";
  const int64_t number = std::stoll(message.substr(message.find("least ") + 6));
  return number * (message.ends_with("MiB") ? kMiB : message.ends_with("KiB") ? kKiB : 1);
}

void expect_same(const Result& got, const Result& want) {
  EXPECT_TRUE(got.centroids == want.centroids);
  EXPECT_TRUE(got.labels == want.labels);
  EXPECT_EQ(got.counts, want.counts);
  const auto flatten = [](const Result& result) {
    std::vector<double> figures;
    for (const Summary& run : result.problems) {
      figures.insert(figures.end(), {run.inertia, 1.0 * run.iterations, run.converged ? 1.0 : 0.0});
      for (const IterationStats& step : run.history)
        figures.insert(figures.end(), {step.inertia, step.shift, static_cast<double>(step.refilled)});
    }
    return figures;
  };
  EXPECT_EQ(flatten(got), flatten(want));
}

void expect_solution(const Result& got, const Solution& want) {
  const Summary& run = got.problems.at(0);
  EXPECT_TRUE(got.centroids == want.centroids.values);
  EXPECT_TRUE(got.labels == want.last.labels);
  EXPECT_EQ(got.counts, want.last.counts);
  EXPECT_NEAR(run.inertia, want.last.inertia, 1e-9 * want.last.inertia);
  EXPECT_EQ(run.converged, want.converged);
  ASSERT_EQ(run.history.size(), want.history.size());
  for (size_t i = 0; i < run.history.size(); ++i) EXPECT_EQ(run.history[i].refilled, want.history[i].refilled);
}

Solution solve(const Problem& problem) {
  Solution solution = oracle_fit(problem);
  const Matrix rows = problem.metric == Metric::cosine ? unit_rows(problem.rows) : problem.rows;
  solution.last.inertia = 0;
  for (int64_t row = 0; row < rows.rows; ++row) {
    solution.last.inertia += (problem.weights.empty() ? 1 : problem.weights[row]) *
                             oracle_distance(rows[row], solution.centroids[solution.last.labels[row]], rows.dims);
  }
  return solution;
}

Problem random_problem(Random& random, int64_t rows) {
  Problem problem;
  problem.type = kAllTypes[random.below(kAllTypes.size())];
  problem.rows = blobs_of(problem.type, rows, 1 + random.below(20), 6, random);
  problem.start = some_rows(problem.rows, std::min(rows, 2 + random.below(12)));
  for (int64_t copies = random.below(4); copies > 0; --copies)
    problem.start.set_row(random.below(problem.start.rows), problem.rows[0]);
  for (int64_t row = random.below(3) == 0 ? 0 : rows; row < rows; ++row)
    problem.weights.push_back(row > 0 && random.below(5) == 0 ? 0 : random.uniform() + 0.01);
  problem.metric = static_cast<Metric>(std::max<int64_t>(0, random.below(5) - 2));
  problem.empty = random.below(5) == 0 ? EmptyClusters::keep : EmptyClusters::farthest;
  problem.frozen = random.below(4) == 0 ? 1 : 0;
  problem.max_iter = static_cast<int>(1 + random.below(random.below(2) == 0 ? 4 : 60));
  problem.tol = random.below(2) == 0 ? 0 : 1e-3;
  problem.relabel = random.below(3) != 0;
  return problem;
}

}  // namespace flashkmeans::test
