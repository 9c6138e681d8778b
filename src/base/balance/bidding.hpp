// A round of the auction. A cluster over the limit raises its price until its surplus rows prefer another.
//
// Its rows are counted in bins by how readily they leave, and the first bins go, as long as they hold no more than the
// surplus. So a full cluster stays full. Rows that would gain half an increment by leaving come first, in an order
// drawn by lot: that parts equal rows.
#pragma once

#include "base/balance/shortlists.hpp"
#include "base/exact_sum.hpp"
#include "base/random.hpp"

namespace flashkmeans::balance {

/// Each bin spans an octave: of the number drawn, or of the margin in increments.
constexpr int32_t kLotteryBins = 20;
constexpr int32_t kBins = 32;

FK_PORTABLE int32_t exponent_of(double value) {
  return static_cast<int32_t>(bits_as<uint64_t>(value) >> 52 & 0x7ff) - 1023;
}

/// Opens an auction with the lists of the last. Each row joins the cheapest on its list, or waits if it has outrun
/// that.
struct Reseat {
  Market market;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, Lanes lanes) const {
    const Shortlists& lists = market.lists;
    const Exit exit = lists.exit_of(row, market.prices);
    const bool waits = exit.unlisted < lesser(exit.listed, 0.0);
    const Choice own = lists.at(row, 0);
    const Choice best = lists.at(row, exit.listed < 0 ? exit.place : 0);
    lists.at(row, exit.listed < 0 ? exit.place : 0) = own;
    lists.at(row, 0) = best;
    lists.floors[row] = waits ? -fabs(lists.floors[row]) : fabs(lists.floors[row]);
    lanes.add(waits ? market.waiting() : market.changes + best.cluster(), 1);
  }
};

struct CountExits {
  Market market;
  RandomStream lottery;
  int64_t first_row;
  uint8_t* bins;  ///< One more than each counted row's bin. All are 0 between rounds, as is the histogram.
  int64_t* histogram;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, Lanes lanes) const {
    const int64_t cluster = market.lists.at(row, 0).cluster();
    const Lot& lot = market.lots[cluster];
    if (lot.size <= market.limit || market.lists.waits(row)) return;
    const double margin = market.lists.exit_of(row, market.prices).margin() + lot.increment / 2;
    int32_t bin = kLotteryBins;
    if (margin < 0) {
      // The lowest bin must not hold more than the surplus, however small that is.
      const int64_t stretch = greater<int64_t>(1, (lot.size >> (kLotteryBins - 4)) / (lot.size - market.limit));
      const double drawn = lottery.uniform(first_row + row) * static_cast<double>(stretch);
      bin = greater(0, bin + lesser(-1, exponent_of(drawn)));
    } else if (margin >= lot.increment) {
      bin += 1 + exponent_of(margin / lot.increment);
    }
    if (bin >= lot.reach) return;
    bins[row] = static_cast<uint8_t>(bin + 1);
    lanes.add(histogram + cluster * kBins + bin, 1);
  }
};

struct RaisePrices {
  Market market;
  int64_t* histogram;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t cluster, Lanes /*lanes*/) const {
    Lot& lot = market.lots[cluster];
    int64_t surplus = lot.size - market.limit;
    if (surplus <= 0) return;
    int64_t* counts = histogram + cluster * kBins;
    int32_t cut = 0;
    while (cut < lot.reach && surplus > 0 && counts[cut] <= surplus) surplus -= counts[cut++];
    for (int32_t bin = 0; bin < lot.reach; ++bin) counts[bin] = 0;
    if (cut >= kLotteryBins)
      market.prices[cluster] += lot.increment * ((1 << (cut - kLotteryBins) >> 1) + (surplus > 0 ? 1 : 0));
    lot.cut = cut;
    lot.reach = lesser(int32_t{kBins}, greater(cut, int32_t{kLotteryBins}) + 3);
  }
};

struct MoveRows {
  Market market;
  uint8_t* bins;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, Lanes lanes) const {
    const int32_t bin = bins[row] - 1;
    if (bin < 0) return;
    bins[row] = 0;
    const Shortlists& lists = market.lists;
    const Choice own = lists.at(row, 0);
    const Lot& lot = market.lots[own.cluster()];
    if (bin >= lot.cut) return;
    // The other clusters may have raised their prices too.
    const Exit exit = lists.exit_of(row, market.prices);
    const double slack = lot.increment / 2;
    if (exit.margin() + slack >= 0) return;
    lanes.add(market.changes + own.cluster(), -1);
    if (exit.listed + slack < 0 && exit.listed <= exit.unlisted + lot.increment) {
      const Choice other = lists.at(row, exit.place);
      lists.at(row, 0) = other;
      lists.at(row, exit.place) = own;
      lanes.add(market.changes + other.cluster(), 1);
    } else {
      lists.floors[row] = -lists.floors[row];
      lanes.add(market.waiting(), 1);
    }
  }
};

/// Takes in the changes of all members. Increments grow with a price's climb, which ends a bidding war in few rounds.
struct ReviewLots {
  Market market;
  double share_of_climb;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t cluster, Lanes lanes) const {
    Lot& lot = market.lots[cluster];
    const double price = market.prices[cluster];
    lot.size += market.changes[cluster];
    market.changes[cluster] = 0;
    lot.increment = greater(greater(lot.increment, price * 0x1p-40), share_of_climb * (price - lot.opening_price));
    if (lot.size > market.limit) lanes.add(market.overflow(), lot.size - market.limit);
  }
};

/// Drives the last rows over the limit to clusters with room.
struct Surcharge {
  Market market;
  double amount;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t cluster, Lanes /*lanes*/) const {
    Lot& lot = market.lots[cluster];
    if (lot.size >= market.limit) market.prices[cluster] = greater(market.prices[cluster], lot.opening_price + amount);
    lot.reach = kBins;
  }
};

/// It starts as zeros.
struct Tally {
  static constexpr int kCopies = 4;  ///< So that threads seldom meet.
  WideSum distances;
  WideSum owed;           ///< The prices of the clusters that waiting rows have left.
  WideSum regrets;        ///< What rows pay beyond their cheapest cluster, at the most.
  int64_t regretting;     ///< Rows that overpay by more than a trifle.
  int64_t margins[2048];  ///< By exponent: the listed margins, or the distances where those are less.
};

struct TallyRows {
  Market market;
  double trifle;
  Tally* tallies;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, Lanes lanes) const {
    Tally& tally = tallies[(row >> 10) % Tally::kCopies];
    const auto add = [&](WideSum& sum, double value) {
      uint32_t digits[WideSum::kDigits];
      const int first = WideSum::split(value, digits);
      FK_UNROLL(4)
      for (int i = 0; i < WideSum::kDigits; ++i) lanes.add(sum.limbs + first + i, digits[i]);
    };
    const Choice own = market.lists.at(row, 0);
    const Exit exit = market.lists.exit_of(row, market.prices);
    add(tally.distances, own.distance());
    if (market.lists.waits(row)) add(tally.owed, market.prices[own.cluster()]);
    if (exit.margin() < 0) add(tally.regrets, -exit.margin());
    if (exit.margin() < -trifle) lanes.add(&tally.regretting, 1);
    lanes.add(tally.margins + 1023 + exponent_of(greater(0.0, lesser(exit.listed, own.distance()))), 1);
  }
};

struct WriteLabels {
  Shortlists lists;
  int64_t first;
  int32_t* labels;
  int64_t* changed;  ///< If not null, counts the labels that were others.

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    const int32_t label = lists.at(first + index, 0).cluster();
    if (changed != nullptr && labels[index] != label) lanes.add(changed, 1);
    labels[index] = label;
  }
};

}  // namespace flashkmeans::balance
