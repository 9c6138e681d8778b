#pragma once

#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

constexpr int64_t kMaxClusters = int64_t{1} << 24;

/// What a plan has been told, beyond the arguments of a call.
struct PlanSettings {
  Nearest nearest;
  Switch search = Switch::automatic;
  SizeLimit limit = {};
  std::span<const double> prices = {};
};

/// A call whose arguments have been checked: the task of all rows, before it is divided.
struct Call : Task {
  bool trains = true;
  bool rows_are_local = false;
  bool labels = true;
  bool fills_result = true;  ///< The centroids go to the `Result`, which counts against the host's budget.
};

/// Throws unless the arguments are valid. `centroids` is null for `fit`. The targets are left empty.
Call check_call(const Rows& rows, const MatrixView* centroids, const Options& options, const MiniBatch* minibatch);
/// The options as the stages read them: the points of the curve count as iterations.
Options options_for(const Options& options, const MiniBatch& minibatch);
/// Comes after `check_call`, and ends the checks.
void add_settings(Call& call, const PlanSettings& settings);
void check_outputs(const Outputs& outputs);
void check_outputs(const Nearest& nearest);
void check_resources(const Resources& resources);

}  // namespace flashkmeans::engine
