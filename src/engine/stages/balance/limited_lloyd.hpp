#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/stages/balance/auction.hpp"
#include "engine/stages/monitor.hpp"
#include "engine/stages/survey.hpp"

namespace flashkmeans::engine {

/// Lloyd's loop for one problem, with an auction for each assignment. Prices carry over from one to the next.
class LimitedLloyd {
 public:
  LimitedLloyd(const Executor& exec, const Task& task, Monitor& monitor, RowStore& store, const DeviceModel& model,
               const Survey& survey, Auction& auction);
  static Bytes workspace(const Executor& exec, const Task& task, const Layout& rows, const SumLayout& sums) {
    return workspace_bytes<Arrays>(exec, task, rows, sums);
  }

  /// Begins a run from the model's centroids and no prices, or from the checkpoint's if it has any.
  void start(const Checkpoint& checkpoint);
  /// `save` is called between iterations when a checkpoint is due.
  void run(const std::function<void()>& save);
  /// Describes the last finished iteration. `previous_centroids` holds the prices, padded to whole rows.
  void describe(Checkpoint& checkpoint) const;

  [[nodiscard]] const Summary& summary() const { return summary_; }
  /// For the next auction to open with.
  [[nodiscard]] const std::vector<double>& prices() const { return prices_; }

 private:
  struct Arrays {
    Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& rows, const SumLayout& layout);

    int64_t* sums;
    int64_t* column_sums;
  };

  void iterate(bool counts_changes);
  void sum_clusters(bool counts_changes);
  RunState move_centroids(bool halt_on_empty);
  [[nodiscard]] bool has_stalled() const;

  const Executor& exec_;
  const Task& task_;
  Monitor& monitor_;
  RowStore& store_;
  const DeviceModel& model_;
  const Survey& survey_;
  Auction& auction_;
  int64_t tracked_rows_;  ///< Of all members.
  Workspace<Arrays> arrays_;
  std::optional<double> shift_threshold_;
  Summary summary_;
  std::vector<double> prices_;
};

}  // namespace flashkmeans::engine
