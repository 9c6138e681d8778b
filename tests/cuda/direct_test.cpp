// 16-bit rows and centroids in GPU memory are assigned in one step on Hopper, to the same bits as the CPU's.
#include <gtest/gtest.h>

#include <cmath>

#include "api/queue.hpp"
#include "cuda/direct_ops.hpp"
#include "cuda/on_gpu.hpp"
#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

TEST(DirectKernels, TakeOnlyWhatTheyCanRead) {
  const RowBlock block = {.type = DType::bf16, .dims = 128, .row_stride = 128, .rows = 4096, .longest = 4096};
  const auto suits = [](const RowBlock& rows, const RowBlock& centroids, gpu::Card card = {true, 132}) {
    return gpu::suits_direct_kernels({rows, centroids}, card, true);
  };
  const auto with = [&]<class T>(T RowBlock::* field, std::type_identity_t<T> value) {
    RowBlock changed = block;
    changed.*field = value;
    return changed;
  };
  EXPECT_TRUE(suits(block, block));
  EXPECT_FALSE(suits(block, block, {false, 128}));
  EXPECT_FALSE(suits(block, block, {.hopper = true, .multiprocessors = 132, .tensor_cores = false}));
  EXPECT_FALSE(suits(block, with(&RowBlock::longest, 4097)));
  for (const RowBlock& other : {with(&RowBlock::type, DType::f16), with(&RowBlock::row_stride, 132),
                                with(&RowBlock::row_stride, int64_t{1} << 31), with(&RowBlock::problem_skew, 4)})
    EXPECT_FALSE(suits(block, other) || suits(other, block));
  for (const RowBlock& both : {with(&RowBlock::type, DType::f32), with(&RowBlock::dims, 100)})
    EXPECT_FALSE(suits(both, both));
}

class DirectOnGpu : public ::testing::TestWithParam<DType> {
 protected:
  void SetUp() override { SKIP_WITHOUT_A_GPU(); }

  struct Inputs {
    Inputs(const Matrix& rows, const Matrix& centroids, int64_t problems, int64_t sets)
        : stored{encode(rows, GetParam()), encode(centroids, GetParam())},
          copies{OnGpu(stored[0]), OnGpu(stored[1])},
          on_host{{stored[0].data(), GetParam(), rows.rows / problems, rows.dims},
                  {stored[1].data(), GetParam(), centroids.rows / sets, rows.dims}} {
      for (int i = 0; i < 2; ++i) {
        on_host[i].problems = i == 0 ? problems : sets;
        on_gpu[i] = on_host[i];
        on_gpu[i].data = copies[i].data();
        on_gpu[i].location = Location::device;
      }
    }

    std::vector<std::byte> stored[2];
    OnGpu<std::byte> copies[2];
    MatrixView on_host[2];
    MatrixView on_gpu[2];
  };

  static std::vector<int32_t> queued_labels(const Inputs& inputs) {
    api::Queue queue(0, 1);
    const engine::QueuedCall call = queue.prepare({inputs.on_gpu[0], inputs.on_gpu[1]});
    const OnGpu workspace(std::vector(call.workspace_bytes(), std::byte{0xff}));
    const OnGpu labels(std::vector(inputs.on_gpu[0].rows * inputs.on_gpu[0].problems, -7));
    queue.enqueue(call, nullptr, workspace.data(), labels.data(), nullptr);
    return labels.values();
  }

  static void expect_the_cpus_outputs(const Matrix& rows, const Matrix& centroids, int64_t problems = 1,
                                      int64_t sets = 1) {
    SCOPED_TRACE(std::to_string(rows.dims) + " dimensions, " + std::to_string(centroids.rows / sets) + " clusters");
    const Inputs inputs(rows, centroids, problems, sets);
    std::vector<double> wanted_distances(rows.rows, -1);
    const OnGpu distances(wanted_distances);
    const Result want =
        assign(inputs.on_host[0], inputs.on_host[1], {}, {.device = "cpu"}, {.distances = wanted_distances.data()});
    const OnGpu labels(std::vector(rows.rows, -7));
    const OnGpu counts(std::vector<int64_t>(want.counts.size(), -7));
    const OnGpu wide(std::vector(want.centroids.size(), -7.0));
    const Result got = assign(inputs.on_gpu[0], inputs.on_gpu[1], {}, {},
                              {Location::device, wide.data(), counts.data(), labels.data(), distances.data()});
    EXPECT_TRUE(labels.values() == want.labels);
    EXPECT_TRUE(queued_labels(inputs) == want.labels);
    EXPECT_TRUE(counts.values() == want.counts && wide.values() == want.centroids);
    EXPECT_TRUE(distances.values() == wanted_distances);
    for (int64_t problem = 0; problem < problems; ++problem)
      EXPECT_EQ(got.problems[problem].inertia, want.problems[problem].inertia);
  }
};

TEST_P(DirectOnGpu, EveryDepthWithTilesThatStayOrTakeTurns) {
  Random random(1);
  for (const int64_t dims : {8, 40, 96, 128, 136, 256, 264, 512, 520}) {
    for (const int64_t clusters : {int64_t{1}, int64_t{70}, std::min<int64_t>(4096, 130'000 / dims)}) {
      const int64_t problems = clusters == 70 ? 3 : 1;
      const int64_t sets = dims % 16 == 0 ? problems : 1;
      expect_the_cpus_outputs(blobs_of(GetParam(), problems * 333, dims, 30, random),
                              blobs_of(GetParam(), sets * clusters, dims, 30, random), problems, sets);
    }
  }
}

TEST_P(DirectOnGpu, LongSpansKeepTheRingTurningAndTheInertiaExact) {
  Random random(2);
  const Matrix rows = blobs_of(GetParam(), 100 * 4500, 8, 30, random);
  expect_the_cpus_outputs(rows, some_rows(rows, 2200), 100);
}

// Far from the origin, the scores' errors exceed the gaps between them, and many distances are equal.
TEST_P(DirectOnGpu, TiesThatTheScoresCannotSee) {
  Random random(3);
  const bool is_half = GetParam() == DType::f16;
  for (const int exponent : is_half ? std::vector{-24, 0, 4} : std::vector{-133, -70, 0, 34, 110}) {
    for (const int64_t dims : {32, 256, 768}) {
      Matrix rows = blobs_of(GetParam(), 400, dims, 1, random);
      for (double& value : rows.values)
        value = std::ldexp(static_cast<double>((is_half ? 2040 : 250) + random.below(3)), exponent);
      Matrix centroids = some_rows(rows, exponent == 0 ? 20 : 200);
      for (const int64_t copy : {6, 7, 15}) std::copy_n(&centroids[5][0], dims, &centroids[copy][0]);
      expect_the_cpus_outputs(rows, centroids);
    }
  }
}

TEST_P(DirectOnGpu, FarValuesAreLabelledAndInvalidOnesMarkedOrNamed) {
  Random random(4);
  Matrix rows = blobs_of(GetParam(), 3 * 200, 72, 5, random);
  Matrix centroids = some_rows(rows, 3 * 10);
  rows[101][3] = rows[102][4] = centroids[7][3] = GetParam() == DType::f16 ? 0x1p15 : 0x1p100;
  expect_the_cpus_outputs(rows, centroids, 3, 3);

  std::vector<int32_t> want = queued_labels({rows, centroids, 3, 3});
  const auto expect_refusal = [&](const std::string& words) {
    const Inputs inputs(rows, centroids, 3, 3);
    EXPECT_TRUE(queued_labels(inputs) == want);
    const OnGpu labels(want);
    const OnGpu counts(std::vector<int64_t>(30));
    try {
      assign(inputs.on_gpu[0], inputs.on_gpu[1], {}, {}, {Location::device, nullptr, counts.data(), labels.data()});
      ADD_FAILURE() << "the values were accepted";
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
    }
  };
  rows[33][39] = INFINITY;
  rows[599][71] = NAN;
  want[33] = want[599] = -1;
  expect_refusal("column 39 is infinite");
  centroids[19][70] = -INFINITY;
  std::fill_n(&want[200], 200, -1);
  expect_refusal("in the centroids");
}

INSTANTIATE_TEST_SUITE_P(Types, DirectOnGpu, ::testing::Values(DType::f16, DType::bf16),
                         [](const auto& type) { return name_of(type.param); });

}  // namespace
}  // namespace flashkmeans::test
