#pragma once

#include "cuda/search/outlook.hpp"
#include "cuda/search/sketches.hpp"
#include "cuda/search/steps.hpp"

namespace flashkmeans::gpu {

/// Decides whether a device searches, and how. It remembers the latest centroids from call to call.
class SearchPlanner {
 public:
  explicit SearchPlanner(ThreadPool& threads) : threads_(threads) {}

  /// Follows `Ops::prepare_centroids`.
  void note_centroids(const engine::Model& model, engine::Visit visit);
  /// Rounds of seeding draw their centroids from the same rows, so they share axes until a block has no ceilings.
  void forget_axes() { kept_axes_.reset(); }
  /// Returns whether these rows are spared the full filter. If so, the device is ready for `run`.
  bool prepare(const SearchSteps& steps, const SketchSteps& sketches);
  /// Decides the rows that `filter` would score, and leaves it a list of those that it could not.
  void run(const SearchSteps& steps, const SketchSteps& sketches, engine::Visit visit, kernels::FilterArgs& filter);

  /// Of the latest choice, as in `kernels::SkipArgs`.
  [[nodiscard]] float scan_share() const { return scan_share_; }
  /// Whether the filter's scores say too little to be of any use.
  [[nodiscard]] bool is_crowded() const { return is_crowded_; }

 private:
  void decide(const SearchSteps& steps, const SketchSteps& sketches);
  /// Whether they beat the filter and take under `most` clocks. If so, their axes and centroids are on the device.
  bool chooses_sketches(const SearchSteps& steps, const SketchSteps& sketches, const SearchCosts& costs, double most);
  void choose_layout(const SearchSteps& steps, const SearchCosts& costs, const Outlook& outlook, double filter_seconds);
  /// The depth that is worth a trial, if the filter would take so long; or 0.
  [[nodiscard]] int32_t next_depth(const SearchSteps& steps, const SearchCosts& costs, const Outlook& outlook,
                                   double filter_seconds) const;
  [[nodiscard]] PrincipalAxes axes_for(const SearchSteps& steps, int32_t depth);
  [[nodiscard]] std::optional<SearchLayout> lay_out(const SearchSteps& steps, const Outlook& outlook, int32_t depth);

  ThreadPool& threads_;

  const void* decided_for_ = nullptr;  ///< A model's workspace.
  bool centroids_have_moved_ = false;
  int64_t moves_ = 0;

  uint64_t key_ = 0;
  double earlier_seconds_ = 0;  ///< That the filter would have taken in earlier calls with these centroids.
  int32_t tried_depth_ = 0;
  SearchMethod last_trial_;
  std::optional<SearchLayout> layout_;
  std::optional<SketchTrial> sketch_trial_;
  bool uses_sketches_ = false;
  bool keeps_sketches_ = false;  ///< Of all rows, from an earlier pass.
  float scan_share_ = 1;
  bool is_crowded_ = false;

  std::optional<PrincipalAxes> kept_axes_;
  int32_t kept_depth_ = 0;
};

}  // namespace flashkmeans::gpu
