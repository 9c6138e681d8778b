// Assignment on Hopper with no pass to prepare the rows. The tensor cores take 16-bit rows as they are *stored*, and
// centroids of the same type less a centre that leaves them exact. Float32 rows are *rounded* on their way to them.
#pragma once

#include "assign/bound.hpp"
#include "assign/tiles.hpp"
#include "base/arena.hpp"
#include "base/direct_assignment.hpp"
#include "base/exact_sum.hpp"
#include "common/launch.hpp"

namespace flashkmeans::kernels {

constexpr int kMostDirectGroups = 64;
constexpr int kMostDirectDims = 4096;
/// Sums that start afresh after so many dimensions stay small, and so do their errors.
constexpr int kRunDims = 256;
/// A frame is a scale, and from here on what is then added to each dimension.
constexpr int kFirstShift = 4;

/// Deeper stored rows do not fit in registers. Deeper rounded ones have too many ties to settle as they come.
constexpr int most_whole_dims(bool rounds) { return rounds ? 128 : 512; }

/// The greatest power of two, up to 16, that divides the address and the length in bytes of each of these rows.
FK_PORTABLE int alignment_of(const RowBlock& rows, int value_bytes = 2) {
  const auto bits =
      reinterpret_cast<uintptr_t>(rows.values) | value_bytes * (rows.dims | rows.row_stride | rows.problem_skew) | 16;
  return static_cast<int>(bits & -bits);
}

/// A centroid's part in the errors of its scores. Both are 0 if it is not scored.
struct alignas(8) OperandSize {
  float half_square;  ///< Of its operands. NaN if it is invalid.
  /// At least the sum of its products with the centre, each without its sign; or for rounded rows, |c - c'|.
  float excess;

  [[nodiscard]] FK_PORTABLE bool is_valid() const { return half_square < INFINITY; }
  [[nodiscard]] FK_PORTABLE bool is_centred() const { return excess > 0; }
};

/// The centroids are a tile for each slab of dimensions of each batch of groups. A batch's first tile has its biases.
struct DirectWorkspace {
  bool rounds;
  /// Rows that are deep or not aligned are scored a slab at a time. Others are one slab, and their batches one group.
  bool in_slabs;
  TileFormat format;
  int32_t batches;
  int32_t slabs;
  bool in_runs;        ///< Only small batches leave the shared memory for that.
  float accumulation;  ///< As in `BoundTerms`.
  std::byte* tiles;
  uint16_t* centres;  ///< Of stored rows. Written only where they are not zero.
  float* frames;      ///< Of rounded rows.
  OperandSize* sizes;
  uint32_t* rivals;  ///< In slabs: four words for each row, of which only those of `kTied` rows are written.
  WideSum* inertia;
  int32_t* gave_up;
  size_t bytes;

  /// Without memory it only measures.
  DirectWorkspace(const DirectAssignment& work, float units_per_step, void* memory)
      : rounds(work.rows.type == DType::f32),
        in_slabs(work.rows.dims > most_whole_dims(rounds) || !is_aligned(work.rows) || !is_aligned(work.centroids)),
        format(in_slabs ? slab_format(batch_groups(ceil_div(work.centroids.longest, kGroupCentroids)),
                                      work.rows.dims > 64 && !rounds)
                        : TileFormat{kGroupCentroids, depth_for(work.rows.dims), true}),
        batches(ceil_div(work.centroids.longest, format.centroids)),
        slabs(ceil_div(work.rows.dims, format.depth)),
        in_runs(format.centroids <= 2 * kGroupCentroids && padded_dims() > 4 * kRunDims),
        // docs/bound.md counts the steps of runs.
        accumulation(accumulation_error(in_runs ? 2 * kRunDims / 16 + 2 : padded_dims() / 16, units_per_step)) {
    const int64_t problems = work.rows.problems;
    Arena arena(memory);
    tiles = arena.take<std::byte>(problems * tile_count() * format.bytes());
    centres = arena.take<uint16_t>(rounds ? 0 : problems * padded_dims());
    frames = arena.take<float>(problems * frame_values());
    sizes = arena.take<OperandSize>(problems * work.centroids.longest);
    rivals = arena.take<uint32_t>(in_slabs ? int64_t{4} * work.rows.rows : 0);
    inertia = arena.take<WideSum>(problems);
    gave_up = arena.take<int32_t>(1);
    bytes = arena.used();
  }

  static bool is_aligned(const RowBlock& rows) {
    return alignment_of(rows, static_cast<int>(size_of(rows.type))) == 16;
  }
  FK_PORTABLE static constexpr int step_for(int dims) { return dims <= 128 ? 32 : dims <= 256 ? 64 : 128; }
  static constexpr int depth_for(int dims) { return round_up(dims, step_for(dims)); }
  /// Rows are read again for each batch, so batches are as large as registers allow, or smaller if that pads less.
  static constexpr int batch_groups(int groups) {
    return groups <= 4 ? groups : round_up(groups, 3) < round_up(groups, 4) ? 3 : 4;
  }
  /// Small batches leave registers for deeper slabs, and so for more reads in flight.
  static constexpr TileFormat slab_format(int groups, bool may_be_deep) {
    return {groups * kGroupCentroids, groups <= 2 && may_be_deep ? 128 : 64, true};
  }

  [[nodiscard]] FK_PORTABLE int32_t padded_dims() const { return slabs * format.depth; }
  [[nodiscard]] FK_PORTABLE int32_t tile_count() const { return batches * slabs; }
  [[nodiscard]] FK_PORTABLE std::byte* tile(int32_t problem, int32_t index) const {
    return tiles + (int64_t{problem} * tile_count() + index) * format.bytes();
  }
  [[nodiscard]] FK_PORTABLE uint16_t* centre(int32_t problem) const { return centres + problem * padded_dims(); }
  [[nodiscard]] FK_PORTABLE int32_t frame_values() const { return rounds ? kFirstShift + padded_dims() : 0; }
  [[nodiscard]] FK_PORTABLE float* frame(int32_t problem) const { return frames + problem * frame_values(); }
};

/// Fills the tiles, the centres or frames, the sizes and the float64 centroids, and clears the totals.
void pack_directly(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);

/// For whole rows: all outputs but the rounded inertia.
void label_whole_rows(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);

/// The label of a row that has several candidates, between `score_slabs` and `settle_slabs`.
constexpr int32_t kTied = -2;
void score_slabs(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);
/// If there are to be totals, a row that cannot be labelled gets the label 0, and the work is given up.
void settle_slabs(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);

void round_inertia(const Launch& launch, const DirectAssignment& work, const DirectWorkspace& space);

}  // namespace flashkmeans::kernels
