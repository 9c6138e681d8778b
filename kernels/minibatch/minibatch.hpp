#pragma once

#include "base/minibatch/steps.hpp"
#include "common/launch.hpp"

namespace flashkmeans::kernels {

void run_step(const Launch& launch, int64_t items, const minibatch::Step& step);

enum class CodeProduct {
  wgmma,
  mma,
  mma_unstaged,  ///< For cards with 64 KiB of shared memory.
  plain,         ///< Without tensor cores.
};

constexpr int kSearchTile = 128;

/// Up to `kSearchTile` pairs of one group.
struct alignas(16) PairTile {
  int32_t first;
  int32_t count;  ///< 0 past the last tile.
  int32_t begin;  ///< Of the group's candidates.
  int32_t end;
};

/// Pairs sorted by group, in no particular order within one.
struct SortedPairs {
  SortedPairs(void* scratch, int64_t pair_count);
  static int32_t most_tiles(int64_t pair_count, int32_t groups) {
    return static_cast<int32_t>(pair_count / kSearchTile + lesser<int64_t>(groups, pair_count));
  }

  int32_t* counts;
  int32_t* ranks;
  int32_t* pairs;
  PairTile* tiles;
  size_t bytes;
};

void sort_pairs(const Launch& launch, const minibatch::CentroidSearch& search, const SortedPairs& out);

void search_groups(const Launch& launch, const minibatch::GroupSearch& search, CodeProduct product);
/// `sorted` is needed only where the search has `probed`.
void search_centroids(const Launch& launch, const minibatch::CentroidSearch& search, const SortedPairs& sorted,
                      CodeProduct product);

}  // namespace flashkmeans::kernels
