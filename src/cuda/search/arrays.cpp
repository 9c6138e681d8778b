#include "cuda/search/arrays.hpp"

#include <algorithm>

#include "base/principal_axes.hpp"
#include "cuda/search/grouping.hpp"

namespace flashkmeans::gpu {

SearchArrays::SearchArrays(const engine::Shape& shape, const Tiling& tiling, Arena& arena) {
  const int64_t most_groups = round_up(Grouping::most_groups(shape.clusters), kernels::kSweepTile);
  const int64_t cells = round_up(Grouping::most_cells(shape.clusters), kernels::kGroupCells);
  const int64_t places = cells * kernels::kCellPlaces;
  const int64_t dims = round_up(shape.dims, kernels::kChunkDims);
  const int64_t pieces = tiling.search_depth / 8;

  // With fewer slots, a group would meet too few rows at a time.
  const int64_t slot_bytes = (most_groups + cells) / 8 + 16 * pieces + 256;
  const int64_t fewest = std::clamp<int64_t>((int64_t{1} << 30) / slot_bytes, 1 << 13, 1 << 15);
  const int64_t affordable = std::max(fewest, std::min<int64_t>(128 * shape.rows, 1 << 29) / slot_bytes);
  slots.capacity =
      static_cast<int32_t>(round_up<int64_t>(std::min<int64_t>(shape.block_rows, affordable), kernels::kSlotMultiple));
  slots.projected = arena.take<uint4>(slots.capacity * pieces);
  slots.contests = arena.take<kernels::Contest>(slots.capacity);
  slots.entries = arena.take<kernels::ContestEntry>(int64_t{slots.capacity} * kernels::Contest::kMostEntries);
  slots.probed = arena.take<uint32_t>(Grouping::most_groups(shape.clusters) * slots.words());
  slots.marked = arena.take<uint32_t>(cells * slots.words());

  groups.first_cells = arena.take<int32_t>(most_groups + 1);
  groups.members = arena.take<int32_t>(places);
  groups.frame.centres = arena.take<double>(Grouping::most_groups(shape.clusters) * dims);
  groups.frame.float_centres = arena.take<float>(Grouping::most_groups(shape.clusters) * dims);
  groups.tiles = arena.take<uint4>(places * dims / 8);
  groups.biases = arena.take<float>(places);
  groups.terms = arena.take<kernels::BoundTerms>(most_groups);
  groups.radii = arena.take<float>(most_groups);

  projection.frame.centres = arena.take<double>(dims);
  projection.frame.float_centres = arena.take<float>(dims);
  projection.axes = arena.take<float>(dims * PrincipalAxes::kMost);
  projection.axis_tiles = arena.take<uint4>(dims * PrincipalAxes::kMost / 8);
  projection.centres = arena.take<uint4>(most_groups * pieces);
  projection.centroids = arena.take<uint4>(places * pieces);
  projection.for_wgmma = tiling.format.for_wgmma;

  samples = arena.take<kernels::RowSample>(kernels::SampleArgs::kRows);
  tally = arena.take<kernels::SearchTally>(1);
  left = arena.take<kernels::SkipPlan>(1);
  left_rows = arena.take<int32_t>(shape.block_rows);
}

size_t SearchArrays::host_bytes(const engine::Shape& shape, const Tiling& tiling) {
  if (tiling.search_depth == 0) return 0;
  return PrincipalAxes::heap_bytes(shape.clusters, shape.dims, tiling.search_depth) + size_t{32} * shape.clusters;
}

}  // namespace flashkmeans::gpu
