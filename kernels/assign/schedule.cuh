#pragma once

#include "assign/assign.hpp"

namespace flashkmeans::kernels {

/// The thread blocks that a filter needs, `per_multiprocessor` at a time. Each keeps to one split of the centroids.
inline dim3 filter_grid(const Launch& launch, const FilterArgs& args, int tile_rows, int per_multiprocessor) {
  const int64_t row_tiles = int64_t{ceil_div(args.rows.longest, tile_rows)} * args.rows.problems;
  const int64_t at_once = greater(1, launch.multiprocessors * per_multiprocessor / args.splits);
  // Many splits do not divide the card evenly. More blocks than fit then keep it busy, wave after wave.
  const auto turns = [&](int64_t blocks) {
    return ceil_div<int64_t>(blocks * args.splits, launch.multiprocessors * per_multiprocessor) *
           ceil_div(row_tiles, blocks);
  };
  int64_t best = lesser(row_tiles, at_once);
  for (int64_t blocks = at_once + 1; args.splits > 8 && blocks <= lesser<int64_t>(row_tiles, 64); ++blocks) {
    if (turns(blocks) * 33 < turns(best) * 32) best = blocks;
  }
  return {static_cast<unsigned>(best), static_cast<unsigned>(args.splits)};
}

/// The centroid tiles of this thread block. There are none if the launch has nothing to do.
struct SplitShare {
  int32_t split;
  int32_t tiles;

  __device__ explicit SplitShare(const FilterArgs& args) : split(static_cast<int32_t>(blockIdx.y)) {
    tiles = lesser(args.split_tiles, args.problem_tiles - split * args.split_tiles);
    if (args.skip != nullptr && args.list == nullptr) {
      tiles = args.skip->active != 0 ? ceil_div(args.skip->movers, args.format.centroids) : 0;
    }
  }

  /// The places from the share's first on that may hold a centroid.
  [[nodiscard]] __device__ int32_t places(const FilterArgs& args) const {
    return args.clusters - split * args.split_tiles * args.format.centroids;
  }

  [[nodiscard]] __device__ const std::byte* first_tile(const FilterArgs& args, int32_t problem) const {
    return args.tiles + (int64_t{problem} * args.problem_tiles + split * args.split_tiles) * args.format.bytes();
  }
};

/// Walks this thread block's tiles of `kRows` rows: every so many, through all problems that are running.
template <int kRows>
class RowTiles {
 public:
  int32_t problem = 0;
  int32_t first = 0;
  int32_t end = 0;

  __device__ explicit RowTiles(const FilterArgs& args)
      : args_(args),
        listed_(args.list != nullptr && args.skip->active != 0),
        tile_(static_cast<int32_t>(blockIdx.x - gridDim.x)) {}

  __device__ __forceinline__ bool next() {
    const auto step = static_cast<int32_t>(gridDim.x);
    const int32_t problem_tiles = ceil_div(args_.rows.longest, kRows);
    first += step * kRows;
    for (tile_ += step; first >= end; tile_ += step) {
      problem += tile_ / problem_tiles;
      tile_ %= problem_tiles;
      if (problem >= args_.rows.problems) return false;
      first = args_.rows.begin(problem) + tile_ * kRows;
      end = listed_ ? args_.skip->listed : args_.rows.end(problem);
      if (is_passed_over(args_.status, problem)) end = 0;
      if (first < end) break;
      tile_ += (problem_tiles - 1 - tile_) / step * step;  // The problem has no more for this block.
    }
    return true;
  }

  [[nodiscard]] __device__ bool is_listed() const { return listed_; }
  [[nodiscard]] __device__ bool has(int32_t place) const { return first + place < end; }

  /// Places past the end repeat the last row.
  [[nodiscard]] __device__ int32_t row(int32_t place) const {
    const int32_t position = lesser(first + place, end - 1);
    return listed_ ? args_.list[position] : position;
  }

 private:
  const FilterArgs& args_;
  bool listed_;

  int32_t tile_;
};

}  // namespace flashkmeans::kernels
