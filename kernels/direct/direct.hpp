// Assignment on Hopper of 16-bit rows to centroids of the same type. The tensor cores take the rows as they are stored
// and the centroids less a centre that leaves them exact, so nothing is rounded and the rows need no pass of their own.
#pragma once

#include "assign/bound.hpp"
#include "assign/tiles.hpp"
#include "base/arena.hpp"
#include "base/direct_assignment.hpp"
#include "base/exact_sum.hpp"
#include "common/launch.hpp"

namespace flashkmeans::kernels {

constexpr int kMostDirectGroups = 64;
constexpr int kMostDirectDepth = 512;  ///< Deeper rows do not fit in registers.
constexpr int kMostDirectDims = 4096;

/// The greatest power of two, up to 16, that divides the address and the length in bytes of each of these 16-bit rows.
FK_PORTABLE int alignment_of(const RowBlock& rows) {
  const auto bits =
      reinterpret_cast<uintptr_t>(rows.values) | 2 * (rows.dims | rows.row_stride | rows.problem_skew) | 16;
  return static_cast<int>(bits & -bits);
}

/// A centroid's part in the partial sums of its scores. Both are 0 if it is not scored.
struct alignas(8) StoredSize {
  float half_square;  ///< Less the centre. NaN if it is invalid.
  float folded;       ///< At least the sum of its products with the centre, each without its sign.

  [[nodiscard]] FK_PORTABLE bool is_valid() const { return half_square < INFINITY; }
  [[nodiscard]] FK_PORTABLE bool is_centred() const { return folded > 0; }
};

/// The centroids are a tile for each slab of dimensions of each batch of groups. A batch's first tile has its biases.
struct DirectWorkspace {
  /// Rows that are deep or not aligned are scored a slab at a time. Others are one slab, and their batches one group.
  bool in_slabs;
  TileFormat format;
  int32_t batches;
  int32_t slabs;
  float accumulation;  ///< As in `BoundTerms`.
  std::byte* tiles;
  uint16_t* centres;  ///< Written only where they are not zero.
  StoredSize* sizes;
  uint32_t* rivals;  ///< In slabs: four words for each row, of which only those of `kTied` rows are written.
  WideSum* inertia;
  int32_t* gave_up;
  size_t bytes;

  /// Without memory it only measures.
  DirectWorkspace(const DirectAssignment& work, float units_per_step, void* memory)
      : in_slabs(work.rows.dims > kMostDirectDepth ||
                 lesser(alignment_of(work.rows), alignment_of(work.centroids)) < 16),
        format(in_slabs ? slab_format(batch_groups(ceil_div(work.centroids.longest, kGroupCentroids)), work.rows.dims)
                        : TileFormat{kGroupCentroids, depth_for(work.rows.dims), true}),
        batches(ceil_div(work.centroids.longest, format.centroids)),
        slabs(ceil_div(work.rows.dims, format.depth)),
        accumulation(accumulation_error(padded_dims() / 16, units_per_step)) {
    const int64_t problems = work.rows.problems;
    Arena arena(memory);
    tiles = arena.take<std::byte>(problems * tile_count() * format.bytes());
    centres = arena.take<uint16_t>(problems * padded_dims());
    sizes = arena.take<StoredSize>(problems * work.centroids.longest);
    rivals = arena.take<uint32_t>(in_slabs ? int64_t{4} * work.rows.rows : 0);
    inertia = arena.take<WideSum>(problems);
    gave_up = arena.take<int32_t>(1);
    bytes = arena.used();
  }

  FK_PORTABLE static constexpr int step_for(int dims) { return dims <= 128 ? 32 : dims <= 256 ? 64 : 128; }
  static constexpr int depth_for(int dims) { return round_up(dims, step_for(dims)); }
  /// Rows are read again for each batch, so batches are as large as registers allow, or smaller if that pads less.
  static constexpr int batch_groups(int groups) {
    return groups <= 4 ? groups : round_up(groups, 3) < round_up(groups, 4) ? 3 : 4;
  }
  /// Small batches leave registers for deeper slabs, and so for more reads in flight.
  static constexpr TileFormat slab_format(int groups, int dims) {
    return {groups * kGroupCentroids, groups <= 2 && dims > 64 ? 128 : 64, true};
  }

  [[nodiscard]] FK_PORTABLE int32_t padded_dims() const { return slabs * format.depth; }
  [[nodiscard]] FK_PORTABLE int32_t tile_count() const { return batches * slabs; }
  [[nodiscard]] FK_PORTABLE std::byte* tile(int32_t problem, int32_t index) const {
    return tiles + (int64_t{problem} * tile_count() + index) * format.bytes();
  }
  [[nodiscard]] FK_PORTABLE uint16_t* centre(int32_t problem) const { return centres + problem * padded_dims(); }
};

/// Fills the tiles, the centres, the sizes and the float64 centroids, and clears the totals.
void pack_stored(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);

/// For whole rows: all outputs but the rounded inertia.
void label_stored(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);

/// The label of a row that has several candidates, between `score_slabs` and `settle_slabs`.
constexpr int32_t kTied = -2;
void score_slabs(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);
/// If there are to be totals, a row that cannot be labelled gets the label 0, and the work is given up.
void settle_slabs(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);

void round_inertia(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);

}  // namespace flashkmeans::kernels
