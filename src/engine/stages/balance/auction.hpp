#pragma once

#include <vector>

#include "base/balance/bidding.hpp"
#include "engine/stages/balance/priced_search.hpp"
#include "engine/stages/survey.hpp"

namespace flashkmeans::engine {

/// Assigns the rows of one problem to the model's centroids under the task's size limit, as docs/size-limits.md
/// describes. What it does follows from the rows, the centroids and the opening prices alone.
class Auction {
 public:
  struct Outcome {
    double inertia;
    std::vector<double> prices;
  };

  Auction(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model, const Survey& survey);
  static Bytes workspace(const Executor& exec, const Task& task, const Layout& layout);

  /// Within the limit, and proven to be within 1% of the least inertia, or it throws. Empty prices are zeros.
  Outcome solve(std::vector<double> prices);
  /// Roughly that, with a few rows over the limit. It returns the prices to open the next with.
  Outcome approach(const std::vector<double>& prices);
  /// Writes a block's labels. With `changed`, counts those that were others.
  void label(const StoredBlock& block, int64_t* changed = nullptr) const;

 private:
  struct Arrays {
    Arrays(Carver& carver, const Task& task, const Layout& layout);

    /// These lie together, and are zero between rounds.
    uint8_t* bins;
    int64_t* histogram;
    int64_t* changes;
    int64_t zeroed_bytes;

    balance::Shortlists lists;
    balance::Lot* lots;
    balance::Tally* tallies;
    int32_t* picks;
    int64_t* picked;
  };

  /// Sums over all rows.
  struct Totals {
    double distances;
    double owed;
    double regrets;
    int64_t regretting;
    double usual_margin;  ///< The upper quartile of those above 0, rounded down to a power of two.
  };

  /// How the bidding ended.
  struct Close {
    std::vector<double> prices;
    std::vector<balance::Lot> lots = {};  ///< Empty if there was none, and the prices are the caller's.
    Totals totals = {};
    double vacancies = 0;  ///< The price of all seats, less what the rows pay in the clusters that they were last in.
  };

  struct Effort {
    double leftover = 0;  ///< The share of the rows that may be over the limit when the bidding ends.
    double fineness = 1;  ///< Scales the increments.
    double easing = 1;    ///< Scales how far empty seats lower the next opening prices.
    double grace = 0;     ///< In usual margins: how far a row may outrun its list before it is searched again.
    /// Opens with the last bidding's lists, which saves a search. Lower prices void their floors, so it proves nothing.
    bool rehearses = false;
  };

  Close bid(const Close& last, const Effort& effort);
  void open(const Close& last, const Effort& effort);
  void list_all();
  void relist(bool refreshes);
  void play_round();
  void review();
  /// Returns the inertia. The prices on the device are of no more use then.
  double seat_leftovers();
  Totals tally();
  [[nodiscard]] std::vector<double> eased(const Close& close, double easing) const;
  [[nodiscard]] int64_t share_of_rows(double share) const;

  const Executor& exec_;
  const Task& task_;
  RowStore& store_;
  PricedSearch search_;
  Workspace<Arrays> arrays_;
  balance::Market market_;
  double spread_;
  double usual_margin_ = 0;
  double least_increment_ = 0;
  double share_of_climb_ = 0;
  int64_t rounds_ = 0;
  int64_t overflow_ = 0;
  int64_t waiting_ = 0;
};

}  // namespace flashkmeans::engine
