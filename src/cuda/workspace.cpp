#include "cuda/workspace.hpp"

#include <bit>

#include "base/arena.hpp"

namespace flashkmeans::gpu {

Workspace::Workspace(const engine::Shape& shape, const Tiling& tiling, void* memory) {
  Arena arena(memory);
  const int64_t problems = shape.problems;
  const int64_t clusters = problems * shape.clusters;
  const int64_t slots = output_slots(shape, tiling);
  frames = {arena.take<double>(problems * shape.dims),   arena.take<float>(problems * shape.dims),
            arena.take<uint16_t>(problems * shape.dims), arena.take<double>(problems),
            arena.take<kernels::BoundTerms>(problems),   arena.take<kernels::CentroidReduction>(problems)};
  tiles = arena.take<std::byte>(problems * tiling.problem_tiles * tiling.format.bytes());
  if (tiling.has_allowances) {
    allowances = {arena.take<kernels::CentroidSize>(problems * tiling.problem_tiles * tiling.format.centroids),
                  arena.take<float>(problems)};
  }
  if (shape.iterates) {
    cluster_terms = arena.take<double2>(clusters);
    change_keys = problems * kernels::ChangeKeys{shape.clusters, tiling.pairs_changes}.per_problem();
    counters = arena.take<int32_t>(change_keys);
    cursors = arena.take<int32_t>(change_keys + 1);
    sort_scratch = arena.take<std::byte>(static_cast<int64_t>(kernels::radix_sort_scratch(shape.block_rows)));
  }
  if (tiling.settles_in_float)
    float_centroids = {arena.take<float>(clusters * shape.dims), arena.take<float>(clusters)};
  if (tiling.finds_twins) {
    twin_slots = static_cast<int32_t>(std::bit_ceil(4U * shape.clusters));
    twin_table = arena.take<uint64_t>(problems * twin_slots);
    twins = arena.take<int32_t>(clusters);
  }
  if (tiling.most_movers > 0 || shape.nearest > 0) rounded = arena.take<uint16_t>(clusters * round_up(shape.dims, 8));
  if (tiling.most_movers > 0) {
    skip_plan = arena.take<kernels::SkipPlan>(1);
    drifts = arena.take<float>(clusters);
    movers = arena.take<int32_t>(tiling.most_movers);
    mover_tiles = arena.take<std::byte>(int64_t{tiling.most_movers / tiling.format.centroids} * tiling.format.bytes());
    list = arena.take<int32_t>(shape.block_rows);
  }
  if (shape.nearest > 0) {
    const int64_t threads = int64_t{shape.block_rows} * tiling.least_splits * 4;
    filtered.grids = {arena.take<int4>(4 * threads), arena.take<int4>(threads)};
  } else {
    filtered.picks = arena.take<int32_t>(slots);
    filtered.candidates = arena.take<uint32_t>(4 * slots + 2);
    filtered.masks_groups = tiling.filter == Filter::few;
    filtered.scores = arena.take<float2>(tiling.least_splits > 1 ? slots : lesser(slots, kSlotsToFillTheCard));
  }
  Arena in_its_place = arena;
  if (tiling.search_depth > 0) search = {shape, tiling, arena};
  if (tiling.may_sketch) sketches = {shape, tiling, in_its_place};
  if (tiling.has_tree) tree = {shape, arena};
  bytes = greater(arena.used(), in_its_place.used());
}

}  // namespace flashkmeans::gpu
