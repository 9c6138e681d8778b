#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <list>
#include <optional>

#include "engine/simulated_gpu.hpp"
#include "support/oracle.hpp"

namespace flashkmeans::test {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int64_t kGiB = 1024 * kMiB;

/// Rows in their stored type that can only be read, with a count of what was.
class CountingSource : public RowSource {
 public:
  CountingSource(const Matrix& matrix, DType type) : bytes_(encode(matrix, type)), type_(type), dims_(matrix.dims) {}

  [[nodiscard]] int64_t rows() const override { return std::ssize(bytes_) / row_bytes(); }
  [[nodiscard]] int64_t dims() const override { return dims_; }
  [[nodiscard]] DType type() const override { return type_; }
  [[nodiscard]] int64_t preferred_rows() const override { return chunk_rows; }
  [[nodiscard]] std::string describe_row(int64_t row) const override { return "line " + std::to_string(row); }
  void read(int64_t first, int64_t count, void* out) const override;

  [[nodiscard]] MatrixView in_memory(Location location = Location::host) const {
    return {bytes_.data(), type_, rows(), dims_, location};
  }
  [[nodiscard]] int64_t row_bytes() const { return dims_ * size_of(type_); }
  [[nodiscard]] size_t bytes() const { return bytes_.size(); }
  [[nodiscard]] double passes() const { return static_cast<double>(rows_read) / static_cast<double>(rows()); }

  int64_t chunk_rows = 1;
  std::function<void(int64_t first, int64_t count)> before_read;
  mutable std::atomic<int64_t> rows_read = 0;

 private:
  std::vector<std::byte> bytes_;
  DType type_;
  int64_t dims_;
};

class CollectingSink : public RowSink {
 public:
  explicit CollectingSink(int64_t rows, bool with_distances = true)
      : labels(rows, -1), distances(with_distances ? rows : 0) {}
  [[nodiscard]] bool wants_distances() const override { return !distances.empty(); }
  void write(int64_t first, std::span<const int32_t> some_labels, std::span<const double> some_distances) override;

  std::vector<int32_t> labels;
  std::vector<double> distances;
};

/// An engine on simulated GPUs, or with none on the CPU. It fails the test if a rule of the back end was broken.
class Rig {
 public:
  explicit Rig(const Resources& resources = {}, int gpu_count = 0, uint64_t seed = 0);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  Result fit(const Rows& rows, const Options& options, const Outputs& outputs = {}) {
    return engine->run(rows, nullptr, options, outputs);
  }
  Result train(const Rows& rows, const Options& options, const MiniBatch& method = {}, const Outputs& outputs = {}) {
    return engine->run(rows, nullptr, options, outputs, &method);
  }
  SimulatedGpu& gpu() { return gpus.front(); }
  template <class T>
  T* lend(std::vector<T>& values) {
    for (SimulatedGpu& each : gpus) each.lend(values.data(), values.size() * sizeof(T));
    return values.data();
  }
  MatrixView lend(const CountingSource& rows, engine::Space space = engine::Space::device);

  std::list<SimulatedGpu> gpus;
  std::optional<engine::Engine> engine;
};

/// Runs `body(communicator)` on a thread for each rank. Returns what each threw.
std::vector<std::optional<Error>> on_ranks(int ranks, const std::function<void(Communicator&)>& body);

std::optional<Error> error_of(const std::function<void()>& call);
::testing::AssertionResult is_error(const std::optional<Error>& error, ErrorCode code, const std::string& words = "");

/// The least budget that a refusal asks for.
int64_t least_budget(Resources resources, int64_t Resources::* budget, int gpus, const Rows& rows,
                     const Options& options);

/// Bit for bit, but for the share of labels changed, which depends on the plan.
void expect_same(const Result& got, const Result& want);
void expect_solution(const Result& got, const Solution& want);
/// The oracle's solution, with the inertia measured to the final centroids also where `relabel` is off.
Solution solve(const Problem& problem);
/// Overlapping groups, with some starting centroids that are equal, so that clusters start empty.
Problem random_problem(Random& random, int64_t rows);

}  // namespace flashkmeans::test
