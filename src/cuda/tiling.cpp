#include "cuda/tiling.hpp"

#include <algorithm>
#include <bit>

#include "assign/raw_rows.hpp"
#include "cuda/search/costs.hpp"
#include "cuda/tree.hpp"

namespace flashkmeans::gpu {
namespace {

/// Multiply-adds of one assignment above which a few more launches do not matter.
constexpr double kLargeWork = 1e10;
constexpr double kSkippingWork = 1e11;
constexpr int kSkippingClusters = 512;
/// Up to here, allowances costs the filter more than it saves afterwards.
constexpr int kUngradedDims = 384;
static_assert(kernels::kMmaNarrowDepth <= kUngradedDims, "only the wide filters take allowances");
constexpr int64_t kManyValues = 1 << 22;
/// With fewer rows for each pair of clusters, its changed rows make too short a run.
constexpr int64_t kRowsForAPair = 4096;
/// Multiply-adds that keep a block to a fraction of a second.
constexpr double kBlockWork = 1e14;

int32_t next_power_of_two(int32_t value) { return static_cast<int32_t>(std::bit_ceil(static_cast<uint32_t>(value))); }
int32_t few_tiles(const engine::Shape& shape) {
  return next_power_of_two(ceil_div(shape.clusters, kernels::kGroupCentroids));
}
int32_t few_depth(const engine::Shape& shape) { return next_power_of_two(std::max(shape.dims, 8)); }

/// Of the mma.sync filters. Warps with half as many rows start sooner than the wide filter, but multiply more slowly.
int32_t most_dims_in_registers(const engine::Shape& shape) {
  constexpr int32_t kFewClusters = 768;
  if (shape.nearest > 0) return kernels::kMmaNarrowDepthOfGrids;
  return shape.clusters <= kFewClusters ? kernels::kMmaNarrowDepth : kernels::kMmaNarrowDepthOfFullWarps;
}

/// Whether the narrow filter could prepare the rows itself, which saves a pass over them.
bool may_read_raw(const engine::Shape& shape, const Card& card) {
  // Rows of fp16 need no copy anyway, and beside many centroids the pass for their norms costs nothing.
  constexpr int32_t kMostClustersInPlace = 4096;
  const bool gains = shape.type == DType::bf16 || (shape.type == DType::f16 && shape.clusters <= kMostClustersInPlace);
  const Kernel kernel = shape.tuning.kernel;
  return shape.one_pass && card.hopper && (kernel == Kernel::automatic || kernel == Kernel::wgmma) && gains &&
         shape.aligned && shape.metric != Metric::cosine && shape.dims % 8 == 0 &&
         shape.dims >= kernels::kLeastRawDepth && shape.dims <= kernels::kNarrowDepth;
}

Filter choose_filter(const engine::Shape& shape, const Card& card) {
  const Tuning& tuning = shape.tuning;
  if (tuning.kernel == Kernel::wgmma && !card.hopper) {
    throw Error(ErrorCode::invalid_argument,
                "the wgmma kernel needs a Hopper GPU (compute capability 9.0) and a build for sm_90a");
  }
  if (!card.tensor_cores) return Filter::plain;
  if (may_read_raw(shape, card)) return Filter::narrow;
  if (tuning.kernel == Kernel::automatic && tuning.skipping != Switch::on && tuning.centroid_splits <= 1 &&
      shape.nearest == 0 && shape.search != Switch::on && shape.dims <= kernels::kFewGroupDims &&
      few_tiles(shape) <= kernels::kFewGroups && few_tiles(shape) * few_depth(shape) <= kernels::kFewGroupDims) {
    return Filter::few;
  }
  if (tuning.kernel == Kernel::mma || tuning.kernel == Kernel::mma_k8 || !card.hopper)
    return shape.dims <= most_dims_in_registers(shape) ? Filter::mma_narrow : Filter::mma_wide;
  return shape.dims <= kernels::kNarrowDepth ? Filter::narrow : Filter::wide;
}

int32_t most_split_tiles(const Tiling& tiling) { return kernels::kMostSplitCentroids / tiling.format.centroids; }

int32_t search_depth(const engine::Shape& shape, Filter filter) {
  constexpr int32_t kMostDims = 4096;  // The bound on the projection's rounding assumes it.
  // A plan with smaller blocks is short of memory, and is spared the search's.
  constexpr int32_t kFewestRows = 1 << 14;
  if (shape.search == Switch::off || shape.problems > 1 || shape.dims > kMostDims || filter == Filter::plain) return 0;
  if (!search_may_pay(shape)) return shape.search == Switch::on ? kSearchDepths.back() : 0;
  if (shape.search == Switch::automatic && (filter == Filter::few || shape.block_rows < kFewestRows)) return 0;
  int32_t most = kSearchDepths.front();
  for (const int32_t depth : kSearchDepths)
    most = SearchMethod{depth}.swept_bytes() <= shape.dims && depth <= shape.clusters / 64 ? depth : most;
  return most;
}

}  // namespace

bool search_may_pay(const engine::Shape& shape) {
  const double work = static_cast<double>(shape.rows) * shape.clusters * std::max(shape.dims, 64);
  return work >= (shape.repeats_passes() ? 1e11 : 2e11);
}

Tiling choose_tiling(const engine::Shape& shape, const Card& card) {
  if (uses_tree(shape, card))
    return {.format = {kernels::kGroupCentroids, 16, false}, .in_place = true, .has_tree = true};
  Tiling tiling;
  tiling.filter = choose_filter(shape, card);
  if (tiling.filter == Filter::narrow) {
    const int groups = ceil_div(shape.clusters, kernels::kGroupCentroids);
    const bool small_tiles = (groups % 2 == 1 && groups < 6) || shape.dims > kernels::kNarrowDepthOfLargeTiles;
    tiling.format = {small_tiles ? 64 : 128, shape.dims <= 16 ? 16 : round_up(shape.dims, 32), true};
    tiling.tile_rows = kernels::kNarrowRows;
  } else if (tiling.filter == Filter::wide) {
    tiling.format = {kernels::kWideCentroids, round_up(shape.dims, kernels::kWideSlab), true};
    tiling.tile_rows = kernels::kWideRows;
  } else {
    tiling.format = {kernels::kGroupCentroids,
                     tiling.filter == Filter::few ? few_depth(shape) : round_up(shape.dims, 32), false};
    tiling.tile_rows = kernels::kMmaRows;
  }
  tiling.has_allowances = shape.dims > kUngradedDims && shape.nearest == 0 && tiling.filter != Filter::plain;
  tiling.problem_tiles =
      tiling.filter == Filter::few ? few_tiles(shape) : ceil_div(shape.clusters, tiling.format.centroids);
  // A thread can name two groups in each split, so there should seldom be three of a row's nearest centroids.
  const int32_t wanted_splits =
      shape.tuning.centroid_splits > 0 ? shape.tuning.centroid_splits : (3 * shape.nearest + 2) / 4;
  tiling.least_splits =
      std::max(ceil_div(tiling.problem_tiles, most_split_tiles(tiling)), std::min(wanted_splits, tiling.problem_tiles));
  tiling.accumulation = kernels::accumulation_error(ceil_div(tiling.format.depth, 16),
                                                    tiling.format.for_wgmma ? kHopperUnits : kernels::kAnyCardUnits);
  tiling.in_place = shape.type == DType::f16 && shape.aligned && shape.dims % 8 == 0 && shape.metric != Metric::cosine;
  tiling.reads_raw = tiling.filter == Filter::narrow && may_read_raw(shape, card);

  const double work = static_cast<double>(shape.rows) * shape.clusters * std::max(tiling.format.depth, 64);
  const bool skipping_pays = shape.has_lloyd && work >= kSkippingWork && shape.clusters >= kSkippingClusters;
  if (shape.iterates && shape.problems == 1 &&
      (shape.tuning.skipping == Switch::on || (shape.tuning.skipping == Switch::automatic && skipping_pays))) {
    tiling.most_movers =
        std::min(ceil_div(tiling.problem_tiles, 2), most_split_tiles(tiling)) * tiling.format.centroids;
  }
  tiling.finds_twins = shape.nearest == 0 && (work >= kLargeWork || tiling.most_movers > 0);
  tiling.search_depth = search_depth(shape, tiling.filter);
  tiling.may_sketch = tiling.search_depth > 0 && tiling.least_splits == 1 && shape.dims > kernels::kNarrowDepth;
  tiling.finalize_packs = !tiling.finds_twins && !tiling.has_allowances;
  // Where there are few rows or dimensions, a second round costs more than the halved reading saves.
  tiling.settles_in_float =
      shape.nearest == 0 && shape.dims > 16 && (shape.rows * shape.dims >= kManyValues || tiling.most_movers > 0);
  tiling.pairs_changes =
      shape.problems == 1 && int64_t{shape.clusters} * shape.clusters <=
                                 std::min<int64_t>(kernels::ChangeKeys::kFew, shape.block_rows / kRowsForAPair);
  return tiling;
}

int64_t output_slots(const engine::Shape& shape, const Tiling& tiling) {
  const int64_t rows = shape.block_rows;
  return std::max(rows * tiling.least_splits, std::min(rows * ceil_div(tiling.problem_tiles, 4), kSlotsToFillTheCard));
}

int32_t choose_split_tiles(const engine::Shape& shape, const Tiling& tiling, const Card& card, const RowBlock& rows) {
  int32_t best = ceil_div(tiling.problem_tiles, tiling.least_splits);
  if (shape.tuning.centroid_splits > 0 || shape.nearest > 0 || tiling.filter == Filter::few) return best;

  // More splits fill the last wave of thread blocks. Starting on a tile of rows costs about two tiles of centroids.
  const int64_t row_tiles = int64_t{ceil_div(rows.longest, tiling.tile_rows)} * rows.problems;
  const auto cost = [&](int32_t tiles) {
    const int32_t splits = ceil_div(tiling.problem_tiles, tiles);
    return ceil_div<int64_t>(row_tiles, std::max(1, card.multiprocessors / splits)) * (tiles + 2);
  };
  const int64_t most_splits =
      std::min<int64_t>(card.multiprocessors, std::min(output_slots(shape, tiling), kSlotsToFillTheCard) / rows.rows);
  for (int32_t splits = tiling.least_splits + 1; splits <= most_splits; ++splits) {
    const int32_t tiles = ceil_div(tiling.problem_tiles, splits);
    if (cost(tiles) < cost(best)) best = tiles;
  }
  return best;
}

int32_t best_block_rows(const engine::Shape& shape, const Tiling& tiling) {
  constexpr int64_t kFewest = 1 << 15;
  constexpr int64_t kMost = 1 << 26;
  const auto by_time = static_cast<int64_t>(kBlockWork / shape.clusters / std::max(tiling.format.depth, 64));
  if (shape.nearest > 0) {
    constexpr int64_t kMostBytes = 1 << 28;
    const int64_t row_bytes = int64_t{tiling.least_splits} * 4 * 5 * sizeof(int4) + 12 * shape.nearest + 2 * shape.dims;
    return static_cast<int32_t>(std::max<int64_t>(tiling.tile_rows, std::min(by_time, kMostBytes / row_bytes)));
  }
  // Each split needs scratch for every row of a block, so split problems take several blocks.
  const int64_t by_scratch = tiling.least_splits == 1 ? kMost : shape.rows * 3 / (4 * int64_t{tiling.least_splits});
  return static_cast<int32_t>(std::max(kFewest, std::min({by_time, by_scratch, kMost / tiling.least_splits})));
}

bool settles_early(const Tiling& tiling, const RowBlock& rows) {
  constexpr int32_t kManyRows = 1 << 19;
  return !tiling.format.for_wgmma || rows.rows < kManyRows;
}

bool sums_unsorted(const RowBlock& rows, const SumLayout& layout) {
  constexpr int64_t kMostAtomics = 1 << 22;
  return int64_t{rows.rows} * layout.cluster_words() <= kMostAtomics;
}

}  // namespace flashkmeans::gpu
