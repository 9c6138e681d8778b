// What a call may and may not do to the CUDA state of the process around it.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "cuda/current_gpu.hpp"
#include "flashkmeans/kmeans.hpp"
#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

class CudaContext : public ::testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_A_GPU();
    Random random(1);
    rows = blobs(6000, 2, 1, random);
  }

  [[nodiscard]] Result run(const Matrix& on) const {
    return fit(on.view(), {.clusters = 30, .tol = 0}, {.device = "cuda"});
  }

  Matrix rows;
};

TEST_F(CudaContext, AThreadThatHadNoneHasNoneAfterwards) {
  std::jthread([&] {
    std::ignore = run(rows);
    EXPECT_EQ(gpu::CurrentGpu(0).previous(), nullptr);
    cudaSetDevice(0);
    std::ignore = run(rows);
    EXPECT_NE(gpu::CurrentGpu(0).previous(), nullptr);
  }).join();
}

TEST_F(CudaContext, AnotherThreadMaySynchronizeTheDevice) {
  const Result want = run(rows);
  ASSERT_GT(want.problems[0].iterations, 24);
  const std::jthread other([](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  });
  for (int repeat = 0; repeat < 20; ++repeat) EXPECT_EQ(run(rows).centroids, want.centroids);
}

TEST_F(CudaContext, HostRowsAreReadAfterTheDefaultStreamsWork) {
  struct Delivery {
    const Matrix* from;
    Matrix to;
  } delivery{&rows, Matrix(rows.rows, rows.dims)};
  const Result want = run(rows);
  const auto deliver = [](void* data) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    auto* own = static_cast<Delivery*>(data);
    std::ranges::copy(own->from->values, own->to.values.begin());
  };
  Plan plan({.device = "cuda"});
  const Options options{.clusters = 30, .tol = 0};
  plan.fit(rows.view(), options);   // Allocating would wait for the stream too.
  cudaStream_t blocking = nullptr;  // The default stream waits for its work.
  ASSERT_EQ(cudaStreamCreate(&blocking), cudaSuccess);
  for (cudaStream_t stream : {cudaStream_t{}, blocking}) {
    std::ranges::fill(delivery.to.values, 0);
    ASSERT_EQ(cudaLaunchHostFunc(stream, deliver, &delivery), cudaSuccess);
    EXPECT_EQ(plan.fit(delivery.to.view(), options).centroids, want.centroids);
  }
  cudaStreamDestroy(blocking);
}

}  // namespace
}  // namespace flashkmeans::test
