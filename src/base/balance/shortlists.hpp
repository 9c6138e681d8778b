// What an auction keeps for each row and each cluster. A row's cost in a cluster is its distance plus the price.
#pragma once

#include "base/portable.hpp"

namespace flashkmeans::balance {

constexpr int32_t kMostListed = 4;

/// A cluster, and the distance to it rounded down to 29 bits.
struct Choice {
  static constexpr uint64_t kClusterMask = (1U << 24) - 1;
  uint64_t bits;

  FK_PORTABLE static Choice of(double distance, int32_t cluster) {
    return {(bits_as<uint64_t>(distance) << 1 & ~kClusterMask) | static_cast<uint64_t>(cluster)};
  }
  [[nodiscard]] FK_PORTABLE int32_t cluster() const { return static_cast<int32_t>(bits & kClusterMask); }
  [[nodiscard]] FK_PORTABLE double distance() const { return bits_as<double>((bits & ~kClusterMask) >> 1); }
};

/// What leaving its cluster would add to a row's cost.
struct Exit {
  int32_t place;    ///< Of the best other choice.
  double listed;    ///< By that choice.
  double unlisted;  ///< At the least, by a cluster that is not on the list.

  [[nodiscard]] FK_PORTABLE double margin() const { return lesser(listed, unlisted); }
};

/// Each row's cheapest clusters, as of its last search. The first is the one that it is in.
struct Shortlists {
  Choice* choices;  ///< length x rows.
  /// No other cluster costs less, as long as prices only rise. Negative for a row that has left its cluster, and waits
  /// for a search to find it another.
  double* floors;
  int64_t rows;
  int32_t length;
  double grace = 0;  ///< Is added to the floors. Where prices rise together, few rows gain from another search.

  [[nodiscard]] FK_PORTABLE Choice& at(int64_t row, int32_t place) const { return choices[place * rows + row]; }
  [[nodiscard]] FK_PORTABLE bool waits(int64_t row) const { return bits_as<int64_t>(floors[row]) < 0; }

  [[nodiscard]] FK_PORTABLE Exit exit_of(int64_t row, const double* prices) const {
    const Choice own = at(row, 0);
    const double price = prices[own.cluster()];
    Exit exit{0, HUGE_VAL, fabs(floors[row]) + grace - (own.distance() + price)};
    for (int32_t place = 1; place < length; ++place) {
      const Choice other = at(row, place);
      const double margin = (other.distance() - own.distance()) + (prices[other.cluster()] - price);
      if (margin < exit.listed) exit = {place, margin, exit.unlisted};
    }
    return exit;
  }
};

/// A cluster in an auction.
struct Lot {
  int64_t size;
  double opening_price;
  double increment;  ///< The least that its price rises by, and about the most that a row in it overpays.
  int32_t cut;       ///< Its rows in the bins below this leave.
  int32_t reach;     ///< Bins from this one on are not counted.
};

/// All but the shortlists is the same on every member.
struct Market {
  Shortlists lists;
  Lot* lots;
  double* prices;
  int64_t* changes;  ///< To each size, then to the number of rows that wait. One more word counts rows over the limit.
  int64_t limit;
  int32_t clusters;

  [[nodiscard]] FK_PORTABLE int64_t* waiting() const { return changes + clusters; }
  [[nodiscard]] FK_PORTABLE int64_t* overflow() const { return changes + clusters + 1; }
};

}  // namespace flashkmeans::balance
