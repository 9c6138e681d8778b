#include "cuda/search/sketches.hpp"

#include <algorithm>
#include <bit>

#include "base/trace.hpp"
#include "cuda/workspace.hpp"

namespace flashkmeans::gpu {
namespace {

using engine::Lane;
using kernels::kSketchColumns;

kernels::TileFormat format_of(const Tiling& tiling) {
  return {tiling.format.for_wgmma ? 128 : kernels::kGroupCentroids, kSketchColumns, tiling.format.for_wgmma};
}

int32_t tiles_of(const engine::Shape& shape, const Tiling& tiling) {
  return ceil_div(shape.clusters, format_of(tiling).centroids);
}

/// As in `FilterOutput`.
int count_candidates(const std::array<uint32_t, 4>& words, int32_t clusters) {
  int count = 0;
  for (const uint32_t word : words) {
    const uint32_t low = word >> 16 & 0xff;
    const uint32_t high = word >> 24;
    count += std::popcount(word & 0xffff) * (low > high   ? ceil_div(clusters, kernels::kGroupCentroids)
                                             : low < high ? 2
                                                          : 1);
  }
  return count;
}

}  // namespace

SketchArrays::SketchArrays(const engine::Shape& shape, const Tiling& tiling, Arena& arena) {
  const auto lines = [&](int64_t count) { return arena.take<double>(count * kSketchColumns); };
  axes = {
      .values = lines(shape.dims),
      .operands = arena.take<uint4>(ceil_div<int64_t>(shape.dims, kernels::kChunkDepth) * kernels::kSketchChunkPieces),
      .folded_centre = arena.take<float>(kSketchColumns),
      .spare = lines(shape.dims),
      .along = lines(std::min(shape.clusters, kernels::SketchAxes::kMostPoints)),
      .square = lines(kSketchColumns)};
  const int64_t tile_count = tiles_of(shape, tiling);
  tiles = arena.take<std::byte>(tile_count * format_of(tiling).bytes());
  remainders = arena.take<float>(tile_count * format_of(tiling).centroids);
  terms = arena.take<kernels::BoundTerms>(1);
  rows = arena.take<uint4>(int64_t{shape.block_rows} * kSketchColumns / 8);
  norms = arena.take<kernels::PackedNorms>(shape.block_rows);
  trial_norms = arena.take<kernels::PackedNorms>(kTrialRows);
  left = arena.take<kernels::SkipPlan>(1);
  left_rows = arena.take<int32_t>(shape.block_rows);
}

kernels::FramedCentroids SketchSteps::centroids() const {
  return {model_.centroids, model_.shape.clusters, model_.shape.dims, space_.frames};
}

void SketchSteps::choose_axes() const {
  kernels::choose_sketch_axes(device_.launch(), centroids(), space_.sketches.axes, tiling_.in_place);
}

void SketchSteps::sketch_centroids() const {
  const SketchArrays& arrays = space_.sketches;
  const kernels::TileFormat format = format_of(tiling_);
  const float accumulation = kernels::accumulation_error(
      kSketchColumns / 16, format.for_wgmma ? kHopperUnits + kUnitsForTheSquare : kernels::kAnyCardUnits);
  kernels::sketch_centroids(device_.launch(), {centroids(), arrays.axes.values, space_.twins, format,
                                               tiles_of(model_.shape, tiling_) * format.centroids, accumulation,
                                               arrays.tiles, arrays.remainders, arrays.terms, arrays.left});
}

void SketchSteps::sketch_rows(const kernels::FilterArgs& filter) const {
  const SketchArrays& arrays = space_.sketches;
  kernels::sketch_rows(device_.launch(), {filter.rows, filter.states, filter.terms, filter.skip, filter.list,
                                          arrays.axes, arrays.rows, arrays.norms});
}

kernels::FilterArgs SketchSteps::filter_sketches(const kernels::FilterArgs& full) const {
  const SketchArrays& arrays = space_.sketches;
  kernels::FilterArgs args = full;
  args.sketched = {arrays.remainders, full.states, arrays.left, arrays.left_rows};
  args.rows.values = arrays.rows;
  args.rows.row_stride = args.rows.dims = kSketchColumns;
  args.states = {reinterpret_cast<std::byte*>(arrays.norms), sizeof(kernels::PackedNorms)};
  args.terms = arrays.terms;
  args.tiles = arrays.tiles;
  args.format = format_of(tiling_);
  args.problem_tiles = args.split_tiles = tiles_of(model_.shape, tiling_);
  device_.zero(&arrays.left->listed, sizeof(int32_t), Lane::compute);
  if (args.format.for_wgmma) {
    kernels::filter_narrow(device_.launch(), args);
  } else {
    kernels::filter_mma_narrow(device_.launch(), args, model_.shape.tuning.kernel == Kernel::mma_k8);
  }
  args = full;
  args.skip = arrays.left;
  args.list = arrays.left_rows;
  return args;
}

SketchTrial SketchSteps::try_some_rows() const {
  kernels::FilterArgs args = filter_;
  const int32_t count = std::min(args.rows.rows, kTrialRows);
  const int32_t stride = args.rows.rows / count;
  args.rows.rows = args.rows.longest = count;
  args.rows.row_stride *= stride;
  args.status = nullptr;
  // The rows' own bounds must stay as they are.
  args.states = {reinterpret_cast<std::byte*>(space_.sketches.trial_norms), sizeof(kernels::PackedNorms)};
  device_.copy_rows(args.states.memory, args.states.row_bytes, filter_.states.memory,
                    int64_t{stride} * filter_.states.row_bytes, args.states.row_bytes, count, Lane::compute);
  sketch_rows(args);
  full_filter_(filter_sketches(args));

  std::vector<int32_t> picks(count);
  std::vector<std::array<uint32_t, 4>> words(count);
  kernels::SkipPlan left = {};
  device_.copy(picks.data(), args.out.picks, count * sizeof(picks[0]), Lane::compute);
  device_.copy(words.data(), args.out.candidates, count * sizeof(words[0]), Lane::compute);
  device_.copy(&left, space_.sketches.left, sizeof(left), Lane::compute);
  device_.synchronize(Lane::compute);
  SketchTrial trial = {.left = static_cast<double>(left.listed) / count};
  for (int32_t row = 0; row < count; ++row) {
    const double candidates = picks[row] == kernels::kUnsure ? count_candidates(words[row], args.clusters) : 0;
    (candidates > kernels::Sketched::kMostCandidates ? trial.crowd : trial.candidates) += candidates / count;
  }
  return trial;
}

void SketchSteps::run(kernels::FilterArgs& filter) const {
  const TraceRange range("filter sketches");
  kernels::FilterArgs unsplit = filter_;
  unsplit.skip = filter.skip;
  unsplit.list = filter.list;
  filter = filter_sketches(unsplit);
}

}  // namespace flashkmeans::gpu
