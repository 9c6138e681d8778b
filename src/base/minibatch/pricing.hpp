// Training under a size limit. Each cluster has a price that is added to its distances, and rises while it is crowded.
#pragma once

#include "base/minibatch/update.hpp"

namespace flashkmeans::minibatch {

/// Puts each price into the bias of its centroid's code, whatever was there.
struct ChargePrices {
  Clusters clusters;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t cluster, Lanes lanes) const {
    const Filing& filing = clusters.filing;
    const Codes code = filing.codes.from(filing.order != nullptr ? filing.places[cluster] : cluster, filing.quads);
    const auto price = static_cast<float>(clusters.demands[cluster].price);
    // The bias counts in steps, so a centroid that is next to nothing beside its price becomes nothing.
    const bool vanishes = code.terms->step < price * 0x1p-100F;
    const float step = vanishes ? 1 : code.terms->step;
    const int32_t square = lanes.sum(filing.quads, [&](int quad) {
      if (vanishes) code.words[quad] = 0;
      const auto squared = [word = code.words[quad]](int byte) {
        const int32_t value = static_cast<int32_t>(word << (24 - 8 * byte)) >> 24;
        return value * value;
      };
      return squared(0) + squared(1) + squared(2) + squared(3);
    });
    lanes.meet();
    if (lanes.leads()) *code.terms = {step, step * static_cast<float>(square) + price / step};
  }
};

/// Follows `UpdateClusters`. A cluster's size changes by about all of itself when its price moves by the usual gap.
struct AdjustPrices {
  static constexpr int kSampledRows = 128;
  const ClusterStats* stats;
  Demand* demands;
  const Residual* residuals;
  const CodeTerms* terms;
  const int64_t* offsets;
  int32_t rows;
  double limit;  ///< For one batch.
  double kept;   ///< Of the earlier batches.
  double done;   ///< The share of all steps.

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t cluster, Lanes lanes) const {
    const auto mean = [&](auto term) {
      return lanes.sum(kSampledRows, [&](int i) -> double { return term(int64_t{rows} * i / kSampledRows); }) /
             kSampledRows;
    };
    const double gap = mean([&](int64_t row) { return lesser(residuals[row].gap, residuals[row].distance); });
    const double spread = mean([&](int64_t row) { return terms[row].step * terms[row].bias; });
    if (!lanes.leads()) return;
    Demand& own = demands[cluster];
    const double crowding = static_cast<double>(offsets[cluster + 1] - offsets[cluster]) / limit - 1;
    const double rate = 3 * ((1 - kept) / 2 + 0.02);
    own.price = lesser(0x1p110, greater(0.0, own.price + rate * crowding * (gap + own.price / 32)));
    own.seats = own.seats * kept + limit;
    // A surplus that is large, and beyond chance, is one that prices have failed to drive off.
    own.shortage = spread * greater(0.0, stats[cluster].hits - 1.25 * own.seats - sqrt(own.seats) / 2);
    // In a tight group with a few seats to spare, every centroid looks useless, and losing one is dear. The later in
    // training, the less time there is to win it back.
    own.risk = 2 * done * spread * greater(0.0, stats[cluster].hits - own.seats / 2);
  }
};

}  // namespace flashkmeans::minibatch
