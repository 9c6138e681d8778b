#include "base/principal_axes.hpp"

#include <algorithm>
#include <array>
#include <numbers>
#include <numeric>

#include "base/distance.hpp"
#include "base/parallel_for.hpp"
#include "base/random.hpp"

namespace flashkmeans {
namespace {

constexpr int kPowerIterations = 2;
constexpr int kStrip = 32;

/// Runs `body(index)` on as many threads as `cost` multiply-adds for each are worth.
template <class Body>
void for_each_index(ThreadPool& threads, int64_t count, int64_t cost, const Body& body) {
  parallel_for(threads, count, ceil_div(int64_t{1} << 20, cost), body);
}

/// Multiplies `steps` values, `stride` apart, by a matrix that is `width` wide.
void multiply(const float* values, int64_t stride, int64_t steps, const float* matrix, int64_t width, float* out) {
  for (int first = 0; first < width; first += kStrip) {
    std::array<float, kStrip> sums = {};
    for (int64_t step = 0; step < steps; ++step) {
      for (int i = 0; i < kStrip; ++i) sums[i] += values[step * stride] * matrix[step * width + first + i];
    }
    std::ranges::copy(sums, out + first);
  }
}

/// `count` is a multiple of `kStrip`.
float inner_product(const float* a, const float* b, int64_t count) {
  std::array<float, kStrip> sums = {};
  for (int64_t first = 0; first < count; first += kStrip) {
    for (int i = 0; i < kStrip; ++i) sums[i] += a[first + i] * b[first + i];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

/// Gram-Schmidt on the columns. A little noise gives a direction to those that the earlier ones use up.
void orthonormalise(std::vector<float>& matrix, int64_t dims, int count) {
  const int64_t width = std::ssize(matrix) / dims;
  const int64_t length = round_up<int64_t>(dims, kStrip);
  std::vector<float> axes(count * length);
  for (int64_t axis = 0; axis < count; ++axis) {
    float* own = axes.data() + axis * length;
    const auto normalise = [&] {
      const float norm = std::sqrt(inner_product(own, own, length));
      for (int64_t j = 0; j < dims; ++j) own[j] *= norm > 0x1p-60F ? 1 / norm : 0;
      return norm;
    };
    for (int64_t j = 0; j < dims; ++j) own[j] = matrix[j * width + axis];
    normalise();
    for (int64_t j = 0; j < dims; ++j)
      own[j] += static_cast<float>(RandomStream{0}.uniform(axis * dims + j) - 0.5) * 0x1p-20F;
    for (int pass = 0; pass < 3; ++pass) {
      for (const float* other = axes.data(); other != own; other += length) {
        const float along = inner_product(own, other, length);
        for (int64_t j = 0; j < length; ++j) own[j] -= along * other[j];
      }
      if (normalise() > 0.01F) break;
    }
    for (int64_t j = 0; j < dims; ++j) matrix[j * width + axis] = own[j];
  }
}

/// Of a value under 2.
float nearest_half(float value) {
  // The sum has no bits beyond those of fp16.
  const float rounder = 0x1.8p13F * std::max(bits_as<float>(bits_as<uint32_t>(value) & 0x7f800000U), 0x1p-14F);
  return value + rounder - rounder;
}

/// At least the square of the most that the matrix lengthens a vector by, from Gershgorin's circles.
double largest_gain(ThreadPool& threads, const std::vector<float>& matrix, int64_t dims) {
  const int64_t width = std::ssize(matrix) / dims;
  std::vector<double> gains(width);
  for_each_index(threads, width, dims * width, [&](int64_t axis) {
    std::vector<double> products(width);
    for (int64_t j = 0; j < dims; ++j) {
      const double own = matrix[j * width + axis];
      for (int other = 0; other < width; ++other) products[other] += own * matrix[j * width + other];
    }
    for (const double product : products) gains[axis] += std::abs(product);
  });
  return std::ranges::max(gains) + 0x1p-30;
}

std::vector<float> shortened_halves(ThreadPool& threads, const std::vector<float>& axes, int64_t dims) {
  std::vector<float> halves(axes.size());
  for (float length = 1 - 0x1p-8F;; length *= length) {
    std::ranges::transform(axes, halves.begin(), [&](float value) { return nearest_half(value * length); });
    if (largest_gain(threads, halves, dims) <= 1 - PrincipalAxes::kShortening) return halves;
  }
}

double quantile(std::vector<double> values, double share) {
  const auto place = values.begin() + static_cast<int64_t>(share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

/// Sets the centre and the reach, and returns the points about the centre. Outliers are drawn in.
std::vector<float> centre_points(PrincipalAxes& axes, std::span<const double> sample, int dims) {
  const int64_t points = std::ssize(sample) / dims;
  std::vector<double> median(dims);
  std::vector<double> column(std::min<int64_t>(points, 15));
  for (int j = 0; j < dims; ++j) {
    for (int64_t i = 0; i < std::ssize(column); ++i) column[i] = sample[i * points / std::ssize(column) * dims + j];
    median[j] = quantile(column, 0.5);
  }
  std::vector<double> lengths(points);
  for (int64_t i = 0; i < points; ++i) lengths[i] = std::sqrt(squared_distance(&sample[i * dims], median.data(), dims));
  const double longest = std::ranges::max(lengths);
  const double usual = quantile(lengths, 0.75) > 0 ? quantile(lengths, 0.75) : longest;
  axes.reach = std::min(longest, 0x1p14 * usual);
  axes.centre = median;
  std::vector<float> centred(sample.size());
  if (!(usual > 0x1p-500)) return centred;

  std::vector<double> mean(dims);
  for (int64_t i = 0; i < points; ++i) {
    const double factor = 1 / std::max(4 * usual, lengths[i]);
    for (int j = 0; j < dims; ++j)
      mean[j] += centred[i * dims + j] = static_cast<float>((sample[i * dims + j] - median[j]) * factor);
  }
  for (int j = 0; j < dims; ++j) axes.centre[j] += (mean[j] /= static_cast<double>(points)) * 4 * usual;
  for (int64_t i = 0; i < points; ++i) {
    for (int j = 0; j < dims; ++j) centred[i * dims + j] -= static_cast<float>(mean[j]);
  }
  const double square = std::transform_reduce(centred.begin(), centred.end(), centred.begin(), 0.0);
  axes.spread = 4 * usual * std::sqrt(square / static_cast<double>(points));
  return centred;
}

}  // namespace

PrincipalAxes::PrincipalAxes(ThreadPool& threads, std::span<const double> sample, int dims, int count)
    : stride(stride_for(count)), values(static_cast<size_t>(dims) * stride), unrounded_(values.size()) {
  const int64_t width = stride;
  count = std::min(count, dims);
  const bool is_finite = std::ranges::all_of(sample, [](double value) { return std::abs(value) <= 0x1p400; });
  if (!is_finite) return;
  const std::vector<float> centred = centre_points(*this, sample, dims);
  const int64_t points = std::ssize(sample) / dims;
  std::vector<float>& axes = unrounded_;
  for (int64_t j = 0; j < dims; ++j) {
    for (int64_t axis = 0; axis < count; ++axis) axes[j * width + axis] = centred[axis * points / count * dims + j];
  }
  std::vector<float> along(points * width);
  for (int iteration = 0; iteration < kPowerIterations; ++iteration) {
    for_each_index(threads, points, int64_t{dims} * count,
                   [&](int64_t i) { multiply(&centred[i * dims], 1, dims, axes.data(), width, &along[i * width]); });
    for_each_index(threads, dims, points * count,
                   [&](int64_t j) { multiply(&centred[j], dims, points, along.data(), width, &axes[j * width]); });
    orthonormalise(axes, dims, count);
  }
  values = shortened_halves(threads, axes, dims);
}

std::vector<float> PrincipalAxes::evened(ThreadPool& threads, int count) const {
  const int64_t dims = std::ssize(values) / stride;
  const int64_t width = stride_for(count);
  count = static_cast<int>(std::min<int64_t>(count, dims));
  // The discrete cosine transform is orthogonal, and spreads each axis over all columns.
  std::vector<float> waves(size_t{4} * count);
  for (int phase = 0; phase < 4 * count; ++phase)
    waves[phase] = static_cast<float>(std::sqrt(2.0 / count) * std::cos(std::numbers::pi * phase / (2 * count)));
  std::vector<float> turn(count * width);
  for (int axis = 0; axis < count; ++axis) {
    for (int column = 0; column < count; ++column)
      turn[axis * width + column] = waves[axis * (2 * column + 1) % (4 * count)] / (axis > 0 ? 1 : std::sqrt(2.0F));
  }
  std::vector<float> turned(dims * width);
  for_each_index(threads, dims, count * width, [&](int64_t j) {
    multiply(&unrounded_[j * stride], 1, count, turn.data(), width, &turned[j * width]);
  });
  return shortened_halves(threads, turned, dims);
}

int PrincipalAxes::stride_for(int count) { return round_up(count, kStrip); }

size_t PrincipalAxes::heap_bytes(int64_t points, int dims, int count) {
  points = std::min(points, useful_points(count));
  return (points * dims * 3 + (points + int64_t{6} * dims + count) * stride_for(count)) * sizeof(float);
}

double PrincipalAxes::expected_seconds(int threads, int dims, int count) {
  const double products = static_cast<double>(useful_points(count)) * dims;
  return products * (5e-9 + 2 * kPowerIterations * round_up(count, kStrip) / 6e9 / threads) +
         kPowerIterations * 2.0 * count * count * dims / 6e9;
}

}  // namespace flashkmeans
