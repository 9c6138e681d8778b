#include "cuda/search/planner.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/random.hpp"
#include "base/trace.hpp"

namespace flashkmeans::gpu {
namespace {

/// The share of the filter's time that may go into finding out whether a search is quicker: where that is likely, and
/// otherwise.
constexpr double kLikelyPlanningShare = 0.25;
constexpr double kDoubtfulPlanningShare = 0.025;
constexpr double kIterationsCounted = 5;
/// Centroids that come again are likely to come more often still.
constexpr double kWeightOfEarlierCalls = 2;
/// Groups are made again after so many iterations, and then after four times as many, and so on.
constexpr int64_t kFirstRenewal = 6;
/// Means show more structure than the rows that they start from, so a long run that is not searched gets another look.
constexpr int64_t kSecondLook = 2;
constexpr double kLongPassSeconds = 0.02;
constexpr double kSketchTrialSeconds = 8e-4;
/// What sketches have to beat for the search not to be tried.
constexpr SearchMethod kGoodSearch = {32, true, 4};

/// Names the centroids and how they are used. Mistaking them for others only costs time.
uint64_t key_of(const SearchSteps& steps, uint64_t centroids_hash) {
  const engine::Shape& shape = steps.model.shape;
  uint64_t key = centroids_hash;
  for (const int64_t fact : {shape.clusters, shape.dims, static_cast<int>(shape.type), static_cast<int>(shape.metric),
                             static_cast<int>(shape.search), shape.repeats_passes() ? 1 : 0, steps.tiling.search_depth})
    key = mix_bits(key + fact);
  return key;
}

/// The power of two that brings `length` to about 2^`exponent`; 0 if float32 could not work with it.
double scale_for(double length, int exponent) {
  return length >= 0x1p-40 && length <= 0x1p40 ? std::ldexp(1.0, exponent - std::ilogb(length)) : 0;
}

void group_centroids(const SearchSteps& steps, SearchLayout& layout, double usual_distance) {
  constexpr int kMostRounds = 10;
  constexpr double kStrayDistances = 16;
  const auto stray = static_cast<float>(std::pow(kStrayDistances * usual_distance * layout.global_scale, 2) / 2);
  const GroupingEffort effort = steps.has_ceilings() && layout.method.is_coded() ? kCoarseGroups : kFineGroups;
  layout.grouping = seed_groups(steps.model.shape.clusters, effort.size);
  for (int round = 1;; ++round) {
    const std::vector<kernels::NearestGroup> nearest = steps.nearest_groups(layout);
    const bool may_part = std::ranges::any_of(nearest, [&](const auto& own) { return own.half_square > stray; });
    Regrouped next = round < effort.rounds || may_part ? regroup(nearest, layout.grouping.groups(), effort.size, stray)
                                                       : Regrouped();
    const bool ends = round >= (next.has_parted ? kMostRounds : effort.rounds);
    layout.grouping = ends ? close_groups(nearest, layout.grouping.groups()) : std::move(next.grouping);
    if (ends) break;
  }
  steps.load_groups(layout);
  steps.pack_groups(layout);
}

/// Tries methods up to the layout's depth on some rows, and keeps the quickest. Returns the last that it tried.
SearchMethod choose_method(ThreadPool& threads, const SearchSteps& steps, const SearchCosts& costs, double least_depth,
                           SearchLayout& layout) {
  std::vector<SearchMethod> methods = {{}};
  for (const int32_t depth : kSearchDepths) {
    if (depth <= layout.method.depth) methods.push_back({depth, true});
  }
  // Time hardly matters here, so that tests which force the search can meet every method.
  const engine::Shape& shape = steps.model.shape;
  if (!search_may_pay(shape)) methods = {methods[(shape.rows + shape.dims + shape.clusters) % methods.size()]};

  std::optional<SearchMethod> best;
  std::vector<float> best_axes;
  const auto beats_best = [&](const SearchMethod& method) {
    return !best || costs.search(method) < costs.search(*best);
  };
  for (const SearchMethod& method : methods) {
    if (method.depth < least_depth && &method != &methods.back()) continue;
    if (!beats_best(layout.method.at_best_with(method.depth))) continue;
    layout.method = method;
    if (method.is_coded()) layout.code_axes = layout.axes.evened(threads, kernels::CodeColumns{method.depth}.axes());
    steps.try_method(layout);
    if (!beats_best(layout.method)) continue;
    best = layout.method;
    best_axes = std::move(layout.code_axes);
  }
  layout.code_axes = std::move(best_axes);
  return std::exchange(layout.method, best.value());
}

/// Balls that lie much closer together than rows lie to centroids are never ruled out apart. Fewer and fuller ones
/// then leave fewer pairs.
void pool_balls(const SearchSteps& steps, SearchLayout& layout, double usual_distance) {
  constexpr double kFewPairs = 2.5;
  constexpr int64_t kMostValues = 1 << 18;
  const int32_t groups = layout.grouping.groups();
  if (layout.method.sweeps || layout.method.pairs < kFewPairs || int64_t{groups} * steps.rows.dims > kMostValues)
    return;
  layout.grouping = pool_groups(layout.grouping, steps.group_centres(layout), usual_distance * layout.local_scale / 2);
  layout.method.pairs *= static_cast<double>(layout.grouping.groups()) / groups;
  steps.load_groups(layout);
  steps.pack_groups(layout);
}

double planning_seconds(const engine::Shape& shape, int threads, int32_t depth) {
  const double grouping = 1e-3 + shape.clusters * (60e-9 + shape.dims * depth * 1e-12);
  return grouping + PrincipalAxes::expected_seconds(threads, shape.dims, SearchMethod{depth}.axes());
}

}  // namespace

void SearchPlanner::note_centroids(const engine::Model& model, engine::Visit visit) {
  if (visit == engine::Visit::first) moves_ = 0;
  if (model.workspace != decided_for_) return;
  centroids_have_moved_ = true;
  if (visit == engine::Visit::again) ++moves_;
  const auto periods = static_cast<uint64_t>(moves_ % kFirstRenewal == 0 ? moves_ / kFirstRenewal : 0);
  const bool is_period = std::has_single_bit(periods) && std::countr_zero(periods) % 2 == 0;
  // Balls serve groups that lie far apart, which centroids seldom leave.
  const bool renews = layout_ && (layout_->method.sweeps || periods > 1) && is_period;
  const bool looks_again =
      !layout_ && !uses_sketches_ && moves_ == kSecondLook && earlier_seconds_ > kIterationsCounted * kLongPassSeconds;
  // Means lie much closer to their leading axes than the rows that they start from.
  const bool renews_axes = uses_sketches_ && (moves_ == kSecondLook || (periods > 1 && is_period));
  if (visit == engine::Visit::first || renews || renews_axes || looks_again) decided_for_ = nullptr;
}

bool SearchPlanner::prepare(const SearchSteps& steps, const SketchSteps& sketches) {
  if (steps.model.workspace != decided_for_) {
    decide(steps, sketches);
    decided_for_ = steps.model.workspace;
  } else if (uses_sketches_ && centroids_have_moved_) {
    sketches.sketch_centroids();
  } else if (layout_ && centroids_have_moved_) {
    steps.pack_groups(*layout_);
    steps.project_centroids(*layout_);
  }
  centroids_have_moved_ = false;
  return uses_sketches_ || layout_;
}

void SearchPlanner::run(const SearchSteps& steps, const SketchSteps& sketches, engine::Visit visit,
                        kernels::FilterArgs& filter) {
  if (!uses_sketches_) return steps.run(layout_.value(), filter);
  const bool has_all_rows = steps.rows.rows == steps.model.shape.rows;
  if (!has_all_rows) {
    sketches.sketch_rows(filter);
  } else if (visit == engine::Visit::first || !keeps_sketches_) {
    sketches.sketch_all_rows();
  }
  keeps_sketches_ = has_all_rows;
  sketches.run(filter);
}

bool SearchPlanner::chooses_sketches(const SearchSteps& steps, const SketchSteps& sketches, const SearchCosts& costs,
                                     double most) {
  const engine::Shape& shape = steps.model.shape;
  // Sketches will leave much less once the centroids are means, and the choice is then made again. That holds the less,
  // the nearer they come to leaving every row.
  const double patience = shape.repeats_passes() && moves_ == 0 ? 3 : 1;
  const auto pays = [&](const SketchTrial& trial) {
    const SketchTrial later = {trial.left / (trial.left + patience * (1 - trial.left)), trial.candidates / patience,
                               trial.crowd};
    return !search_may_pay(shape) || (costs.sketches_beat_the_filter(later) && costs.sketches(later) < most);
  };
  if (!pays(sketch_trial_.value_or(SketchTrial{}))) return false;
  sketches.choose_axes();
  sketches.sketch_centroids();
  if (!sketch_trial_) sketch_trial_ = sketches.try_some_rows();
  scan_share_ = static_cast<float>(costs.share(costs.sketches(*sketch_trial_)));
  return pays(*sketch_trial_);
}

int32_t SearchPlanner::next_depth(const SearchSteps& steps, const SearchCosts& costs, const Outlook& outlook,
                                  double filter_seconds) const {
  const engine::Shape& shape = steps.model.shape;
  if (shape.search == Switch::on) return tried_depth_ == 0 ? steps.tiling.search_depth : 0;
  if (!(outlook.has_structure || costs.is_crowded())) return 0;

  // Codes of 64 columns are swept as quickly as 32 columns in fp16, and leave far fewer pairs.
  const double deepest_first = outlook.needed_depth > 0 ? std::max(64.0, 2 * outlook.needed_depth) : 32;
  int32_t next = 0;
  double best_share = 0;
  for (const int32_t depth : kSearchDepths) {
    if (depth <= tried_depth_ || depth < outlook.least_depth || depth > steps.tiling.search_depth) continue;
    const bool is_likely = depth >= outlook.needed_depth;
    double share = is_likely ? kLikelyPlanningShare : kDoubtfulPlanningShare;
    if (tried_depth_ > 0) {
      // Half of what it may gain.
      const double now = layout_ ? costs.search(layout_->method) : costs.filter();
      share = is_likely ? (now - costs.search(last_trial_.at_best_with(depth))) / costs.filter() / 2 : 0;
    } else if (depth > deepest_first) {
      break;
    }
    const SearchMethod at_best = {depth, depth > kernels::kBallDepth,
                                  is_likely && outlook.needed_depth > 0 ? 5.0 : 2.0};
    if (costs.search(at_best) > costs.worthwhile()) continue;
    if (share < best_share || planning_seconds(shape, threads_.size(), depth) > share * filter_seconds) continue;
    next = depth;
    best_share = share;
  }
  return next;
}

void SearchPlanner::decide(const SearchSteps& steps, const SketchSteps& sketches) {
  const TraceRange range("plan the search");
  const engine::Shape& shape = steps.model.shape;
  const std::vector<kernels::RowSample> samples = steps.sample_rows(centroids_to_look_at(shape));
  Outlook outlook(shape, samples);
  if (const uint64_t key = key_of(steps, samples[0].centroids_hash); std::exchange(key_, key) != key) {
    earlier_seconds_ = 0;
    tried_depth_ = 0;
    layout_.reset();
    sketch_trial_.reset();
  }
  const SearchCosts costs(shape, steps.tiling, steps.device.card(), outlook.crowd);
  const double seconds = costs.seconds(costs.filter()) * (shape.repeats_passes() ? kIterationsCounted : 1);
  const double counted_seconds = seconds + kWeightOfEarlierCalls * earlier_seconds_;
  earlier_seconds_ += seconds;

  const double share = outlook.needed_depth < 64 ? kLikelyPlanningShare : kDoubtfulPlanningShare;
  // As in `choose_method`, tests that force the search meet sketches too.
  const bool is_promising = search_may_pay(shape) ? outlook.has_structure && !costs.is_crowded() &&
                                                        kSketchTrialSeconds < share * counted_seconds
                                                  : (shape.rows + shape.dims + shape.clusters) % 3 == 0;
  const bool may_sketch = is_promising && steps.tiling.may_sketch && !steps.has_ceilings() && !layout_;
  keeps_sketches_ = is_crowded_ = false;
  uses_sketches_ = may_sketch && chooses_sketches(steps, sketches, costs, costs.search(kGoodSearch));
  if (uses_sketches_) return;

  // The trial saw many more rows than the look.
  const double crowd = std::max(outlook.crowd, sketch_trial_.value_or(SketchTrial{}).crowd);
  const SearchCosts with_crowd(shape, steps.tiling, steps.device.card(), crowd);
  // Where sketches leave nearly every row, fewer columns than theirs do no better.
  if (sketch_trial_ && sketch_trial_->left > 0.9 && !with_crowd.is_crowded()) {
    outlook.least_depth = kernels::kSketchColumns;
    outlook.needed_depth = std::max<double>(outlook.needed_depth, outlook.least_depth);
  }
  choose_layout(steps, with_crowd, outlook, counted_seconds * with_crowd.filter() / costs.filter());
  uses_sketches_ = may_sketch && !layout_ && chooses_sketches(steps, sketches, costs, INFINITY);
}

void SearchPlanner::choose_layout(const SearchSteps& steps, const SearchCosts& costs, const Outlook& outlook,
                                  double filter_seconds) {
  bool is_loaded = false;
  while (const int32_t depth = is_loaded ? 0 : next_depth(steps, costs, outlook, filter_seconds)) {
    tried_depth_ = depth;
    layout_ = lay_out(steps, outlook, depth);
    if (!layout_) {
      tried_depth_ = kSearchDepths.back();
      return;
    }
    last_trial_ = choose_method(threads_, steps, costs, 0.7 * outlook.needed_depth, *layout_);
    pool_balls(steps, *layout_, outlook.usual_distance);
    is_loaded = steps.model.shape.search == Switch::on || costs.search(layout_->method) <= costs.worthwhile();
    if (!is_loaded) layout_.reset();
  }
  if (!layout_) return;
  if (!is_loaded) {
    steps.load_axes(*layout_);
    steps.load_groups(*layout_);
    steps.pack_groups(*layout_);
  }
  steps.begin(*layout_);
  scan_share_ = static_cast<float>(costs.share(costs.search(layout_->method)));
  is_crowded_ = costs.is_crowded();
}

PrincipalAxes SearchPlanner::axes_for(const SearchSteps& steps, int32_t depth) {
  const engine::Shape& shape = steps.model.shape;
  if (kept_axes_ && std::ssize(kept_axes_->centre) == shape.dims && depth <= kept_depth_ &&
      kept_depth_ <= steps.tiling.search_depth)
    return *kept_axes_;
  const int count = SearchMethod{depth}.axes();
  const int64_t points = std::min<int64_t>(shape.clusters, PrincipalAxes::useful_points(count));
  PrincipalAxes axes(threads_, steps.sample_centroids(points), shape.dims, count);
  if (steps.has_ceilings()) {
    kept_axes_ = axes;
    kept_depth_ = depth;
  }
  return axes;
}

std::optional<SearchLayout> SearchPlanner::lay_out(const SearchSteps& steps, const Outlook& outlook, int32_t depth) {
  SearchLayout layout = {.axes = axes_for(steps, depth), .method = {depth, true}};
  const double reach = layout.axes.reach > 0 ? layout.axes.reach : outlook.usual_distance;
  const double usual_distance = outlook.usual_distance > 0x1p-30 * reach ? outlook.usual_distance : 0x1p-30 * reach;
  layout.global_scale = scale_for(std::max(reach, usual_distance), 10);
  layout.local_scale = scale_for(usual_distance, 0);
  if (layout.axes.centre.empty() || layout.global_scale == 0 || layout.local_scale == 0) return std::nullopt;
  steps.load_axes(layout);
  group_centroids(steps, layout, usual_distance);
  return layout;
}

}  // namespace flashkmeans::gpu
