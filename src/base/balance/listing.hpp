// The search for a row's cheapest clusters. With the root of its price as one more coordinate of each centroid, and 0
// for the rows, that is a search for the nearest.
#pragma once

#include "base/balance/shortlists.hpp"
#include "base/quantize/codebooks.hpp"
#include "base/random.hpp"

namespace flashkmeans::balance {

struct LiftCentroids {
  static constexpr bool kTakesWarp = true;
  const double* centroids;
  const double* prices;
  int32_t dims;
  int32_t lifted_dims;
  double* lifted;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t cluster, Lanes lanes) const {
    lanes.each(lifted_dims, [&](int j) {
      lifted[cluster * lifted_dims + j] = j < dims    ? centroids[cluster * dims + j]
                                          : j == dims ? sqrt(prices[cluster])
                                                      : 0;
    });
  }
};

/// Some rows of a block: those from `first` on, or those that `picks` names from there on.
struct Piece {
  const int32_t* picks;
  int32_t first;

  [[nodiscard]] FK_PORTABLE int64_t row(int64_t index) const {
    return picks != nullptr ? picks[first + index] : first + index;
  }
};

struct LiftRows {
  static constexpr bool kTakesWarp = true;
  RowBlock rows;
  Piece piece;
  int32_t lifted_dims;
  void* lifted;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    switch (rows.type) {
      case DType::u8:
      case DType::i8: return copy<uint8_t>(index, lanes);
      case DType::f16:
      case DType::bf16: return copy<uint16_t>(index, lanes);
      case DType::f32: return copy<float>(index, lanes);
      case DType::f64: return copy<double>(index, lanes);
    }
  }

  template <class T, class Lanes>
  FK_PORTABLE void copy(int64_t index, Lanes lanes) const {
    const int32_t dims = rows.dims;
    const T* from = static_cast<const T*>(rows.values) + piece.row(index) * rows.row_stride;
    T* to = static_cast<T*>(lifted) + index * lifted_dims;
    lanes.each(dims, [=](int j) { to[j] = from[j]; });
    lanes.each(lifted_dims - dims, [=](int j) { to[dims + j] = 0; });
  }
};

/// What the search has found for a piece: `length` clusters and costs for each row, the cheapest first.
struct Found {
  Piece piece;
  int32_t length;
  const int32_t* clusters;
  const double* costs;
  RowBlock lifted_rows;
  const double* lifted_centroids;
};

template <class Lanes>
FK_PORTABLE double distance_to(const double* centroid, const RowBlock& rows, int64_t row, Lanes lanes) {
  double sum = 0;
  quantize::with_row(rows, row, [&](const auto* values) {
    const double* divisor = rows.divisors != nullptr ? rows.divisors + row : nullptr;
    sum = lanes.sum_of_squares(rows.dims, [&](int j) {
      return (divisor != nullptr ? to_double(values[j]) / *divisor : to_double(values[j])) - centroid[j];
    });
  });
  return sum;
}

FK_PORTABLE Choice choice_at_cost(double cost, int32_t cluster, const double* prices) {
  const double root = sqrt(prices[cluster]);
  return Choice::of(greater(0.0, cost - root * root), cluster);
}

/// Picks the rows that wait, and with `refreshes` those that a cluster off their list may soon suit better.
struct PickRows {
  Market market;
  int64_t first;
  bool refreshes;
  int32_t* picks;  ///< In any order.
  int64_t* count;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    if (market.lists.waits(first + index) || (refreshes && is_stale(first + index)))
      picks[lanes.take_ticket(count)] = static_cast<int32_t>(index);
  }

  [[nodiscard]] FK_PORTABLE bool is_stale(int64_t row) const {
    const int32_t cluster = market.lists.at(row, 0).cluster();
    const Lot& lot = market.lots[cluster];
    const double climb = market.prices[cluster] - lot.opening_price;
    if (climb == 0) return false;
    const Exit exit = market.lists.exit_of(row, market.prices);
    const double slack = lot.increment / 2;
    const bool would_wait = exit.unlisted + slack < 0 && exit.listed + slack >= 0;
    return would_wait || (exit.unlisted + lot.increment < exit.listed && exit.unlisted < climb / 2);
  }
};

/// Seats a row that waits in a cluster drawn by lot, if that is about as cheap as any. Where many clusters are, all
/// rows have the same shortlist, and would fill them a few at a time.
struct TryOthers {
  static constexpr bool kTakesWarp = true;
  static constexpr int kTries = 8;
  Market market;
  int64_t first;
  Found found;
  RandomStream lottery;
  int64_t first_row;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    const Shortlists& lists = market.lists;
    const int64_t row = first + found.piece.row(index);
    if (!lists.waits(row)) return;
    const double affordable = found.costs[index * found.length] + market.lots[lists.at(row, 0).cluster()].increment / 2;
    lanes.meet();
    FK_UNROLL(1)
    for (int attempt = 0; attempt < kTries; ++attempt) {
      const auto cluster =
          static_cast<int32_t>((lottery.bits((first_row + row) * kTries + attempt) >> 32) * market.clusters >> 32);
      if (market.prices[cluster] > affordable) continue;
      const double* centroid = found.lifted_centroids + int64_t{cluster} * found.lifted_rows.dims;
      const double cost = distance_to(centroid, found.lifted_rows, index, lanes);
      if (cost > affordable) continue;
      if (!lanes.leads()) return;
      lists.at(row, 0) = choice_at_cost(cost, cluster, market.prices);
      lists.floors[row] = 0;
      lanes.add(market.changes + cluster, 1);
      lanes.add(market.waiting(), -1);
      return;
    }
  }
};

/// Renews shortlists. A row that is in no cluster joins its cheapest, and the others stay where they are.
struct KeepLists {
  Market market;
  int64_t first;
  Found found;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    const Shortlists& lists = market.lists;
    const int64_t row = first + found.piece.row(index);
    const auto choice = [&](int32_t rank) {
      const int64_t entry = index * found.length + rank;
      return choice_at_cost(found.costs[entry], found.clusters[entry], market.prices);
    };
    const bool is_new = found.piece.picks == nullptr;
    const Choice best = choice(0);
    if (is_new || lists.waits(row)) {
      lists.at(row, 0) = best;
      lanes.add(market.changes + best.cluster(), 1);
      if (!is_new) lanes.add(market.waiting(), -1);
    }
    const int32_t own = lists.at(row, 0).cluster();
    for (int32_t rank = 0, place = 1; place < lists.length; ++rank) {
      if (const Choice other = choice(rank); other.cluster() != own) lists.at(row, place++) = other;
    }
    // Rounding must not make a row leave the cluster that it has just joined.
    lists.floors[row] = lists.length == market.clusters ? HUGE_VAL
                                                        : greater(found.costs[(index + 1) * found.length - 1],
                                                                  best.distance() + market.prices[best.cluster()]);
  }
};

/// Labels by the least distance plus price; of equals, the lowest index. The search rounds that sum in another way, so
/// a close call is measured again.
struct ChooseCheapest {
  static constexpr bool kTakesWarp = true;
  RowBlock rows;
  const double* centroids;
  const double* prices;
  int32_t clusters;
  Found found;
  int32_t* labels;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    const int64_t row = found.piece.row(index);
    const int64_t entry = index * found.length;
    const double close = found.costs[entry] * (1 + 0x1p-36) + 0x1p-1000;
    int32_t label = found.clusters[entry];
    if (found.length > 1 && found.costs[entry + 1] <= close) {
      const bool are_listed = found.costs[entry + found.length - 1] > close;
      double least = HUGE_VAL;
      for (int32_t rank = 0; rank < (are_listed ? found.length : clusters); ++rank) {
        const int32_t cluster = are_listed ? found.clusters[entry + rank] : rank;
        const double cost = distance_to(centroids + int64_t{cluster} * rows.dims, rows, row, lanes) + prices[cluster];
        if (cost < least || (cost == least && cluster < label)) label = cluster;
        least = lesser(least, cost);
      }
    }
    if (lanes.leads()) labels[row] = label;
  }
};

}  // namespace flashkmeans::balance
