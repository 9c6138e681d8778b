// Quantizers give the CPU's bits on a GPU, from rows in either kind of memory.
#include "flashkmeans/quantizers.hpp"
#include "cuda/on_gpu.hpp"

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/data.hpp"
#include "support/gpu.hpp"

namespace flashkmeans::test {
namespace {

template <class A, class B>
int64_t differences(const A& a, const B& b) {
  if (a.size() != b.size()) return -1;
  int64_t count = 0;
  for (size_t i = 0; i < a.size(); ++i) count += a[i] != b[i] ? 1 : 0;
  return count;
}

struct QuantizerCase {
  const char* name;
  QuantizerKind kind;
  DType type;
  int64_t rows;
  int64_t dims;
  std::vector<int64_t> sizes;
  int beam = 1;
  int refine = 0;
  bool rotate = false;
  int64_t coarse = 0;
  bool weighted = false;
  int64_t sample = 0;
  double scale = 1;
  double apart = 0;  ///< Between groups.
};

class QuantizerOnGpu : public ::testing::TestWithParam<QuantizerCase> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_A_GPU();
    const QuantizerCase& own = GetParam();
    Random random(own.dims);
    Matrix values = blobs_of(own.type, own.rows, own.dims, 40, random);
    for (int64_t row = 0; own.apart > 0 && row < own.rows; ++row) values[row][row % 3] += own.apart * (row % 7);
    values.stretch(own.scale, 0);
    std::copy_n(values[0], own.rows / 20 * own.dims, values[own.rows / 2]);
    stored_ = encode(values, own.type);
    if (own.coarse > 0) coarse_ = some_rows(values, own.coarse).values;
    weights_.resize(own.weighted ? own.rows : 0);
    for (double& weight : weights_) weight = random.below(4) * random.uniform();
  }

  [[nodiscard]] MatrixView rows(const std::byte* on_gpu = nullptr) const {
    const QuantizerCase& own = GetParam();
    return {on_gpu != nullptr ? on_gpu : stored_.data(), own.type, own.rows, own.dims,
            on_gpu != nullptr ? Location::device : Location::host};
  }

  [[nodiscard]] Quantizer make(const Resources& resources) const {
    const QuantizerCase& own = GetParam();
    Quantizer quantizer({own.kind, own.dims, std::ssize(own.sizes), std::ranges::max(own.sizes)}, resources);
    quantizer.set_sizes(own.sizes);
    quantizer.set_beam(own.beam);
    quantizer.set_coarse_centroids(coarse_);
    return quantizer;
  }

  [[nodiscard]] Quantizer trained(const Resources& resources, const MatrixView& on) const {
    const QuantizerCase& own = GetParam();
    Options options{.max_iter = 3, .seed = 1, .sample = own.sample};
    if (own.weighted) options.weights = MatrixView{weights_.data(), DType::f64, own.rows, 1};
    Quantizer quantizer = make(resources);
    quantizer.train_with(on, options, {.rotate = own.rotate, .refine = own.refine});
    return quantizer;
  }

  std::vector<std::byte> stored_;
  std::vector<double> coarse_;
  std::vector<double> weights_;
};

TEST_P(QuantizerOnGpu, EncodesAndDecodesAsTheCpuDoes) {
  Quantizer cpu = trained({.device = "cpu"}, rows());
  std::vector<uint8_t> want(rows().rows * cpu.shape().codebooks * cpu.shape().code_bytes());
  std::vector<int32_t> want_labels(coarse_.empty() ? 0 : rows().rows);
  std::vector<double> want_rows(rows().rows * rows().dims);
  QuantizerStats want_stats;
  cpu.encode_to(rows(), {.codes = want.data(), .labels = want_labels.data(), .stats = &want_stats});
  cpu.decode_from({want.data(), want_labels.data(), rows().rows}, DType::f64, want_rows.data());

  const OnGpu<std::byte> device_rows(stored_);
  for (const Tuning& tuning : {Tuning{}, Tuning{.kernel = Kernel::mma}, Tuning{.block_rows = 701}}) {
    SCOPED_TRACE(testing::Message() << "kernel " << static_cast<int>(tuning.kernel) << ", blocks "
                                    << tuning.block_rows);
    Quantizer gpu = make({.device = "cuda", .tuning = tuning});
    gpu.set_centroids(cpu.centroids());
    gpu.set_rotation(cpu.rotation());
    std::vector<uint8_t> codes(want.size());
    std::vector<int32_t> labels(want_labels.size());
    const OnGpu<uint8_t> device_codes(codes);
    const OnGpu<int32_t> device_labels(labels);
    const OnGpu<double> decoded(std::vector<double>(want_rows.size()));
    QuantizerStats stats;
    gpu.encode_to(rows(), {.codes = codes.data(), .labels = labels.data(), .stats = &stats});
    EXPECT_EQ(differences(codes, want), 0);
    EXPECT_EQ(differences(labels, want_labels), 0);
    EXPECT_EQ(differences(stats.counts, want_stats.counts), 0);
    EXPECT_EQ(stats.error, want_stats.error);
    gpu.encode_to(rows(device_rows.data()), {device_codes.data(), device_labels.data()});
    EXPECT_EQ(differences(device_codes.values(), want), 0);
    gpu.decode_from({device_codes.data(), device_labels.data(), rows().rows, 0, Location::device}, DType::f64,
                    decoded.data());
    EXPECT_EQ(differences(decoded.values(), want_rows), 0);
  }
}

TEST_P(QuantizerOnGpu, TrainsAsTheCpuDoes) {
  const Quantizer cpu = trained({.device = "cpu"}, rows());
  const OnGpu<std::byte> device_rows(stored_);
  for (const auto& [device, on] :
       {std::pair("cuda", rows()), {"cuda:0,0", rows()}, {"cuda", rows(device_rows.data())}}) {
    SCOPED_TRACE(testing::Message() << device << ", location " << static_cast<int>(on.location));
    const Quantizer gpu = trained({.device = device}, on);
    EXPECT_EQ(differences(gpu.rotation(), cpu.rotation()), 0);
    EXPECT_EQ(differences(gpu.centroids(), cpu.centroids()), 0);
  }
}

constexpr QuantizerKind kProduct = QuantizerKind::product;
constexpr QuantizerKind kResidual = QuantizerKind::residual;

INSTANTIATE_TEST_SUITE_P(
    , QuantizerOnGpu,
    ::testing::Values(
        QuantizerCase{"product", kProduct, DType::f32, 5000, 128, std::vector<int64_t>(16, 256)},
        QuantizerCase{"product_halves", kProduct, DType::f16, 3001, 48, {300, 300, 300}, 1, 2},
        QuantizerCase{"product_odd", kProduct, DType::u8, 2003, 15, {7, 7, 7, 7, 7}, 1, 0, false, 33},
        QuantizerCase{"product_16", kProduct, DType::f16, 2999, 48, {200, 200, 200}, 1, 2},
        QuantizerCase{"product_21", kProduct, DType::bf16, 1500, 42, {65, 65}, 1, 1, false, 0, true},
        QuantizerCase{"product_32", kProduct, DType::i8, 1100, 64, {256, 256}},
        QuantizerCase{"product_one", kProduct, DType::u8, 300, 9, {1}},
        QuantizerCase{.name = "product_far",
                      .kind = kProduct,
                      .type = DType::f64,
                      .rows = 2000,
                      .dims = 12,
                      .sizes = {100, 100, 100},
                      .apart = 1e7},
        QuantizerCase{.name = "product_tiny",
                      .kind = kProduct,
                      .type = DType::f64,
                      .rows = 500,
                      .dims = 10,
                      .sizes = {20, 20},
                      .scale = 0x1p-540},
        QuantizerCase{"rotated", kProduct, DType::bf16, 2500, 70, {20, 20}, 1, 1, true, 9, true, 1500},
        QuantizerCase{"greedy", kResidual, DType::f32, 6001, 128, {256, 256, 256, 256}},
        QuantizerCase{"greedy_narrow", kResidual, DType::i8, 3000, 3, {5, 130, 17, 40}, 1, 2},
        QuantizerCase{"greedy_large", kResidual, DType::f16, 5000, 70, {4096, 300}, 1, 0, false, 20},
        QuantizerCase{"greedy_wide", kResidual, DType::f16, 2000, 200, {64, 64, 64}},
        QuantizerCase{.name = "greedy_far",
                      .kind = kResidual,
                      .type = DType::f64,
                      .rows = 2000,
                      .dims = 40,
                      .sizes = {100, 50, 50},
                      .apart = 1e7},
        QuantizerCase{.name = "greedy_tiny",
                      .kind = kResidual,
                      .type = DType::f64,
                      .rows = 500,
                      .dims = 9,
                      .sizes = {20, 20},
                      .scale = 0x1p-540},
        QuantizerCase{"beam", kResidual, DType::f32, 6001, 128, {256, 256, 256, 256}, 16, 3},
        QuantizerCase{"beam_two_slots", kResidual, DType::u8, 1500, 21, {3, 700, 33, 9}, 50, 2, false, 12, true},
        QuantizerCase{
            "beam_widest", kResidual, DType::f64, 900, 5, {40, 40, 40}, 256, 1, false, 0, false, 400, 0x1p200}),
    [](const auto& own) { return own.param.name; });

TEST(QuantizerInput, OutliersAreEncodedAndBadRowsNamedOnAGpu) {
  SKIP_WITHOUT_A_GPU();
  Random random(3);
  Matrix rows = blobs(1000, 24, 5, random);
  for (const auto& [kind, beam] : {std::pair(kResidual, 1), {kResidual, 4}, {kProduct, 1}}) {
    SCOPED_TRACE(testing::Message() << "kind " << static_cast<int>(kind) << ", beam " << beam);
    Quantizer cpu({kind, 24, 3, 32}, {.device = "cpu"});
    Quantizer gpu(cpu.shape(), {.device = "cuda"});
    cpu.train(rows.view(), {.max_iter = 2});
    gpu.set_centroids(cpu.centroids());
    Matrix strange = rows;
    for (int power = 0; power < 100; ++power) strange[3 * power][power % 24] = std::pow(-10.0, power);
    std::vector<uint8_t> want(3000);
    std::vector<uint8_t> codes(3000);
    cpu.set_beam(beam);
    gpu.set_beam(beam);
    cpu.encode(strange.view(), want.data());
    gpu.encode(strange.view(), codes.data());
    EXPECT_EQ(differences(codes, want), 0);
    const auto refusal = [&](Quantizer& quantizer) -> std::string {
      try {
        quantizer.encode(strange.view(), codes.data());
      } catch (const Error& error) {
        return error.what();
      }
      return "none";
    };
    for (const auto& [row, value] : {std::pair<int, double>(999, -INFINITY), {785, 1.01e100}, {777, NAN}}) {
      strange[row][row % 24] = value;
      EXPECT_EQ(refusal(gpu), refusal(cpu));
    }
    EXPECT_EQ(refusal(gpu), "row 777, column 9 is NaN");
  }
}

/// The codes that differ between the GPU and the CPU.
int64_t disputed_codes(const QuantizerShape& shape, const Matrix& codewords, const Matrix& rows) {
  const auto codes_on = [&](const char* device) {
    Quantizer quantizer(shape, {.device = device});
    quantizer.set_centroids(codewords.values);
    std::vector<uint8_t> codes(shape.codebooks * rows.view().rows);
    quantizer.encode(rows.view(), codes.data());
    return codes;
  };
  return differences(codes_on("cuda"), codes_on("cpu"));
}

// Each row is left halfway between two codewords of the second level, but for less than float32 can tell.
TEST(GreedyCodesOnGpu, PartNearTiesAsFloat64Does) {
  SKIP_WITHOUT_A_GPU();
  constexpr int64_t kRows = 3000;
  constexpr int64_t kDims = 72;
  constexpr int64_t kSize = 40;
  Random random(1);
  Matrix codewords(2 * kSize, kDims);
  for (int64_t i = 0; i < 2 * kSize * kDims; ++i) codewords.values[i] = random.normal() * (i < kSize * kDims ? 30 : 1);
  Matrix rows(kRows, kDims);
  for (int64_t row = 0; row < kRows; ++row) {
    const double* first = codewords[random.below(kSize)];
    const double* one = codewords[kSize + random.below(kSize)];
    const double* other = codewords[kSize + random.below(kSize)];
    const double share = 0.5 + std::ldexp(random.normal(), -12 - static_cast<int>(row % 20));
    for (int64_t j = 0; j < kDims; ++j) rows[row][j] = first[j] + share * one[j] + (1 - share) * other[j];
  }
  EXPECT_EQ(disputed_codes({kResidual, kDims, 2, kSize}, codewords, rows), 0);
}

// Codewords come in close pairs, and each slice lies halfway between a pair, but for 2^-4 to 2^-43 of their distance.
TEST(ProductCodesOnGpu, PartNearTiesAsFloat64Does) {
  SKIP_WITHOUT_A_GPU();
  constexpr int64_t kRows = 2000;
  constexpr int64_t kSize = 256;
  Random random(2);
  for (const int64_t width : {2, 8, 13, 24, 32}) {
    Matrix codewords(2 * kSize, width);
    const auto twin_of = [](int64_t code) { return code ^ (code < kSize ? 1 : 129); };
    for (double& value : codewords.values) value = random.normal();
    for (int64_t code = 0; code < 2 * kSize; ++code) {
      for (int64_t j = 0; twin_of(code) < code && j < width; ++j)
        codewords[code][j] = codewords[twin_of(code)][j] + std::ldexp(random.normal(), -static_cast<int>(code % 9));
    }
    Matrix rows(kRows, 2 * width);
    for (int64_t slice = 0; slice < 2 * kRows; ++slice) {
      const int64_t code = slice % 2 * kSize + random.below(kSize);
      const double share = 0.5 + std::ldexp(random.normal(), -4 - static_cast<int>(slice / 2 % 40));
      for (int64_t j = 0; j < width; ++j)
        rows.values[slice * width + j] = share * codewords[code][j] + (1 - share) * codewords[twin_of(code)][j];
    }
    EXPECT_EQ(disputed_codes({kProduct, 2 * width, 2, kSize}, codewords, rows), 0) << "width " << width;
  }
}

TEST(ProductCodesOnGpu, RefuseAValueThatIsTooLargeBesideACodeword) {
  SKIP_WITHOUT_A_GPU();
  Quantizer quantizer({kProduct, 2, 2, 2}, {.device = "cuda"});
  quantizer.set_centroids(std::vector{0.0, 1.0, 0.9e100, 1e100});
  const Matrix rows(2, std::vector{0.2, 1e100, 0.9, 0.91e100, 0.0, 1.01e100});
  std::vector<uint8_t> codes(6);
  quantizer.encode(MatrixView{rows.values.data(), DType::f64, 2, 2}, codes.data());
  EXPECT_EQ(codes, (std::vector<uint8_t>{0, 1, 1, 0, 0, 0}));
  EXPECT_THROW(quantizer.encode(rows.view(), codes.data()), Error);
}

// On a small lattice, codewords repeat and most slices have several at the least distance.
TEST(ProductCodesOnGpu, GiveTiesToTheLowestCode) {
  SKIP_WITHOUT_A_GPU();
  Random random(4);
  for (const int64_t width : {1, 4, 8, 16}) {
    Matrix codewords(3 * int64_t{250}, width);
    Matrix rows(1001, 3 * width);
    for (double& value : codewords.values) value = 1000.0 + 2 * static_cast<double>(random.below(2));
    for (double& value : rows.values) value = 1000.0 + static_cast<double>(random.below(3));
    EXPECT_EQ(disputed_codes({kProduct, 3 * width, 3, 250}, codewords, rows), 0) << "width " << width;
  }
}

}  // namespace
}  // namespace flashkmeans::test
