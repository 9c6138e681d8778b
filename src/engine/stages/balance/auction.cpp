#include "engine/stages/balance/auction.hpp"

#include <algorithm>
#include <numeric>

#include "base/balance/steps.hpp"
#include "base/trace.hpp"

namespace flashkmeans::engine {
namespace {

using balance::Lot;
using balance::Tally;

/// Bidding that takes longer is a war between clusters that have no way out nearby.
constexpr int64_t kPeacefulRounds = 32;

}  // namespace

Auction::Arrays::Arrays(Carver& carver, const Task& task, const Layout& layout)
    : bins(carver.device<uint8_t>(task.rows.rows())),
      histogram(carver.device<int64_t>(int64_t{task.clusters} * balance::kBins)),
      changes(carver.device<int64_t>(task.clusters + 2)),
      zeroed_bytes(carver.carved().device),
      lists{carver.device<balance::Choice>(task.rows.rows() * PricedSearch::length(task)),
            carver.device<double>(task.rows.rows()), task.rows.rows(), PricedSearch::length(task)},
      lots(carver.device<Lot>(task.clusters)),
      tallies(carver.device<Tally>(Tally::kCopies)),
      picks(carver.device<int32_t>(layout.block_rows)),
      picked(carver.device<int64_t>(1)) {
  carver.allow(
      {0, 3 * bytes_for<Lot>(task.clusters) + 6 * bytes_for<double>(task.clusters) + bytes_for<Tally>(Tally::kCopies)});
}

Bytes Auction::workspace(const Executor& exec, const Task& task, const Layout& layout) {
  return workspace_bytes<Arrays>(task, layout) + PricedSearch::workspace(exec, task, layout) +
         task.comm().staging_for(exec, 8 * int64_t{task.clusters} * balance::kBins) +
         task.comm().staging_for(exec, 8 * (int64_t{task.clusters} + 1));
}

Auction::Auction(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
                 const Survey& survey)
    : exec_(exec),
      task_(task),
      store_(store),
      search_(exec, task, store.layout(), model),
      arrays_(take_workspace<Arrays>(exec.memory, task, store.layout())),
      market_{arrays_.lists, arrays_.lots, search_.prices(), arrays_.changes, task.most_rows(task.longest),
              task.clusters},
      spread_(survey.plain_scatter[0] / static_cast<double>(std::max<int64_t>(task.longest, 1))) {
  exec.zero(arrays_.device_memory.get(), arrays_.zeroed_bytes);
}

int64_t Auction::share_of_rows(double share) const {
  return static_cast<int64_t>(share * static_cast<double>(task_.longest));
}

void Auction::open(const Close& last, const Effort& effort) {
  std::vector<double> prices = last.lots.empty() ? last.prices : eased(last, effort.easing);
  prices.resize(task_.clusters);
  exec_.copy_now(market_.prices, prices.data(), task_.clusters);
  if (effort.rehearses) {
    market_.lists.grace = effort.grace * usual_margin_;
    exec_.ops.for_each(market_.lists.rows, balance::Reseat{market_});
  } else {
    list_all();
  }

  // Rows that all lie on centroids give no scale. One that is too small only costs rounds.
  const Totals start = tally();
  const double distance = std::max(start.distances, last.totals.distances) / static_cast<double>(task_.longest);
  const double scale = distance > 0 ? distance : spread_ > 0 ? spread_ : 0x1p-400;
  usual_margin_ = start.usual_margin > 0 ? start.usual_margin : scale;
  market_.lists.grace = effort.grace * usual_margin_;
  least_increment_ = std::max(0x1p-1022, effort.fineness * std::min(usual_margin_ / 64, scale / 512));
  std::vector<Lot> lots(task_.clusters);
  for (int32_t cluster = 0; cluster < task_.clusters; ++cluster) {
    const double finer = last.lots.empty() ? 0 : last.lots[cluster].increment / 4;
    lots[cluster] = {0, prices[cluster], std::max(least_increment_, finer), 0, balance::kBins};
  }
  exec_.copy_now(market_.lots, lots.data(), task_.clusters);
  share_of_climb_ = effort.fineness / 16;
  rounds_ = waiting_ = 0;
  review();
}

void Auction::list_all() {
  search_.renew();
  store_.sweep([&](const StoredBlock& block) {
    search_.search(block.rows, nullptr, block.rows.rows, [&](const balance::Found& found, int32_t rows) {
      exec_.ops.for_each(rows, balance::KeepLists{market_, block.first, found});
    });
  });
}

void Auction::relist(bool refreshes) {
  Ops& ops = exec_.ops;
  search_.renew();
  const RandomStream lottery = RandomStream{1}.fork(rounds_);
  store_.sweep([&](const StoredBlock& block) {
    exec_.zero(arrays_.picked, 1);
    ops.for_each(block.rows.rows, balance::PickRows{market_, block.first, refreshes, arrays_.picks, arrays_.picked});
    const auto count = static_cast<int32_t>(exec_.download(arrays_.picked, 1)[0]);
    search_.search(block.rows, arrays_.picks, count, [&](const balance::Found& found, int32_t rows) {
      if (rounds_ >= kPeacefulRounds / 2)
        ops.for_each(rows, balance::TryOthers{market_, block.first, found, lottery, task_.first_row});
      ops.for_each(rows, balance::KeepLists{market_, block.first, found});
    });
  });
  review();
}

void Auction::review() {
  task_.comm().all_reduce(exec_, market_.changes, task_.clusters + 1);
  exec_.ops.for_each(task_.clusters, balance::ReviewLots{market_, share_of_climb_});
  const std::vector<int64_t> counts = exec_.download(market_.waiting(), 2);
  exec_.zero(market_.waiting(), 2);
  waiting_ += counts[0];
  overflow_ = counts[1];
}

void Auction::play_round() {
  Ops& ops = exec_.ops;
  const RandomStream lottery = RandomStream{}.fork(rounds_++);
  ops.for_each(market_.lists.rows,
               balance::CountExits{market_, lottery, task_.first_row, arrays_.bins, arrays_.histogram});
  task_.comm().all_reduce(exec_, arrays_.histogram, int64_t{task_.clusters} * balance::kBins);
  ops.for_each(task_.clusters, balance::RaisePrices{market_, arrays_.histogram});
  ops.for_each(market_.lists.rows, balance::MoveRows{market_, arrays_.bins});
  review();
  exec_.heartbeat();
}

Auction::Totals Auction::tally() {
  exec_.zero(arrays_.tallies, Tally::kCopies);
  exec_.ops.for_each(market_.lists.rows,
                     balance::TallyRows{market_, std::max(usual_margin_ / 32, 2 * least_increment_), arrays_.tallies});
  constexpr size_t kWords = sizeof(Tally) / sizeof(int64_t);
  std::vector<int64_t> words = exec_.download(reinterpret_cast<int64_t*>(arrays_.tallies), Tally::kCopies * kWords);
  for (size_t word = kWords; word < words.size(); ++word) words[word % kWords] += words[word];
  task_.comm().sum(std::span(words).first(kWords));
  const auto margins = std::span(words).subspan(offsetof(Tally, margins) / sizeof(int64_t), 2048);
  int64_t exponent = std::ssize(margins) - 1;
  for (int64_t above = std::reduce(margins.begin() + 1, margins.end()) / 4; exponent > 0; --exponent) {
    above -= margins[exponent];
    if (above < 0) break;
  }
  Tally all;
  std::memcpy(&all, words.data(), sizeof(Tally));
  return {all.distances.rounded(), all.owed.rounded(), all.regrets.rounded(), all.regretting,
          bits_as<double>(exponent << 52)};
}

// The first bidding ends a war in ever coarser steps, and later ones refine those.
Auction::Close Auction::bid(const Close& last, const Effort& effort) {
  const TraceRange range("auction");
  open(last, effort);
  for (const int64_t leftover = share_of_rows(effort.leftover); overflow_ + waiting_ > leftover;) {
    if (overflow_ <= waiting_ / 2) {
      relist(true);
      continue;
    }
    play_round();
    if (last.lots.empty() && rounds_ > kPeacefulRounds && rounds_ % kPeacefulRounds == 0)
      share_of_climb_ = std::min(0.5, 2 * share_of_climb_);
  }

  if (!effort.rehearses) market_.lists.grace = 0;  // A proof needs the true floors.
  Close close{exec_.download(market_.prices, task_.clusters), exec_.download(market_.lots, task_.clusters), tally()};
  for (int32_t cluster = 0; cluster < task_.clusters; ++cluster)
    close.vacancies += close.prices[cluster] * static_cast<double>(market_.limit - close.lots[cluster].size);
  close.vacancies -= close.totals.owed;
  return close;
}

double Auction::seat_leftovers() {
  double surcharge = std::max(4 * usual_margin_, least_increment_);
  while (overflow_ + waiting_ > 0) {
    const int64_t before = overflow_ + waiting_;
    exec_.ops.for_each(task_.clusters, balance::Surcharge{market_, surcharge});
    while (overflow_ > 0) play_round();
    if (waiting_ == 0) break;
    exec_.ops.for_each(task_.clusters, balance::Surcharge{market_, surcharge});
    relist(false);
    if (overflow_ > before / 2 && surcharge < 0x1p700) surcharge *= 2;
  }
  return tally().distances;
}

// Prices only rise in an auction, so the next must open below where it is to end.
std::vector<double> Auction::eased(const Close& close, double easing) const {
  const auto limit = static_cast<double>(market_.limit);
  const auto priced = std::ranges::count_if(close.prices, [](double price) { return price > 0; });
  double empty_seats = 0;
  double empty_value = 0;
  for (int32_t cluster = 0; cluster < task_.clusters; ++cluster) {
    if (close.prices[cluster] == 0 || close.lots[cluster].size >= market_.limit) continue;
    const auto seats = static_cast<double>(market_.limit - close.lots[cluster].size);
    empty_seats += seats;
    empty_value += seats * close.prices[cluster];
  }
  const double for_all = priced > 0 ? 2 * easing * std::max(empty_value, empty_seats * usual_margin_) /
                                          (limit * static_cast<double>(priced))
                                    : 0;
  std::vector<double> prices = close.prices;
  for (int32_t cluster = 0; cluster < task_.clusters; ++cluster) {
    const Lot& lot = close.lots[cluster];
    const double vacancy = std::max(0.0, 1 - static_cast<double>(lot.size) / limit);
    const double own = 2 * lot.increment + 2 * vacancy * std::max(prices[cluster], usual_margin_);
    prices[cluster] = std::max(0.0, prices[cluster] - own - for_all);
  }
  return prices;
}

Auction::Outcome Auction::approach(const std::vector<double>& prices) {
  constexpr int kMostAttempts = 16;
  const Effort effort{.leftover = 1.0 / 512};
  Close close = bid({prices}, effort);
  for (int attempt = 1;
       attempt < kMostAttempts && close.totals.distances > 0 && close.totals.regrets > close.totals.distances / 50;
       ++attempt)
    close = bid(close, effort);
  return {close.totals.distances, eased(close, 1)};
}

// By duality, no assignment under the limit has less inertia than the rows' least costs, less the price of all seats.
Auction::Outcome Auction::solve(std::vector<double> prices) {
  if (task_.longest == 0) return {0, std::vector<double>(task_.clusters)};
  constexpr int kExactingAttempts = 32;
  constexpr int kMostAttempts = 200;
  constexpr double kGrace = 1;
  Effort effort{.leftover = 1.0 / 2048, .grace = kGrace};
  Close close{std::move(prices)};
  double least_inertia = 0;
  for (int attempt = 1; attempt <= kMostAttempts; ++attempt) {
    close = bid(close, effort);
    const Totals& totals = close.totals;
    const double bound = std::max(least_inertia, totals.distances - totals.regrets - close.vacancies);
    if (!effort.rehearses) least_inertia = bound;
    const bool is_exacting = attempt <= kExactingAttempts && totals.distances > 0;
    const double allowed = bound * (is_exacting ? 1.005 : 1.009);
    const bool prices_explain = !is_exacting || totals.regretting <= share_of_rows(0.005);
    const bool is_close = prices_explain && totals.distances <= allowed;
    if (is_close && !effort.rehearses) {
      const double inertia = overflow_ + waiting_ > 0 ? seat_leftovers() : totals.distances;
      if (inertia <= allowed) return {inertia, std::move(close.prices)};
      effort.leftover /= 16;
    }
    if (attempt % 8 == 0) effort.fineness /= 2;
    effort.rehearses = !is_close && attempt % 8 != 0 && attempt < kExactingAttempts;
    effort.grace = effort.rehearses ? kGrace : 0;
    effort.easing = close.vacancies > std::max(totals.regrets, totals.distances / 500) ? 2 * effort.easing : 1;
  }
  throw Error(ErrorCode::invalid_data,
              "no labels under the size limit could be proven to be within 1% of the least inertia, as happens where "
              "squared distances are below 1e-300; scale the rows up, or raise the limit");
}

void Auction::label(const StoredBlock& block, int64_t* changed) const {
  exec_.ops.for_each(block.rows.rows, balance::WriteLabels{market_.lists, block.first, block.labels, changed});
}

}  // namespace flashkmeans::engine
