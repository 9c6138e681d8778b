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
/// With no more pairs for each row, a deeper projection is not worth making.
constexpr double kFewPairs = 8;
/// Groups are made again after so many iterations, and then after four times as many, and so on.
constexpr int64_t kFirstRenewal = 6;

template <class Measure>
double median_of(const std::vector<kernels::RowSample>& samples, Measure measure) {
  std::vector<double> values;
  for (const kernels::RowSample& sample : samples) {
    if (const double value = measure(sample); std::isfinite(value)) values.push_back(value);
  }
  std::ranges::sort(values);
  return values.empty() ? NAN : values[values.size() / 2];
}

/// The power of two that brings `length` to about 2^`exponent`; 0 if float32 could not work with it.
double scale_for(double length, int exponent) {
  return length >= 0x1p-40 && length <= 0x1p40 ? std::ldexp(1.0, exponent - std::ilogb(length)) : 0;
}

void group_centroids(const SearchSteps& steps, SearchLayout& layout, double usual_distance) {
  constexpr int kRounds = 3;
  constexpr int kMostRounds = 10;
  constexpr double kStrayDistances = 16;
  const double stray = kStrayDistances * usual_distance * layout.global_scale;
  layout.grouping = seed_groups(steps.model.shape.clusters);
  for (int round = 1;; ++round) {
    const std::vector<kernels::NearestGroup> nearest = steps.nearest_groups(layout);
    Regrouped next = regroup(nearest, layout.grouping.groups(), static_cast<float>(stray * stray / 2));
    const bool ends = round >= (next.has_parted ? kMostRounds : kRounds);
    layout.grouping = ends ? close_groups(nearest, layout.grouping.groups()) : std::move(next.grouping);
    if (ends) break;
  }
  steps.load_groups(layout);
}

/// Tries each method up to the layout's depth on some rows, and keeps the quickest. Returns the last that it tried.
SearchMethod choose_method(const SearchSteps& steps, const SearchCosts& costs, SearchLayout& layout) {
  std::vector<SearchMethod> methods = {{}};
  for (const int32_t depth : kSearchDepths) {
    if (depth <= layout.method.depth) methods.push_back({depth, true});
  }
  // Time hardly matters here, so that tests which force the search can meet every method.
  const engine::Shape& shape = steps.model.shape;
  if (!search_may_pay(shape)) methods = {methods[(shape.rows + shape.dims + shape.clusters) % methods.size()]};

  const auto cost = [&](const SearchMethod& method) {
    return costs.search(method, layout.grouping.groups(), layout.grouping.cells());
  };
  std::optional<SearchMethod> best;
  for (SearchMethod method : methods) {
    method.pairs = 1;
    if (best && cost(method) >= cost(*best)) break;
    layout.method = method;
    steps.try_method(layout);
    if (!best || cost(layout.method) < cost(*best)) best = layout.method;
  }
  return std::exchange(layout.method, best.value());
}

}  // namespace

SearchPlanner::Outlook::Outlook(const SearchSteps& steps) {
  const engine::Shape& shape = steps.model.shape;
  // The look costs about a hundredth of a pass.
  const double affordable = static_cast<double>(shape.rows) * shape.clusters / 8e6;
  const auto looked_at = static_cast<int32_t>(
      std::min<double>(shape.clusters, std::clamp<double>(affordable, 128, kernels::SampleArgs::kMostCentroids)));
  const std::vector<kernels::RowSample> samples = steps.sample_rows(looked_at);
  key = samples[0].centroids_hash;
  for (const int64_t fact : {shape.clusters, shape.dims, static_cast<int>(shape.type), static_cast<int>(shape.metric),
                             static_cast<int>(shape.search), shape.iterates ? 1 : 0, steps.tiling.search_depth})
    key = mix_bits(key + fact);
  constexpr int kByChance = 2;
  int64_t crowded = 0;
  for (const kernels::RowSample& sample : samples) crowded += sample.crowd;
  crowd = static_cast<double>(std::max<int64_t>(0, crowded - kByChance)) * shape.clusters / looked_at /
          kernels::SampleArgs::kRows;
  usual_distance = median_of(samples, [](const auto& row) { return std::sqrt(double{row.nearest}) / row.scale; });
  // Rows with no structure have all centroids at nearly one distance, and the more so the more dimensions they have.
  const double contrast = median_of(samples, [](const auto& row) { return row.nearest / row.mean; });
  const double apparent_dims =
      median_of(samples, [](const auto& row) { return 2 * row.mean / row.variance * row.mean; });
  has_structure = contrast < 0.3 || apparent_dims < 0.7 * shape.dims;
  // Among very many centroids the nearest is much nearer than among those looked at.
  needed_depth = contrast < 0.15 ? 0 : 1.3 * apparent_dims * std::min(1.0, std::sqrt(65536.0 / shape.clusters));
}

void SearchPlanner::note_centroids(const engine::Model& model, engine::Visit visit) {
  if (model.workspace != decided_for_) return;
  centroids_have_moved_ = true;
  moves_ = visit == engine::Visit::first ? 0 : moves_ + 1;
  const auto periods = static_cast<uint64_t>(moves_ % kFirstRenewal == 0 ? moves_ / kFirstRenewal : 0);
  const bool renews = layout_ && std::has_single_bit(periods) && std::countr_zero(periods) % 2 == 0;
  if (visit == engine::Visit::first || renews) decided_for_ = nullptr;
}

const SearchLayout* SearchPlanner::prepare(const SearchSteps& steps) {
  if (steps.model.workspace != decided_for_) {
    decide(steps);
    decided_for_ = steps.model.workspace;
  } else if (layout_ && centroids_have_moved_) {
    steps.pack(*layout_);
  }
  centroids_have_moved_ = false;
  return layout_ ? &*layout_ : nullptr;
}

int32_t SearchPlanner::affordable_depth(const SearchSteps& steps, double needed_depth) const {
  const engine::Shape& shape = steps.model.shape;
  int32_t affordable = 0;
  for (const int32_t depth : kSearchDepths) {
    const double grouping = 1e-3 + shape.clusters * (60e-9 + shape.dims * depth * 1e-12);
    const double seconds =
        grouping + PrincipalAxes::expected_seconds(threads_.size(), shape.dims, depth - kernels::kLeadingColumns);
    const double share = depth >= needed_depth ? kLikelyPlanningShare : kDoubtfulPlanningShare;
    if (depth <= steps.tiling.search_depth && seconds <= share * filter_seconds_) affordable = depth;
  }
  return affordable;
}

void SearchPlanner::decide(const SearchSteps& steps) {
  const TraceRange range("plan the search");
  const engine::Shape& shape = steps.model.shape;
  const Outlook outlook(steps);
  if (std::exchange(key_, outlook.key) != outlook.key) {
    filter_seconds_ = 0;
    tried_depth_ = 0;
    layout_.reset();
  }
  const SearchCosts costs(shape, steps.tiling, steps.device.card(), outlook.crowd);
  filter_seconds_ += costs.seconds(costs.filter()) * (shape.iterates ? kIterationsCounted : 1);
  const bool is_forced = shape.search == Switch::on;
  const double at_best = costs.search({16, true, 4}, shape.clusters / 100, shape.clusters / kernels::kCellPlaces);
  const bool is_promising = (outlook.has_structure || costs.is_crowded()) && at_best < 0.6 * costs.filter();
  int32_t depth = is_forced      ? steps.tiling.search_depth
                  : is_promising ? affordable_depth(steps, outlook.needed_depth)
                                 : 0;
  const auto cost = [&] {
    return costs.search(layout_->method, layout_->grouping.groups(), layout_->grouping.cells());
  };

  // The filter leaves better bounds for skipping.
  const double worthwhile = (steps.tiling.most_movers > 0 ? 0.7 : 0.85) * costs.filter();

  const bool could_be_better = !layout_ || layout_->method.pairs > kFewPairs;
  if (could_be_better && depth > tried_depth_ && (depth >= 2 * tried_depth_ || depth == steps.tiling.search_depth)) {
    while (depth > tried_depth_) {
      tried_depth_ = depth;
      layout_ = lay_out(steps, outlook, depth);
      if (!layout_) break;
      const SearchMethod deepest = choose_method(steps, costs, *layout_);
      if (is_forced || cost() <= worthwhile) break;
      const int32_t deeper = std::min(2 * depth, affordable_depth(steps, 0));
      if (costs.search(deepest.foreseen_at(deeper), layout_->grouping.groups(), layout_->grouping.cells()) < worthwhile)
        depth = deeper;
      layout_.reset();
    }
  } else if (layout_) {
    steps.load_axes(*layout_);
    steps.load_groups(*layout_);
  }
  if (!layout_) return;
  steps.begin(*layout_);
  scan_share_ = static_cast<float>(costs.share(cost()));
  is_crowded_ = costs.is_crowded();
}

std::optional<SearchLayout> SearchPlanner::lay_out(const SearchSteps& steps, const Outlook& outlook,
                                                   int32_t depth) const {
  const engine::Shape& shape = steps.model.shape;
  const int count = depth - kernels::kLeadingColumns;
  const std::vector<double> sample =
      steps.sample_centroids(std::min<int64_t>(shape.clusters, PrincipalAxes::useful_points(count)));
  SearchLayout layout = {.axes = PrincipalAxes(threads_, sample, shape.dims, count), .method = {depth, true}};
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
