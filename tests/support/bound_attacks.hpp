// Vectors built so that each term of the tensor-core filter's error bound is nearly reached, in the direction that
// favours the wrong centroid.
#pragma once

#include <cmath>

#include "support/data.hpp"

namespace flashkmeans::test {

inline constexpr double kFp16Ulp = 0x1p-10;  // Between 1 and 2.
inline constexpr int kAttackVariants = 6;

/// One row, and two centroids of which the first is nearer by a hair.
struct Attack {
  explicit Attack(int64_t dims) : row(dims), nearer(dims), farther(dims) {}
  std::vector<double> row;
  std::vector<double> nearer;
  std::vector<double> farther;
  int64_t short_decoys = 0;  ///< Further centroids, near the origin and behind it.
};

inline double random_sign(Random& random) { return random.below(2) == 0 ? 1 : -1; }

/// Rounding moves every value of the nearer centroid away from the row, and of the farther one towards it.
template <int kFractionBits>
Attack centroid_rounding(int64_t dims, int variant, Random& random) {
  const double ulp = std::ldexp(1.0, -kFractionBits);
  Attack attack(dims);
  const double steps = 500 - 60 * variant;
  for (int64_t j = 0; j < dims; ++j) {
    attack.row[j] = 1.5 * random_sign(random);
    attack.nearer[j] = attack.row[j] + random_sign(random) * (steps - 0.499) * ulp;
    attack.farther[j] = attack.row[j] + random_sign(random) * (j % 256 == 0 ? steps + 0.499 : steps - 0.501) * ulp;
  }
  return attack;
}

/// Rounding moves the row along the line between the centroids, across their bisector.
inline Attack row_rounding(int64_t dims, int variant, Random& random) {
  Attack attack(dims);
  const double steps = 500 - 60 * variant;
  for (int64_t j = 0; j < dims; ++j) {
    const double middle = 1.5 * random_sign(random);
    const double step = random_sign(random) * kFp16Ulp;
    attack.row[j] = middle + (0.5 - 0x1p-7) * step;
    attack.nearer[j] = middle + (j % 16 == 0 ? steps : steps + 1) * step;
    attack.farther[j] = middle - steps * step;
  }
  return attack;
}

/// A large last value keeps the accumulator large, so that aligning to it drops all the small products.
/// The variants try each size of product, since cards keep different numbers of bits.
inline Attack truncation(int64_t dims, int variant, Random& random) {
  Attack attack(dims);
  const double small = (1 - 0x1p-7) * std::ldexp(1.0, variant - 7);
  for (int64_t j = 1; j + 1 < dims; ++j) {
    attack.row[j] = random_sign(random) / 16;
    attack.nearer[j] = attack.row[j] * 16 * small;
    attack.farther[j] = -attack.nearer[j];
  }
  attack.row.back() = attack.nearer.back() = attack.farther.back() = 257;
  const double lead = 4 * static_cast<double>(dims - 2) * small / 16;
  attack.nearer.front() = std::floor(std::sqrt(0.99 * lead) * 64) / 64;
  return attack;
}

/// The row lies halfway between a short centroid and a long one, whose rounding crosses the tie either way.
inline Attack long_among_short(int64_t dims, int variant, Random& random) {
  Attack attack(dims);
  const bool long_is_nearer = variant % 2 == 0;
  const double beyond = (variant + 1 + (long_is_nearer ? -0.499 : 0.499)) * 2 * kFp16Ulp;
  for (int64_t j = 0; j < dims; ++j) {
    const double sign = random_sign(random);
    attack.row[j] = 1.0625 * sign;
    (long_is_nearer ? attack.nearer : attack.farther)[j] = (2.125 + beyond) * sign;
    (long_is_nearer ? attack.farther : attack.nearer)[j] = -(beyond + (long_is_nearer ? 1e-7 : -1e-7)) * sign;
  }
  attack.short_decoys = 10;
  return attack;
}

}  // namespace flashkmeans::test
