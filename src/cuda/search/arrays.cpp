#include "cuda/search/arrays.hpp"

#include <algorithm>

#include "base/principal_axes.hpp"
#include "cuda/search/costs.hpp"
#include "cuda/search/grouping.hpp"

namespace flashkmeans::gpu {

SearchArrays::SearchArrays(const engine::Shape& shape, const Tiling& tiling, Arena& arena) {
  const int64_t most_groups = round_up(Grouping::most_groups(shape.clusters), kernels::kSweepTile);
  const int64_t cells = round_up(Grouping::most_cells(shape.clusters), kernels::kGroupCells);
  const int64_t places = cells * kernels::kCellPlaces;
  const int64_t dims = kernels::padded_dims(shape.dims);
  const SearchMethod deepest = {tiling.search_depth};
  const int64_t pieces = deepest.projected_depth() / 8;
  const int64_t code_pieces = deepest.is_coded() ? deepest.depth / 16 : 0;

  // With fewer slots, a group would meet too few rows at a time, and kernels would spend long on their last blocks.
  constexpr int64_t kContestBytes =
      4 + sizeof(kernels::Contest) + kernels::Contest::kMostEntries * sizeof(kernels::ContestEntry);
  const int64_t slot_bytes = (most_groups + cells) / 8 + 16 * (pieces + code_pieces) + kContestBytes;
  const int64_t fewest = std::clamp<int64_t>((int64_t{1} << 30) / slot_bytes, 1 << 13, 1 << 15);
  const int64_t most_bytes = std::clamp<int64_t>(4 * places * dims, 3 << 28, int64_t{1} << 31);
  const int64_t for_rows = shape.rows * (64 + shape.dims * size_of(shape.type) / 2);
  const int64_t affordable = std::max(fewest, std::min(std::max(for_rows, 4 * places * dims), most_bytes) / slot_bytes);
  slots.capacity =
      static_cast<int32_t>(round_up<int64_t>(std::min<int64_t>(shape.block_rows, affordable), kernels::kSlotMultiple));
  slots.projected = arena.take<uint4>(slots.capacity * pieces);
  slots.codes = arena.take<uint4>(slots.capacity * code_pieces);
  slots.limits = arena.take<int32_t>(slots.capacity);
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
  const int64_t columns = round_up(deepest.depth, kernels::kCellPlaces);
  for (kernels::Axes* axes : {&projection.axes, &codes.axes}) {
    axes->values = arena.take<float>(dims * columns);
    axes->tiles = arena.take<uint4>(dims * columns / 8);
  }
  projection.centres = arena.take<uint4>(most_groups * pieces);
  // Only one of the two is swept.
  codes.centroids = projection.centroids = arena.take<uint4>(places * deepest.swept_bytes() / 16);
  codes.residual = arena.take<float>(1);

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
