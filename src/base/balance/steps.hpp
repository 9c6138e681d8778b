// A step is a function of (item, lanes), written once for the CPU and the GPU. Items may run in any order.
//
// An item has one thread, or with `kTakesWarp` a warp that shares its loops. `lanes.add` and `lanes.take_ticket` are
// atomic.
#pragma once

#include <variant>

#include "base/balance/bidding.hpp"
#include "base/balance/listing.hpp"

namespace flashkmeans::balance {

struct Step : std::variant<LiftCentroids, LiftRows, PickRows, TryOthers, KeepLists, ChooseCheapest, Reseat, CountExits,
                           RaisePrices, MoveRows, ReviewLots, Surcharge, TallyRows, WriteLabels> {
  using variant::variant;
  [[nodiscard]] const variant& any() const { return *this; }
};

template <class AnyStep>
constexpr bool kStepTakesWarp = requires { AnyStep::kTakesWarp; };

}  // namespace flashkmeans::balance
