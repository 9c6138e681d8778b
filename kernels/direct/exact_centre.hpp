#pragma once

#include <type_traits>

#include "base/element.hpp"

namespace flashkmeans::kernels {

/// A value m near the middle of a column, such that c - m is exact for all of its values c; or 0. That holds if m is
/// a multiple of each c's last digit, and between 0 and 2 c. `low` and `high` are the least and the greatest bits.
template <class T>
FK_PORTABLE T exact_centre(uint32_t low, uint32_t high) {
  constexpr bool kIsHalf = std::is_same_v<T, Half>;
  constexpr int kDigits = kIsHalf ? 10 : 7;
  constexpr uint32_t kSign = 0x8000;
  // Normal values whose products stay far from float32's ends. Among those over 16 times apart, a centre gains little.
  constexpr uint32_t kLeast = (kIsHalf ? 1 : 127 - 40) << kDigits;
  constexpr uint32_t kBeyond = (kIsHalf ? 31 : 127 + 30) << kDigits;
  if ((low ^ high) >= kSign || low % kSign < kLeast || high % kSign >= kBeyond || high - low > 4 << kDigits) return {};
  const uint32_t middle = lesser((low + high) / 2, low + (1 << kDigits));
  const uint32_t finer_digits = (high >> kDigits) - (middle >> kDigits);
  return {static_cast<uint16_t>(middle >> finer_digits << finer_digits)};
}

}  // namespace flashkmeans::kernels
