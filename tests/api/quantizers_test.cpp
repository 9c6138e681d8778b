#include "flashkmeans/quantizers.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "support/oracle.hpp"

namespace flashkmeans::test {
namespace {

constexpr int64_t kWidth = 6;
constexpr int64_t kCodebooks = 3;

class StoredRows final : public RowSource {
 public:
  StoredRows(const Matrix& matrix, DType type) : rows_(matrix.rows), type_(type), bytes_(encode(matrix, type)) {}
  [[nodiscard]] MatrixView matrix() const { return {bytes_.data(), type_, rows_, kWidth}; }

  [[nodiscard]] int64_t rows() const override { return rows_; }
  [[nodiscard]] int64_t dims() const override { return kWidth; }
  [[nodiscard]] DType type() const override { return type_; }
  [[nodiscard]] int64_t preferred_rows() const override { return 70; }
  void read(int64_t first, int64_t count, void* out) const override {
    std::memcpy(out, &bytes_[first * kWidth * size_of(type_)], count * kWidth * size_of(type_));
  }

 private:
  int64_t rows_;
  DType type_;
  std::vector<std::byte> bytes_;
};

struct Quantized {
  std::vector<double> centroids;
  std::vector<int> codes;
  std::vector<double> decoded;
};

/// From the definition: one `fit` for each codebook, on a copy of its columns or residuals.
Quantized expected_of(const QuantizerShape& shape, Matrix rows, Options options, const MiniBatch* method = nullptr) {
  Quantized expected{{}, std::vector<int>(rows.rows * kCodebooks), std::vector<double>(rows.values.size())};
  options.clusters = shape.clusters;
  const int64_t width = shape.codebook_dims();
  for (int64_t book = 0; book < kCodebooks; ++book) {
    const int64_t column = shape.kind == QuantizerKind::product ? book * width : 0;
    Matrix part(rows.rows, width);
    for (int64_t row = 0; row < rows.rows; ++row) part.set_row(row, rows[row] + column);
    const Resources cpu{.device = "cpu"};
    const Matrix centroids(
        width, (method != nullptr ? fit_minibatch(part.view(), options, *method, cpu) : fit(part.view(), options, cpu))
                   .centroids);
    expected.centroids.insert(expected.centroids.end(), centroids.values.begin(), centroids.values.end());
    const std::vector<int32_t> labels = oracle_assign(part, centroids).labels;
    for (int64_t row = 0; row < rows.rows; ++row) {
      expected.codes[row * kCodebooks + book] = labels[row];
      for (int64_t dim = 0; dim < width; ++dim) {
        rows[row][column + dim] -= centroids[labels[row]][dim];
        expected.decoded[row * kWidth + column + dim] += centroids[labels[row]][dim];
      }
    }
  }
  return expected;
}

template <class Code = uint8_t>
void expect_quantizes(Quantizer quantizer, const Rows& rows, const Options& options, const Quantized& expected) {
  quantizer.train(rows, options);
  EXPECT_EQ(std::vector(quantizer.centroids().begin(), quantizer.centroids().end()), expected.centroids);
  std::vector<Code> codes(expected.codes.size());
  quantizer.encode(rows, codes.data());
  EXPECT_EQ(std::vector<int>(codes.begin(), codes.end()), expected.codes);
  std::vector<double> decoded(expected.decoded.size());
  quantizer.decode(codes.data(), std::ssize(codes) / kCodebooks, DType::f64, decoded.data());
  EXPECT_EQ(decoded, expected.decoded);
  std::vector<float> narrow(decoded.size());
  quantizer.decode(codes.data(), std::ssize(codes) / kCodebooks, DType::f32, narrow.data());
  EXPECT_EQ(narrow, std::vector<float>(decoded.begin(), decoded.end()));
}

template <class Call>
std::string error_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

#define EXPECT_REFUSED(call, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, error_of([&] { call; }))

class Quantizers : public testing::TestWithParam<QuantizerKind> {
 protected:
  QuantizerShape shape_{GetParam(), kWidth, kCodebooks, 9};
  Random random_{7};
  Matrix rows_ = blobs(400, kWidth, 5, random_);
  Options options_{.max_iter = 4, .seed = 5};
};

TEST_P(Quantizers, FollowTheDefinitionForEveryTypeFromViewsAndSources) {
  for (const DType type : kAllTypes) {
    SCOPED_TRACE(name_of(type));
    const Matrix rows = blobs_of(type, 400, kWidth, 5, random_);
    const StoredRows stored(rows, type);
    const Quantized expected = expected_of(shape_, rows, options_);
    expect_quantizes(Quantizer(shape_), stored.matrix(), options_, expected);
    expect_quantizes(Quantizer(shape_), stored, options_, expected);
  }
}

TEST_P(Quantizers, UseSixteenBitsPast256Clusters) {
  shape_.clusters = 256;
  expect_quantizes<uint8_t>(Quantizer(shape_), rows_.view(), options_, expected_of(shape_, rows_, options_));
  shape_.clusters = 257;
  expect_quantizes<uint16_t>(Quantizer(shape_), rows_.view(), options_, expected_of(shape_, rows_, options_));
}

TEST_P(Quantizers, TakeTheOptionsOfFit) {
  Matrix weights(rows_.rows, 1);
  for (double& weight : weights.values) weight = random_.uniform();
  for (const Options& options : {Options{.n_init = 3}, Options{.weights = weights.view()}, Options{.sample = 100},
                                 Options{.init = Init::random, .max_iter = 1, .relabel = false}}) {
    expect_quantizes(Quantizer(shape_), rows_.view(), options, expected_of(shape_, rows_, options));
  }
}

TEST_P(Quantizers, TrainByMiniBatchesToo) {
  const StoredRows stored(rows_, DType::f64);
  for (const MiniBatch& method : {MiniBatch{.epochs = 0.3}, MiniBatch{.epochs = 4, .max_iter = 2}}) {
    const std::vector<double> expected = expected_of(shape_, rows_, options_, &method).centroids;
    for (const Rows& rows : {Rows(rows_.view()), Rows(stored)}) {
      Quantizer quantizer(shape_);
      quantizer.train_minibatch(rows, options_, method);
      EXPECT_EQ(std::vector(quantizer.centroids().begin(), quantizer.centroids().end()), expected);
    }
  }
}

TEST_P(Quantizers, ReadStridedRows) {
  Matrix padded(rows_.rows, kWidth + 1);
  padded.stretch(1, NAN);
  for (int64_t row = 0; row < rows_.rows; ++row) std::copy_n(rows_[row], kWidth, padded[row]);
  const MatrixView view{padded[0], DType::f64, rows_.rows, kWidth, Location::host, kWidth + 1};
  expect_quantizes(Quantizer(shape_), view, options_, expected_of(shape_, rows_, options_));
}

TEST_P(Quantizers, WorkPieceByPieceUnderABudget) {
  Matrix rows = blobs(120000, kWidth, 5, random_);
  options_.init = Init::random;
  const Resources small{.device = "cpu", .host_memory = 6 << 20, .threads = 2};
  const Quantized expected = expected_of(shape_, rows, options_);
  expect_quantizes(Quantizer(shape_, small), rows.view(), options_, expected);
  expect_quantizes(Quantizer(shape_, small), StoredRows(rows, DType::f64), options_, expected);

  Quantizer quantizer(shape_, small);
  quantizer.set_centroids(expected.centroids);
  std::vector<uint8_t> codes(expected.codes.size());
  EXPECT_REFUSED(quantizer.encode(rows.view(), codes.data(), [](const Progress& now) { return now.rows_done == 0; }),
                 "cancelled");
  rows[100000][0] = NAN;
  EXPECT_REFUSED(quantizer.encode(rows.view(), codes.data()), "row 100000, column 0");
}

TEST_P(Quantizers, StartEachCodebookFromItsOwnCentroids) {
  const std::vector<double> start = expected_of(shape_, rows_, options_).centroids;
  const Options frozen{.start = {start.data(), DType::f64, 9, shape_.codebook_dims(), Location::host, 0, kCodebooks},
                       .frozen = 8};
  Quantizer from_view(shape_);
  Quantizer from_source(shape_);
  from_view.train(rows_.view(), frozen);
  from_source.train(StoredRows(rows_, DType::f64), frozen);
  for (int64_t book = 0; book < kCodebooks; ++book) {
    const int64_t first = book * 9 * shape_.codebook_dims();
    EXPECT_EQ(from_view.centroids()[first], start[first]);
    EXPECT_EQ(from_source.centroids()[first], start[first]);
  }
}

TEST_P(Quantizers, NameWhatIsWrongAndStayAsTheyWere) {
  EXPECT_REFUSED(Quantizer({GetParam(), kWidth, 0}), "codebooks is 0");
  EXPECT_REFUSED(Quantizer({GetParam(), kWidth, 1, 65537}), "clusters is 65537");
  EXPECT_REFUSED(Quantizer({QuantizerKind::product, kWidth, 4}), "4 equal slices");

  Quantizer quantizer(shape_);
  std::vector<uint8_t> codes(rows_.rows * kCodebooks, 9);
  EXPECT_REFUSED(quantizer.encode(rows_.view(), codes.data()), "not been trained");
  quantizer.train(rows_.view());
  std::vector<double> trained(quantizer.centroids().begin(), quantizer.centroids().end());
  EXPECT_REFUSED(quantizer.train(Matrix(20, 5).view()), "5 columns");
  EXPECT_REFUSED(quantizer.train(Matrix(8, kWidth).view()), "too few");
  EXPECT_REFUSED(quantizer.train(rows_.view(), {.metric = Metric::dot}), "l2");
  EXPECT_REFUSED(quantizer.set_centroids(std::span(trained).first(2)), "not 2");
  EXPECT_REFUSED(quantizer.set_centroids(std::vector<double>(trained.size(), NAN)), "NaN");
  EXPECT_REFUSED(quantizer.decode(codes.data(), 1, DType::f64, rows_[0]), "a code is 9");
  EXPECT_REFUSED(quantizer.decode(codes.data(), 1, DType::f64, rows_[0], Location::device), "no GPU holds it");
  rows_[123][5] = INFINITY;
  EXPECT_REFUSED(quantizer.train(rows_.view()), "row 123, column 5");
  EXPECT_EQ(std::vector(quantizer.centroids().begin(), quantizer.centroids().end()), trained);
}

INSTANTIATE_TEST_SUITE_P(, Quantizers, testing::Values(QuantizerKind::product, QuantizerKind::residual),
                         [](const auto& kind) { return kind.index == 0 ? "Product" : "Residual"; });

}  // namespace
}  // namespace flashkmeans::test
