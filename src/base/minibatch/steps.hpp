#pragma once

#include <type_traits>
#include <variant>

#include "base/minibatch/draws.hpp"
#include "base/minibatch/pricing.hpp"
#include "base/minibatch/revival.hpp"

namespace flashkmeans::minibatch {

/// Each is called for many items that do not depend on each other: as `step(item)`, or as `step(item, lanes)`.
using Step = std::variant<NumberDraws, DrawPilot, DrawBatch, ImportCentroids, ExportCentroids, PackCentroids,
                          EncodeVectors, EncodePairs, MoveCentres, ResolveRows, UpdateClusters, SumLoss, RankClusters,
                          PlanSplits, ApplySplits, ChargePrices, AdjustPrices>;

template <class T>
constexpr bool kTakesLanes = !std::is_invocable_v<T, int64_t>;

}  // namespace flashkmeans::minibatch
