// Queued calls give the CPU's outputs, invalid values included, on a stream and from a graph.
#include "api/queue.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "cuda/device.hpp"
#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

struct QueuedShape {
  const char* name;
  DType type;
  int64_t problems;
  int64_t rows;
  int64_t dims;
  int64_t clusters;
  Metric metric = Metric::l2;
};

/// Memory for a queue on the CPU, or on the first GPU.
class Room {
 public:
  explicit Room(bool on_gpu) : on_gpu_(on_gpu) {}

  void* take(size_t bytes, const void* values = nullptr) {
    void* memory = on_gpu_ ? nullptr : host_.emplace_back(bytes).data();
    if (on_gpu_) {
      gpu::check(cudaMalloc(&memory, bytes), "testing");
      device_.emplace_back(memory);
    }
    if (values != nullptr) copy(memory, values, bytes);
    return memory;
  }

  void copy(void* to, const void* from, size_t bytes) const {
    if (!on_gpu_) std::memcpy(to, from, bytes);
    if (on_gpu_) gpu::check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "testing");
  }

 private:
  bool on_gpu_;
  std::vector<std::vector<std::byte>> host_;
  std::vector<gpu::Owned<void*, &cudaFree>> device_;
};

void replay_twice(const std::function<void(cudaStream_t)>& enqueue) {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_NO_THROW(enqueue(stream));
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&ready, graph, 0), cudaSuccess);
  for (int replay = 0; replay < 2; ++replay) ASSERT_EQ(cudaGraphLaunch(ready, stream), cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  cudaGraphExecDestroy(ready);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(stream);
}

class QueueOnGpu : public ::testing::TestWithParam<QueuedShape> {
 protected:
  enum class Way { cpu, stream, graph };

  void SetUp() override {
    SKIP_WITHOUT_A_GPU();
    const QueuedShape& shape = GetParam();
    Random random(shape.dims);
    Matrix rows = blobs_of(shape.type, shape.problems * shape.rows, shape.dims, 30, random);
    start_ = some_rows(rows, shape.problems * shape.clusters);
    if (shape.problems > 1) {
      rows[0][0] = rows[33][shape.dims - 1] = NAN;
      rows[shape.rows - 1][1] = shape.type == DType::f64 ? 2e100 : INFINITY;
      start_[shape.clusters + 2][0] = NAN;
    }
    stored_ = encode(rows, shape.type);
  }

  /// The bytes of the centroids, then of the labels.
  [[nodiscard]] std::vector<std::byte> run(Way way, std::optional<int> iterations) const {
    const QueuedShape& shape = GetParam();
    Room room(way != Way::cpu);
    const Location location = way == Way::cpu ? Location::host : Location::device;
    const size_t centroid_bytes = 8 * start_.values.size();
    std::vector<std::byte> outputs(centroid_bytes + 4 * shape.problems * shape.rows);
    auto* centroids = static_cast<double*>(room.take(outputs.size(), outputs.data()));
    engine::QueuedRequest request = {
        {room.take(stored_.size(), stored_.data()), shape.type, shape.rows, shape.dims, location},
        {room.take(centroid_bytes, start_.values.data()), DType::f64, shape.clusters, shape.dims, location},
        shape.metric,
        iterations};
    request.rows.problems = request.centroids.problems = shape.problems;
    api::Queue queue(way == Way::cpu ? -1 : 0, usable_cores());
    const engine::QueuedCall call = queue.prepare(request);
    void* workspace = room.take(call.workspace_bytes());
    const auto enqueue = [&](cudaStream_t stream) {
      queue.enqueue(call, stream, workspace, reinterpret_cast<int32_t*>(centroids + start_.values.size()), centroids);
    };
    way == Way::graph ? replay_twice(enqueue) : enqueue(nullptr);
    room.copy(outputs.data(), centroids, outputs.size());
    return outputs;
  }

  void expect_the_cpus_outputs(Way way) const {
    for (const std::optional<int> iterations : {std::optional<int>(), std::optional(3)})
      EXPECT_TRUE(run(way, iterations) == run(Way::cpu, iterations)) << iterations.value_or(0) << " iterations";
  }

 private:
  Matrix start_;
  std::vector<std::byte> stored_;
};

TEST_P(QueueOnGpu, OnAStream) { expect_the_cpus_outputs(Way::stream); }
TEST_P(QueueOnGpu, FromAGraph) { expect_the_cpus_outputs(Way::graph); }

INSTANTIATE_TEST_SUITE_P(Shapes, QueueOnGpu,
                         ::testing::Values(QueuedShape{"heads", DType::bf16, 4, 1500, 128, 64},
                                           QueuedShape{"in_place", DType::f16, 3, 700, 64, 300},
                                           QueuedShape{"bytes", DType::u8, 1, 2000, 33, 100},
                                           QueuedShape{"sorted", DType::f32, 1, 9000, 72, 200},
                                           QueuedShape{"wide", DType::f32, 3, 300, 520, 70, Metric::cosine},
                                           QueuedShape{"doubles", DType::f64, 3, 500, 10, 20, Metric::dot}),
                         [](const auto& shape) { return shape.param.name; });

}  // namespace
}  // namespace flashkmeans::test
