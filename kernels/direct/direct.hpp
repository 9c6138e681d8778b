// Assignment on Hopper of 16-bit rows to centroids of the same type. The tensor cores take both as they are stored,
// so there is no frame, and one kernel does all the rest from one read of the rows.
#pragma once

#include "assign/tiles.hpp"
#include "base/arena.hpp"
#include "base/direct_assignment.hpp"
#include "base/exact_sum.hpp"
#include "common/launch.hpp"

namespace flashkmeans::kernels {

constexpr int kMostDirectGroups = 64;
constexpr int kMostDirectDepth = 512;  ///< Deeper rows do not fit in registers, and are read again for each group.
constexpr int kDirectSlab = 192;

/// The centroids are a tile for each slab of dimensions of each group. A group's biases are in its first tile.
struct DirectWorkspace {
  TileFormat format;
  int32_t groups;
  int32_t slabs;
  std::byte* tiles;
  WideSum* inertia;
  int32_t* gave_up;
  size_t bytes;

  /// Without memory it only measures.
  DirectWorkspace(const RowBlock& centroids, void* memory)
      : format{kGroupCentroids, depth_for(centroids.dims), true},
        groups(ceil_div(centroids.longest, kGroupCentroids)),
        slabs(ceil_div(centroids.dims, format.depth)) {
    Arena arena(memory);
    tiles = arena.take<std::byte>(int64_t{centroids.problems} * tile_count() * format.bytes());
    inertia = arena.take<WideSum>(centroids.problems);
    gave_up = arena.take<int32_t>(1);
    bytes = arena.used();
  }

  FK_PORTABLE static constexpr int step_for(int dims) { return dims <= 128 ? 32 : dims <= 256 ? 64 : 128; }
  static constexpr int depth_for(int dims) {
    return dims > kMostDirectDepth ? kDirectSlab : round_up(dims, step_for(dims));
  }
  [[nodiscard]] FK_PORTABLE int32_t tile_count() const { return groups * slabs; }
  [[nodiscard]] FK_PORTABLE std::byte* tile(int32_t problem, int32_t index) const {
    return tiles + (int64_t{problem} * tile_count() + index) * format.bytes();
  }
  [[nodiscard]] FK_PORTABLE float& bias(int32_t problem, int32_t centroid) const {
    std::byte* first = tile(problem, centroid / kGroupCentroids * slabs);
    return reinterpret_cast<float*>(first + format.operand_bytes())[centroid % kGroupCentroids];
  }
};

/// Fills the tiles and the float64 centroids, and clears the totals. An invalid centroid's bias is NaN.
void pack_stored(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);
/// Rows and centroids start on 16-byte boundaries, and their dimensions are a multiple of 8. `accumulation` is as in
/// `BoundTerms`.
void label_stored(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space, float accumulation);
void round_inertia(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);

}  // namespace flashkmeans::kernels
