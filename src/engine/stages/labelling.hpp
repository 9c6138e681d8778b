#pragma once

#include <optional>
#include <vector>

#include "engine/rows/result_downloads.hpp"
#include "engine/stages/nearest.hpp"

namespace flashkmeans::engine {

struct LabelRequest {
  /// How tracked blocks are assigned; empty if their labels stand. Other blocks are always assigned afresh.
  std::optional<Visit> tracked = Visit::first;
  double* basis = nullptr;  ///< The centroids to assign to, if not the model's. Distances are always to the model's.
  bool inertia = true;
  bool counts = true;
  bool per_row = true;         ///< Labels and distances go to the task's targets.
  BlockVisitor labeller = {};  ///< Writes a block's labels, if those are not simply the nearest centroids.
};

/// A pass that labels and measures the rows.
class Labelling {
 public:
  Labelling(const Executor& exec, const Task& task, const RowStore& store, const DeviceModel& model,
            const LabelRequest& request);
  static Bytes workspace(const Executor& exec, const Task& task, const Layout& layout) {
    return workspace_bytes<Arrays>(exec, task, layout, true, true, true) +
           ResultDownloads::workspace(exec, layout.return_rows) +
           (task.nearest > 0 ? NearestLists::workspace(exec, task, layout) : Bytes{});
  }

  /// For blocks that another pass has prepared.
  void visit(const StoredBlock& block);
  /// That pass may send this after its last visit, and wait for it, which spares `finish` a wait of its own.
  Transfer take_inertia_download();
  /// Returns each problem's inertia, if it was asked for.
  std::vector<double> finish();
  /// Makes its own pass, if one is needed, and finishes.
  std::vector<double> run(RowStore& store);

 private:
  struct Arrays {
    Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& layout, bool with_counts,
           bool with_distances, bool with_inertia);
    int64_t* counts;
    double* distances;
    WideSum* inertia;  ///< On the host.
  };

  [[nodiscard]] bool assigns(const StoredBlock& block) const { return !block.tracked || request_.tracked; }
  [[nodiscard]] bool measures() const { return request_.inertia || request_.counts || wants_distances_; }
  void clear_totals_once();
  void deliver(const RowResults& piece) const;

  const Executor& exec_;
  const Task& task_;
  const DeviceModel& model_;
  LabelRequest request_;
  bool wants_distances_;
  bool returns_labels_;
  bool returns_distances_;
  bool centroids_prepared_ = false;
  bool totals_cleared_ = false;
  bool inertia_sent_ = false;
  Workspace<Arrays> own_;  ///< For what cannot go straight to its target.
  int64_t* counts_;
  ResultDownloads downloads_;
  std::optional<NearestLists> nearest_;
};

}  // namespace flashkmeans::engine
