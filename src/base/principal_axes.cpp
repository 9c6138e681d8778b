#include "base/principal_axes.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/distance.hpp"
#include "base/random.hpp"

namespace flashkmeans {
namespace {

constexpr int64_t kMost = PrincipalAxes::kMost;
constexpr int kPowerIterations = 2;
constexpr int kStrip = 32;

/// Runs `body(index)` on as many threads as `cost` multiply-adds for each are worth.
template <class Body>
void for_each_index(ThreadPool& threads, int64_t count, int64_t cost, const Body& body) {
  const int64_t grain = ceil_div(int64_t{1} << 20, cost);
  threads.run(ceil_div(count, grain), [&](int64_t task, int /*worker*/) {
    for (int64_t index = task * grain; index < std::min(count, (task + 1) * grain); ++index) body(index);
  });
}

/// Multiplies `steps` values, `stride` apart, by the first `count` columns of a matrix that is `kMost` wide.
void multiply(const float* values, int64_t stride, int64_t steps, const float* matrix, int count, float* out) {
  for (int first = 0; first < count; first += kStrip) {
    std::array<float, kStrip> sums = {};
    for (int64_t step = 0; step < steps; ++step) {
      for (int i = 0; i < kStrip; ++i) sums[i] += values[step * stride] * matrix[step * kMost + first + i];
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
  const int64_t length = round_up<int64_t>(dims, kStrip);
  std::vector<float> axes(count * length);
  for (int64_t axis = 0; axis < count; ++axis) {
    float* own = axes.data() + axis * length;
    const auto normalise = [&] {
      const float norm = std::sqrt(inner_product(own, own, length));
      for (int64_t j = 0; j < dims; ++j) own[j] *= norm > 0x1p-60F ? 1 / norm : 0;
      return norm;
    };
    for (int64_t j = 0; j < dims; ++j) own[j] = matrix[j * kMost + axis];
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
    for (int64_t j = 0; j < dims; ++j) matrix[j * kMost + axis] = own[j];
  }
}

float nearest_half(float value) {
  const int exponent = std::max(std::ilogb(value), -14) - 10;
  return std::ldexp(std::nearbyint(std::ldexp(value, -exponent)), exponent);
}

/// At least the square of the most that the matrix lengthens a vector by, from Gershgorin's circles.
double largest_gain(ThreadPool& threads, const std::vector<float>& matrix, int64_t dims, int count) {
  std::vector<double> gains(count);
  for_each_index(threads, count, dims * count, [&](int64_t axis) {
    std::array<double, kMost> products = {};
    for (int64_t j = 0; j < dims; ++j) {
      const double own = matrix[j * kMost + axis];
      for (int other = 0; other < count; ++other) products[other] += own * matrix[j * kMost + other];
    }
    for (const double product : products) gains[axis] += std::abs(product);
  });
  return std::ranges::max(gains) + 0x1p-30;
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
  return centred;
}

}  // namespace

PrincipalAxes::PrincipalAxes(ThreadPool& threads, std::span<const double> sample, int dims, int count)
    : values(dims * kMost) {
  count = std::min(count, dims);
  const bool is_finite = std::ranges::all_of(sample, [](double value) { return std::abs(value) <= 0x1p400; });
  if (!is_finite) return;
  const std::vector<float> centred = centre_points(*this, sample, dims);
  const int64_t points = std::ssize(sample) / dims;
  std::vector<float> axes(values.size());
  for (int64_t j = 0; j < dims; ++j) {
    for (int64_t axis = 0; axis < count; ++axis) axes[j * kMost + axis] = centred[axis * points / count * dims + j];
  }
  std::vector<float> along(points * kMost);
  for (int iteration = 0; iteration < kPowerIterations; ++iteration) {
    for_each_index(threads, points, int64_t{dims} * count,
                   [&](int64_t i) { multiply(&centred[i * dims], 1, dims, axes.data(), count, &along[i * kMost]); });
    for_each_index(threads, dims, points * count,
                   [&](int64_t j) { multiply(&centred[j], dims, points, along.data(), count, &axes[j * kMost]); });
    orthonormalise(axes, dims, count);
  }
  for (float length = 1 - 0x1p-8F;; length *= length) {
    std::ranges::transform(axes, values.begin(),
                           [&](float value) { return value == 0 ? 0 : nearest_half(value * length); });
    if (largest_gain(threads, values, dims, count) <= 1 - kShortening) break;
  }
}

size_t PrincipalAxes::heap_bytes(int64_t points, int dims, int count) {
  points = std::min(points, useful_points(count));
  return (points * dims * 3 + (points + int64_t{3} * dims) * kMost) * sizeof(float);
}

double PrincipalAxes::expected_seconds(int threads, int dims, int count) {
  const double products = static_cast<double>(useful_points(count)) * dims;
  return products * (5e-9 + 2 * kPowerIterations * round_up(count, kStrip) / 6e9 / threads) +
         kPowerIterations * 2.0 * count * count * dims / 6e9;
}

}  // namespace flashkmeans
