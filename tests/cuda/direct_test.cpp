// Rows and centroids in GPU memory are assigned in one step on Hopper, to the same bits as the CPU's.
#include <gtest/gtest.h>

#include <cmath>

#include "api/queue.hpp"
#include "cuda/direct_ops.hpp"
#include "cuda/on_gpu.hpp"
#include "direct/direct.hpp"
#include "direct/exact_centre.hpp"
#include "support/bound_attacks.hpp"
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
  for (const RowBlock& other : {with(&RowBlock::type, DType::f16), with(&RowBlock::row_stride, int64_t{1} << 31)})
    EXPECT_FALSE(suits(block, other) || suits(other, block));
  for (const RowBlock& both : {with(&RowBlock::type, DType::f64), with(&RowBlock::dims, kernels::kMostDirectDims + 8)})
    EXPECT_FALSE(suits(both, both));
  const RowBlock floats = with(&RowBlock::type, DType::f32);
  for (const DType type : kAllTypes) {
    RowBlock centroids = with(&RowBlock::type, type);
    centroids.longest = 256;
    EXPECT_EQ(suits(floats, centroids), type == DType::f32 || type == DType::f64);
  }
  EXPECT_FALSE(suits(floats, floats));

  const auto in_slabs = [](const RowBlock& rows, const RowBlock& centroids) {
    return kernels::DirectWorkspace({rows, centroids}, 1, nullptr).in_slabs;
  };
  EXPECT_FALSE(in_slabs(block, block));
  for (const RowBlock& unaligned :
       {with(&RowBlock::row_stride, 132), with(&RowBlock::problem_skew, 4), with(&RowBlock::dims, 100)})
    EXPECT_TRUE(in_slabs(block, unaligned) && in_slabs(unaligned, block));
}

template <class T>
void expect_exact_centres(int digits) {
  Random random(8);
  int centred = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const auto low = static_cast<uint32_t>(random.below(1 << 16));
    const auto high = std::min<uint32_t>(0xffff, low + static_cast<uint32_t>(random.below(5 << digits)));
    const double centre = to_double(kernels::exact_centre<T>(low, high));
    if (centre == 0) continue;
    ++centred;
    const double first = to_double(T{static_cast<uint16_t>(low)});
    ASSERT_TRUE(first / 2 / centre < 1 && centre / to_double(T{static_cast<uint16_t>(high)}) <= 1)
        << low << " " << high;
    for (uint32_t bits = low; bits <= high; bits += 1 + static_cast<uint32_t>(random.below(9))) {
      // No larger than the value, and a whole number of its last digits.
      const double value = to_double(T{static_cast<uint16_t>(bits)});
      const double difference = value - centre;
      ASSERT_LE(std::abs(difference), std::abs(value)) << low << " " << high;
      ASSERT_EQ(std::fmod(difference, std::ldexp(1, std::ilogb(value) - digits)), 0) << low << " " << high;
    }
  }
  EXPECT_GT(centred, 500);
}

TEST(DirectKernels, TakingTheCentreFromAnyValueInRangeIsExact) {
  expect_exact_centres<Half>(10);
  expect_exact_centres<BFloat16>(7);
}

/// The parameter is the centroids' type.
class DirectOnGpu : public ::testing::TestWithParam<DType> {
 protected:
  void SetUp() override { SKIP_WITHOUT_A_GPU(); }

  static DType row_type() { return GetParam() == DType::f64 ? DType::f32 : GetParam(); }

  struct Inputs {
    Inputs(const Matrix& rows, const Matrix& centroids, int64_t problems, int64_t sets)
        : stored{encode(rows, row_type()), encode(centroids, GetParam())},
          copies{OnGpu(stored[0]), OnGpu(stored[1])},
          on_host{{stored[0].data(), row_type(), rows.rows / problems, rows.dims},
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

  /// Returns the call's memory, which tells whether it was made in one step.
  static int64_t expect_the_cpus_outputs(const Matrix& rows, const Matrix& centroids, int64_t problems = 1,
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
    return got.memory.device_bytes;
  }
};

TEST_P(DirectOnGpu, EveryDepthWithTilesThatStayOrTakeTurns) {
  Random random(1);
  const int64_t most_clusters = row_type() == DType::f32 ? 1024 : 4096;
  for (const int64_t dims : {8, 40, 96, 128, 136, 256, 264, 512}) {
    for (const int64_t clusters : {int64_t{1}, int64_t{70}, std::min<int64_t>(most_clusters, 130'000 / dims)}) {
      const int64_t problems = clusters == 70 ? 3 : 1;
      const int64_t sets = dims % 16 == 0 ? problems : 1;
      expect_the_cpus_outputs(blobs_of(row_type(), problems * 333, dims, 30, random),
                              blobs_of(GetParam(), sets * clusters, dims, 30, random), problems, sets);
    }
  }
}

TEST_P(DirectOnGpu, EveryAlignmentAndBatchOfSlabs) {
  Random random(5);
  for (const int64_t dims : {19, 50, 100, 131, 520, 1102}) {
    for (const int64_t clusters : {1, 70, 130, 256, 300, 470}) {
      const int64_t problems = clusters == 70 ? 3 : 1;
      const int64_t sets = dims % 4 == 0 ? problems : 1;
      expect_the_cpus_outputs(blobs_of(row_type(), problems * 333, dims, 30, random),
                              blobs_of(GetParam(), sets * clusters, dims, 30, random), problems, sets);
    }
  }
}

TEST_P(DirectOnGpu, DeepRowsAreSummedInRuns) {
  Random random(9);
  for (const int64_t dims : {1025, 1280, 4096}) {
    for (const int64_t clusters : {2, 64, 128}) {
      const Matrix rows = blobs_of(row_type(), 300, dims, 1, random);
      expect_the_cpus_outputs(rows, some_rows(rows, clusters));
    }
  }
}

TEST_P(DirectOnGpu, WorstCasesOfTheBound) {
  for (const auto build : {centroid_rounding<10>, row_rounding, truncation, long_among_short}) {
    for (const int64_t dims : {16, 50, 128, 1000, 4096}) {
      Random random(dims);
      Matrix rows(2 * kAttackVariants * 40, dims);  // Mostly zero, and so is their centre.
      Matrix centroids(2 * kAttackVariants * 2, dims);
      for (int problem = 0; problem < 2 * kAttackVariants; ++problem) {
        const Attack attack = build(dims, problem / 2, random);
        rows.set_row(40 * problem, attack.row.data());
        centroids.set_row(2 * problem + problem % 2, attack.nearer.data());
        centroids.set_row(2 * problem + 1 - problem % 2, attack.farther.data());
      }
      rows.round_to(row_type());
      centroids.round_to(GetParam());
      expect_the_cpus_outputs(rows, centroids, 2 * kAttackVariants, 2 * kAttackVariants);
    }
  }
}

TEST_P(DirectOnGpu, LongSpansKeepTheRingTurningAndTheInertiaExact) {
  Random random(2);
  const Matrix rows = blobs_of(row_type(), 100 * 4500, 8, 30, random);
  expect_the_cpus_outputs(rows, some_rows(rows, 2200), 100);
  for (const auto& [dims, clusters] : {std::pair{100, 20}, {130, 400}, {1000, 100}, {1300, 10}}) {
    const Matrix in_slabs = blobs_of(row_type(), 100 * (dims < 1000 ? 700 : 270), dims, 30, random);
    expect_the_cpus_outputs(in_slabs, some_rows(in_slabs, clusters), 100);
  }
}

TEST_P(DirectOnGpu, ManyShortSpansOfLongProblems) {
  Random random(12);
  const Matrix rows = blobs_of(row_type(), 3 * 50'001, 104, 30, random);
  expect_the_cpus_outputs(rows, some_rows(rows, 3 * 20), 3, 3);
}

// Far from the origin, the scores' errors exceed the gaps between them, and many distances are equal.
TEST_P(DirectOnGpu, TiesThatTheScoresCannotSee) {
  Random random(3);
  const bool is_half = GetParam() == DType::f16;
  for (const int exponent : is_half ? std::vector{-24, 0, 4} : std::vector{-133, -70, 0, 34, 110}) {
    for (const int64_t dims : {32, 256, 768}) {
      Matrix rows = blobs_of(row_type(), 400, dims, 1, random);
      for (double& value : rows.values)
        value = std::ldexp(static_cast<double>((is_half ? 2040 : 250) + random.below(3)), exponent);
      Matrix centroids = some_rows(rows, exponent == 0 ? 20 : 200);
      for (const int64_t copy : {6, 7, 15}) std::copy_n(&centroids[5][0], dims, &centroids[copy][0]);
      expect_the_cpus_outputs(rows, centroids);
      std::fill_n(&centroids[9][0], dims, 0);  // Leaves the columns no centre.
      expect_the_cpus_outputs(rows, centroids);
    }
  }
}

// The products with the centre swamp the few small columns in which the nearest centroids differ.
TEST_P(DirectOnGpu, TiesThatTheCentresProductsHide) {
  Random random(6);
  for (const int64_t dims : {64, 512, 770}) {
    Matrix rows = blobs_of(row_type(), 400, dims, 1, random);
    for (int64_t row = 0; row < rows.rows; ++row) {
      for (int64_t j = 0; j < dims; ++j) {
        const double large = (j % 3 == 0 ? -1 : 1) * static_cast<double>(row % 3 == 0 ? 250 : 252);
        rows[row][j] = j % 8 == 0 ? std::ldexp(static_cast<double>(random.below(255)) - 127, -10) : large;
      }
    }
    expect_the_cpus_outputs(rows, some_rows(rows, 100));
  }
}

TEST_P(DirectOnGpu, ColumnsFarFromZeroStillTakeOneStep) {
  Random random(7);
  for (const int64_t dims : {128, 600}) {
    const auto bytes_with = [&](double mean) {
      Matrix rows = blobs_of(row_type(), 2000, dims, 1, random);
      for (int64_t row = 0; row < rows.rows; ++row) {
        for (int64_t j = 0; j < dims; ++j)
          rows[row][j] = (j % 2 == 0 ? mean : -mean) + (static_cast<double>(random.below(9)) - 4) / 2;
      }
      return expect_the_cpus_outputs(rows, some_rows(rows, 500));
    };
    EXPECT_EQ(bytes_with(100), bytes_with(0));
  }
}

TEST_P(DirectOnGpu, FarValuesAreLabelledAndInvalidOnesMarkedOrNamed) {
  Random random(4);
  for (const int64_t dims : {72, 74}) {
    Matrix rows = blobs_of(row_type(), 3 * 200, dims, 5, random);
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
}

using RoundedDirectOnGpu = DirectOnGpu;

TEST_P(RoundedDirectOnGpu, AnyScaleAndOffsetStillTakesOneStep) {
  Random random(10);
  const Matrix plain = blobs(3000, 100, 30, random);
  const auto bytes_with = [&](double scale, double offset) {
    Matrix rows = plain;
    rows.stretch(scale, offset * scale);
    rows.round_to(DType::f32);
    Matrix centroids = some_rows(rows, 200);
    centroids.fill_row(100, 0x1p126);
    return expect_the_cpus_outputs(rows, centroids);
  };
  const int64_t bytes = bytes_with(1, 0);
  for (const double scale : {1e-39, 1e-20, 1.0, 1e30}) {
    for (const double offset : {0.0, -1e5}) EXPECT_EQ(bytes_with(scale, offset), bytes) << scale << " " << offset;
  }
}

// The frame suits most rows. The others, and their centroids, lie on both sides of fp16's ends.
TEST_P(RoundedDirectOnGpu, ValuesThatTheFrameDoesNotSuit) {
  Random random(11);
  for (const int64_t dims : {1, 4, 70, 128}) {
    Matrix rows = blobs(4000, dims, 5, random);
    Matrix centroids = some_rows(rows, 360);
    for (int64_t i = 0; i < 80; ++i) {
      const int exponent = static_cast<int>(i < 70 ? i / 2 + (i % 2 == 0 ? 0 : -40) : 25 * (i - 75) + 20);
      for (int64_t j = 0; j < dims; ++j) {
        centroids[i / 20 * 40 + i % 20][j] = std::ldexp(random.normal(), exponent);
        rows[i][j] = centroids[i / 20 * 40 + i % 20][j] * (0.4 + random.uniform());
      }
    }
    if (GetParam() == DType::f64) centroids[359][0] = kLargestValue;
    rows.round_to(DType::f32);
    centroids.round_to(GetParam());
    expect_the_cpus_outputs(rows, centroids);
    if (GetParam() != DType::f64) continue;
    centroids[359][0] = 2 * kLargestValue;
    EXPECT_TRUE(queued_labels({rows, centroids, 1, 1}) == std::vector(4000, -1));
  }
}

std::string name_of_parameter(const ::testing::TestParamInfo<DType>& type) { return name_of(type.param); }

INSTANTIATE_TEST_SUITE_P(Types, DirectOnGpu, ::testing::Values(DType::f16, DType::bf16, DType::f32, DType::f64),
                         name_of_parameter);
INSTANTIATE_TEST_SUITE_P(Types, RoundedDirectOnGpu, ::testing::Values(DType::f32, DType::f64), name_of_parameter);

}  // namespace
}  // namespace flashkmeans::test
