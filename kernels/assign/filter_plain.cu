// The filter for a card whose tensor cores are not to be trusted. Its float32 multiply-adds round to nearest, so 16 of
// them lose at most 8 of the units that `kAnyCardUnits` allows.
//
// Tile: 128 rows x 64 centroids, straight from the cache. A thread has the scores that `mma.sync` would give it.
#include "assign/filter_plain.hpp"
#include "assign/fragments.cuh"
#include "common/dependent_launch.cuh"

namespace flashkmeans::kernels {
namespace {

constexpr int kPlainRows = 128;

struct alignas(16) EightHalves {
  Half at[8];
};

template <Ending kEnding>
__global__ __launch_bounds__(2 * kPlainRows, 1) void filter_plain_kernel(const __grid_constant__ FilterArgs args) {
  ptx::take_turn();
  const SplitShare share(args);
  if (share.tiles == 0) return;
  const auto load = [](const void* values) { return bits_as<EightHalves>(*static_cast<const uint4*>(values)); };
  for (RowTiles<kPlainRows> work(args); work.next();) {
    const PairOfRows pair = load_pair(args, work, first_place());
    const std::byte* tile = share.first_tile(args, work.problem);
    ScoreGrid grid;
#pragma unroll 1
    for (int group = 0; group < share.tiles; ++group, tile += args.format.bytes()) {
      float scores[kGroupScores];
      start_scores(scores, reinterpret_cast<const float*>(tile + args.format.operand_bytes()), pair.offsets);
#pragma unroll 1
      for (int dim = 0; dim < args.rows.dims; dim += 8) {
        const EightHalves rows[2] = {load(args.rows.row<Half>(work.problem, pair.rows[0]) + dim),
                                     load(args.rows.row<Half>(work.problem, pair.rows[1]) + dim)};
#pragma unroll
        for (int column = 0; column < kColumns; ++column) {
          const int place = centroid_at(0, static_cast<int>(threadIdx.x) % 4, column);
          const EightHalves centroid = load(tile + TileFormat{kGroupCentroids, 32}.offset(place, dim / 2));
#pragma unroll
          for (int i = 0; i < 16; ++i) {
            float& score = scores[column / 2 * 4 + 2 * (i % 2) + column % 2];
            score = fmaf(to_float(rows[i % 2].at[i / 2]), to_float(centroid.at[i / 2]), score);
          }
        }
      }
      grid.add(scores, group, args.group_mask);
    }
    grid.end<kEnding>(args, work.problem, share.split, pair.own);
  }
}

}  // namespace

void filter_plain(const Launch& launch, const FilterArgs& args) {
  auto* kernel =
      args.out.grids.columns != nullptr ? filter_plain_kernel<Ending::grids> : filter_plain_kernel<Ending::picks>;
  launch_dependent(launch, kernel, {filter_grid(launch, args, kPlainRows, 1), 2 * kPlainRows}, args);
}

}  // namespace flashkmeans::kernels
