#include "quantize/training/revival.hpp"

#include <algorithm>
#include <numeric>

#include "base/random.hpp"

namespace flashkmeans::quantize {
namespace {

/// A codeword is light below this share of its codebook's mean mass.
constexpr double kLightShare = 0.25;
/// Of its rows' error, what splitting a codeword is taken to save.
constexpr double kSplitGain = 1.0 / 32;
/// Between the two halves, as a share of a residual's length. The next refit draws them apart.
constexpr double kSplitWidth = 1.0 / 64;

/// The squared distance to the nearest of the others.
double gap_to(const double* values, int64_t dims, int32_t code, std::span<const int32_t> others) {
  double least = INFINITY;
  for (const int32_t other : others) {
    double square = 0;
    for (int64_t j = 0; j < dims && square < least; ++j) {
      const double difference = values[code * dims + j] - values[other * dims + j];
      square += difference * difference;
    }
    least = std::min(least, square);
  }
  return least;
}

void revive_level(double* values, int64_t dims, std::span<const int64_t> masses, double error, int32_t frozen,
                  RandomStream random) {
  const auto total = static_cast<double>(std::reduce(masses.begin(), masses.end()));
  const double mean_mass = total / static_cast<double>(masses.size());
  std::vector<int32_t> heavy(masses.size());
  std::iota(heavy.begin(), heavy.end(), 0);
  std::ranges::stable_sort(heavy, std::greater(), [&](int32_t code) { return masses[code]; });
  std::vector<int32_t> light;
  for (; masses[heavy.back()] < kLightShare * mean_mass; heavy.pop_back()) light.push_back(heavy.back());

  auto donor = heavy.begin();
  for (const int32_t code : light) {
    donor = std::find_if(donor, heavy.end(), [&](int32_t other) { return other >= frozen; });
    if (donor == heavy.end()) return;
    const double gain = kSplitGain * error * (masses[*donor] / total);
    if (code < frozen || !(masses[code] * gap_to(values, dims, code, heavy) < gain)) continue;
    for (int64_t j = 0; j < dims; ++j) {
      const double step = kSplitWidth * sqrt(error / total / dims) * (random.bits(code * dims + j) % 2 == 0 ? 1 : -1);
      values[code * dims + j] = values[*donor * dims + j] + step;
      values[*donor * dims + j] -= step;
    }
    ++donor;
  }
}

}  // namespace

void revive_codewords(Model& model, std::span<const int64_t> masses, double error, int32_t frozen, uint64_t seed) {
  const std::vector<int32_t> starts = model.starts();
  for (int32_t level = 0; level < model.books(); ++level) {
    revive_level(&model.centroids[level * model.book_values()], model.dims(),
                 masses.subspan(starts[level], model.sizes[level]), error, frozen,
                 RandomStream{mix_bits(seed)}.fork(level));
  }
}

}  // namespace flashkmeans::quantize
