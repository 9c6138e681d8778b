// How negated fp16 centroids are laid out, so that a tile is one contiguous copy and a thread's vector load of a row
// is already its matrix fragment.
#pragma once

#include <cstddef>

#include "base/portable.hpp"

namespace flashkmeans::kernels {

/// Each of the four threads that share a row sees 16 of every 64 centroids: one *group* of 16 *columns*.
constexpr int kColumns = 16;
constexpr int kGroupCentroids = 64;
/// A group's number must fit in a byte, so larger sets are split.
constexpr int kMostSplitCentroids = 256 * kGroupCentroids;

/// The mma.sync filters take a group a *chunk* of dimensions at a time, and count in *pieces* of 16 bytes.
constexpr int kChunkDepth = 32;
constexpr int kChunkPieces = kGroupCentroids * kChunkDepth / 8;
constexpr int kBiasPieces = kGroupCentroids / 4;

FK_PORTABLE constexpr int centroid_at(int group, int thread, int column) {
  return group * kGroupCentroids + column / 4 * 16 + thread * 4 + column % 4;
}

/// A tile is `centroids` x `depth` operands, then a float bias for each centroid.
struct TileFormat {
  int32_t centroids = 0;
  int32_t depth = 0;  ///< Dimensions with padding: 8, 16, or a multiple of 32.
  bool for_wgmma = false;

  [[nodiscard]] FK_PORTABLE constexpr int32_t operand_bytes() const { return centroids * depth * 2; }
  [[nodiscard]] FK_PORTABLE constexpr int32_t bytes() const { return operand_bytes() + centroids * 4; }

  /// Of any centroid in these and the following tiles.
  [[nodiscard]] FK_PORTABLE float& bias(std::byte* tiles, int32_t centroid) const {
    return reinterpret_cast<float*>(tiles + int64_t{centroid / centroids} * bytes() +
                                    operand_bytes())[centroid % centroids];
  }

  /// The byte at which dimensions 2 * pair and 2 * pair + 1 of the tile's `centroid` lie.
  [[nodiscard]] FK_PORTABLE int32_t offset(int centroid, int pair) const {
    const int column = centroid % kGroupCentroids / 16 * 4 + centroid % 4;
    const int place = centroid / kGroupCentroids * kGroupCentroids + column / 2 * 8 + centroid / 4 % 4 * 2 + column % 2;
    // mma.sync: [32 dimensions][centroid][32 dimensions], which each lane reads a quarter of.
    if (!for_wgmma) return (pair / 16 * centroids + place) * 2 * lesser(depth, 32) + pair % 16 * 4;
    // wgmma: unswizzled 8 x 8 core matrices, [8 dimensions][centroid][8 dimensions].
    const int pairs_per_thread = depth == 16 ? 2 : 4;
    const int slice = pair / 16 * 4 + pair % pairs_per_thread;
    return (slice * centroids + place) * 16 + pair % 16 / pairs_per_thread * 4;
  }
};

}  // namespace flashkmeans::kernels
