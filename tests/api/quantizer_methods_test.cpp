// Beams, refitting, rotations, coarse centroids and checkpoints, each against its definition.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "flashkmeans/quantizers.hpp"
#include "support/oracle.hpp"

namespace flashkmeans::test {
namespace {

std::vector<double> copy_of(std::span<const double> values) { return {values.begin(), values.end()}; }

double distance_between(const double* a, const double* b, int64_t dims) {
  double sum = 0;
  for (int64_t j = 0; j < dims; ++j) sum += (a[j] - b[j]) * (a[j] - b[j]);
  return sum;
}

struct RoundTrip {
  RoundTrip(Quantizer& quantizer, const Matrix& rows, bool has_labels = false)
      : codes(rows.rows * quantizer.shape().codebooks),
        labels(has_labels ? rows.rows : 0),
        decoded(rows.rows, rows.dims) {
    quantizer.encode_to(rows.view(), {.codes = codes.data(), .labels = labels.data(), .stats = &stats});
    quantizer.decode_from({codes.data(), labels.data(), rows.rows}, DType::f64, decoded[0]);
  }

  std::vector<uint8_t> codes;
  std::vector<int32_t> labels;
  Matrix decoded;
  QuantizerStats stats;
};

class QuantizerMethods : public testing::Test {
 protected:
  static constexpr int64_t kColumns = 6;
  static constexpr int64_t kLargest = 40;

  Quantizer residual(int beam) {
    Quantizer quantizer({QuantizerKind::residual, kColumns, std::ssize(sizes_), kLargest});
    quantizer.set_sizes(sizes_);
    quantizer.set_beam(beam);
    return quantizer;
  }

  /// Keeps whole residuals in float64.
  double beam_error(const Quantizer& quantizer, const double* row, size_t beam) const {
    std::vector<std::vector<double>> kept = {{row, row + kColumns}};
    const std::vector<double> origin(kColumns);
    const auto error = [&](const std::vector<double>& rest) {
      return distance_between(rest.data(), origin.data(), kColumns);
    };
    for (size_t level = 0; level < sizes_.size(); ++level) {
      std::vector<std::pair<double, std::vector<double>>> longer;
      for (const std::vector<double>& parent : kept) {
        for (int64_t code = 0; code < sizes_[level]; ++code) {
          std::vector<double> rest = parent;
          for (int64_t j = 0; j < kColumns; ++j)
            rest[j] -= quantizer.centroids()[(level * kLargest + code) * kColumns + j];
          longer.emplace_back(error(rest), rest);
        }
      }
      std::ranges::sort(longer);
      kept.resize(std::min(beam, longer.size()));
      for (size_t place = 0; place < kept.size(); ++place) kept[place] = longer[place].second;
    }
    return error(kept[0]);
  }

  std::vector<int64_t> sizes_ = {3, kLargest, 7, 5};
  Random random_{11};
  Matrix rows_ = blobs(600, kColumns, 4, random_);
  Options options_{.max_iter = 3};
};

TEST_F(QuantizerMethods, ABeamKeepsTheBestPartialCodesAtAnyScaleAndOffset) {
  for (const auto& [scale, offset] : {std::pair(1.0, 0.0), {1e60, 1e68}, {1e-60, 0.0}}) {
    Matrix rows = rows_;
    rows.stretch(scale, offset);
    Quantizer quantizer = residual(1);
    quantizer.train(rows.view(), options_);
    const Matrix few = some_rows(rows, 20);
    for (const int beam : {1, 2, 5, 33}) {
      quantizer.set_beam(beam);
      const RoundTrip got(quantizer, few);
      for (int64_t row = 0; row < few.rows; ++row) {
        EXPECT_NEAR(distance_between(few[row], got.decoded[row], kColumns) / beam_error(quantizer, few[row], beam), 1,
                    1e-4)
            << "scale " << scale << ", beam " << beam;
      }
    }
  }
}

TEST_F(QuantizerMethods, ABeamStillHelpsAmongFarApartGroups) {
  for (int64_t row = 0; row < rows_.rows; ++row) rows_[row][row % 3] += 1e4;
  sizes_ = {kLargest, 9, 9};
  Quantizer quantizer = residual(1);
  quantizer.train(rows_.view(), options_);
  const double greedy = RoundTrip(quantizer, rows_).stats.error;
  quantizer.set_beam(8);
  EXPECT_LT(RoundTrip(quantizer, rows_).stats.error, 0.95 * greedy);
}

TEST_F(QuantizerMethods, ARefitLeavesNoCodewordAMeanResidual) {
  Matrix weights(rows_.rows, 1);
  for (double& weight : weights.values) weight = random_.uniform();
  options_.weights = weights.view();
  Quantizer quantizer = residual(4);
  quantizer.train(rows_.view(), options_);
  const RoundTrip before(quantizer, rows_);
  quantizer.train_with(rows_.view(), options_, {.refine = 1});
  Matrix after(rows_.rows, kColumns);
  quantizer.decode(before.codes.data(), rows_.rows, DType::f64, after[0]);
  const auto gradient = [&](const Matrix& decoded) {
    std::vector<double> sums(quantizer.centroids().size());
    for (size_t at = 0; at < before.codes.size(); ++at) {
      const auto row = static_cast<int64_t>(at / sizes_.size());
      for (int64_t j = 0; j < kColumns; ++j)
        sums[(at % sizes_.size() * kLargest + before.codes[at]) * kColumns + j] +=
            weights[row][0] * (rows_[row][j] - decoded[row][j]);
    }
    return std::fabs(std::ranges::max(sums, {}, [](double sum) { return std::fabs(sum); }));
  };
  EXPECT_LT(gradient(after), 0.02 * gradient(before.decoded));
}

TEST_F(QuantizerMethods, RefittingRevivesIdleCodewordsButKeepsOutliersAndFrozenOnes) {
  sizes_ = {kLargest, kLargest};
  rows_.fill_row(17, 1e6);
  Quantizer quantizer = residual(2);
  quantizer.train(rows_.view(), options_);
  std::vector<double> start = copy_of(quantizer.centroids());
  std::fill(start.end() - 10 * kColumns, start.end(), 500);
  const Options from_start{
      .start = {start.data(), DType::f64, kLargest, kColumns, Location::host, 0, 2}, .frozen = 1, .max_iter = 0};
  quantizer.train(rows_.view(), from_start);
  const RoundTrip before(quantizer, rows_);
  quantizer.train_with(rows_.view(), from_start, {.refine = 4});
  const RoundTrip after(quantizer, rows_);
  EXPECT_EQ(before.stats.counts.back(), 0);
  EXPECT_GT(after.stats.counts.back(), 0);
  EXPECT_LT(after.stats.error, 0.9 * before.stats.error);
  for (const int64_t frozen : {int64_t{0}, kLargest * kColumns})
    EXPECT_EQ(quantizer.centroids()[frozen], start[frozen]);
}

TEST_F(QuantizerMethods, TheFirstLevelsDecodeAndStatsDescribeTheCodes) {
  Quantizer quantizer = residual(3);
  quantizer.train_with(rows_.view(), options_, {.refine = 2});
  const RoundTrip got(quantizer, rows_);
  std::vector<int64_t> counts(4 * kLargest);
  std::vector<uint8_t> first_two;
  for (size_t at = 0; at < got.codes.size(); ++at) {
    ASSERT_LT(got.codes[at], sizes_[at % 4]);
    ++counts[at % 4 * kLargest + got.codes[at]];
    if (at % 4 < 2) first_two.push_back(got.codes[at]);
  }
  EXPECT_EQ(got.stats.counts, counts);
  EXPECT_NEAR(got.stats.error, distance_between(rows_[0], got.decoded[0], rows_.rows * kColumns) / rows_.rows, 1e-12);

  Matrix rough(rows_.rows, kColumns);
  quantizer.decode_from({.codes = first_two.data(), .rows = rows_.rows, .levels = 2}, DType::f64, rough[0]);
  const std::span<const double> books = quantizer.centroids();
  for (int64_t row = 0; row < rows_.rows; ++row)
    ASSERT_EQ(rough[row][0],
              books[first_two[2 * row] * kColumns] + books[(kLargest + first_two[2 * row + 1]) * kColumns]);
  first_two[0] = 3;
  EXPECT_THROW(quantizer.decode_from({.codes = first_two.data(), .rows = 1, .levels = 2}, DType::f64, rough[0]), Error);
}

TEST_F(QuantizerMethods, CoarseCentroidsGiveTheQuantizerOfTheirResiduals) {
  const Matrix coarse = some_rows(rows_, 13);
  const std::vector<int32_t> labels = oracle_assign(rows_, coarse).labels;
  Matrix left = rows_;
  for (int64_t i = 0; i < std::ssize(left.values); ++i) left.values[i] -= coarse[labels[i / kColumns]][i % kColumns];
  for (const QuantizerKind kind : {QuantizerKind::product, QuantizerKind::residual}) {
    Quantizer plain({kind, kColumns, 3, 8});
    Quantizer quantizer(plain.shape());
    quantizer.set_coarse_centroids(coarse.values);
    plain.train(left.view(), options_);
    quantizer.train(rows_.view(), options_);
    EXPECT_EQ(copy_of(quantizer.centroids()), copy_of(plain.centroids()));
    const RoundTrip want(plain, left);
    RoundTrip got(quantizer, rows_, true);
    EXPECT_EQ(got.codes, want.codes);
    EXPECT_EQ(got.labels, labels);
    EXPECT_EQ(got.decoded[99][2], want.decoded[99][2] + coarse[labels[99]][2]);
    EXPECT_THROW(quantizer.decode(got.codes.data(), 1, DType::f64, got.decoded[0]), Error);
    for (const int32_t bad : {-1, 13})
      EXPECT_THROW(quantizer.decode_from({got.codes.data(), &bad, 1}, DType::f64, got.decoded[0]), Error);
  }
}

TEST_F(QuantizerMethods, ARotationSharesOutUnevenVarianceAndStaysOrthogonal) {
  // One slice has all the variance, and two columns none, so the covariance is singular.
  for (int64_t i = 0; i < std::ssize(rows_.values); ++i)
    rows_.values[i] = 5 + (i % kColumns < 3 ? random_.normal() : 0);
  Quantizer quantizer({QuantizerKind::product, kColumns, 2, 8});
  quantizer.train(rows_.view(), options_);
  const double plain = RoundTrip(quantizer, rows_).stats.error;
  quantizer.train_with(rows_.view(), options_, {.rotate = true});
  const RoundTrip got(quantizer, rows_);
  EXPECT_LT(got.stats.error, 0.6 * plain);
  EXPECT_NEAR(got.stats.error, distance_between(rows_[0], got.decoded[0], rows_.rows * kColumns) / rows_.rows, 1e-10);
  const Matrix rotation(kColumns, copy_of(quantizer.rotation()));
  for (int64_t i = 1; i < kColumns; ++i) EXPECT_NEAR(distance_between(rotation[i], rotation[0], kColumns), 2, 1e-12);
  EXPECT_THROW(quantizer.set_rotation(std::vector<double>(kColumns * kColumns, 0.1)), Error);

  rows_.stretch(0, 1);
  quantizer.train_with(rows_.view(), options_, {.rotate = true});
  EXPECT_NEAR(RoundTrip(quantizer, rows_).stats.error, 0, 1e-20);
}

TEST_F(QuantizerMethods, EveryCheckpointResumesToTheSameBits) {
  options_.checkpoint_seconds = 0;
  for (const bool rotate : {false, true}) {
    Quantizer quantizer = rotate ? Quantizer({QuantizerKind::product, kColumns, 2, 4}) : residual(3);
    std::vector<QuantizerCheckpoint> saved;
    QuantizerTraining training{.rotate = rotate, .refine = 3};
    training.on_checkpoint = [&](const QuantizerCheckpoint& state) { saved.push_back(state); };
    quantizer.train_with(rows_.view(), options_, training);
    const std::vector<double> want = copy_of(quantizer.centroids());
    ASSERT_TRUE(
        std::ranges::any_of(saved, [](const auto& state) { return state.codebooks == 1 && state.fit.iteration > 0; }));
    ASSERT_EQ(saved.back().rounds, 3);
    training.on_checkpoint = nullptr;
    for (const QuantizerCheckpoint& state : saved) {
      training.resume = &state;
      quantizer.train_with(rows_.view(), options_, training);
      EXPECT_EQ(copy_of(quantizer.centroids()), want) << state.codebooks << " codebooks, " << state.rounds << " rounds";
    }
    Matrix other = rows_;
    other[300][1] += 1;
    EXPECT_THROW(quantizer.train_with(other.view(), options_, training), Error);
  }
}

TEST_F(QuantizerMethods, WhatDoesNotApplyIsRefused) {
  Quantizer product({QuantizerKind::product, kColumns, 2, 4});
  EXPECT_THROW(product.set_beam(2), Error);
  EXPECT_THROW(product.set_sizes(std::vector<int64_t>{4, 3}), Error);
  EXPECT_THROW(product.set_coarse_centroids(std::vector<double>(kColumns + 1)), Error);
  EXPECT_THROW(product.train_with(rows_.view(), {}, {.refine = -1}), Error);
  EXPECT_THROW(residual(257), Error);
  EXPECT_THROW(residual(1).train_with(rows_.view(), {}, {.rotate = true}), Error);
  EXPECT_THROW(Quantizer({QuantizerKind::residual, kColumns, 2, 65536}).set_beam(2), Error);
}

}  // namespace
}  // namespace flashkmeans::test
