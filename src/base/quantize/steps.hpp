// A step is a function of (row, part, lanes), written once for the CPU and the GPU. Items may run in any order.
//
// On a GPU an item has one thread, or with `kTakesWarp` a warp that shares its loops through `lanes`. A step with
// `kAdds` has sums that rows share and parts do not: a GPU adds atomically, and the CPU gives each part to one thread.
#pragma once

#include <variant>

#include "base/distance.hpp"
#include "base/quantize/row_steps.hpp"
#include "base/quantize/sum_steps.hpp"

namespace flashkmeans::quantize {

using Step = std::variant<Inspect, Subtract, Narrow, Pack, Decode, MeasureErrors, AddErrors, CountUses, CountPairs,
                          SumByCode, NormaliseEquations>;

template <class AnyStep>
constexpr bool kStepTakesWarp = requires { AnyStep::kTakesWarp; };
template <class AnyStep>
constexpr bool kStepAdds = requires { AnyStep::kAdds; };

/// The CPU's lanes.
struct OneLane {
  [[nodiscard]] static bool leads() { return true; }
  /// What lanes did before it is done for all after it.
  static void meet() {}
  static void add(int64_t* sum, int64_t term) { *sum += term; }

  static void raise(uint64_t* largest, uint64_t value) {
    uint64_t seen = __atomic_load_n(largest, __ATOMIC_RELAXED);
    while (seen < value &&
           !__atomic_compare_exchange_n(largest, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
  }

  template <class Body>
  static void each(int count, Body body) {
    for (int j = 0; j < count; ++j) body(j);
  }

  /// NaN counts as the largest.
  template <class Term>
  static double largest_magnitude(int count, Term term) {
    int64_t most = 0;
    for (int j = 0; j < count; ++j) most = greater(most, bits_as<int64_t>(fabs(term(j))));
    return bits_as<double>(most);
  }

  template <class Term>
  static double sum_of_squares(int count, Term term) {
    return flashkmeans::sum_of_squares(count, term);
  }
};

}  // namespace flashkmeans::quantize
