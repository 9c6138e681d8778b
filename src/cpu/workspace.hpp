#pragma once

#include <optional>
#include <span>

#include "base/arena.hpp"
#include "cpu/search.hpp"

namespace flashkmeans::cpu {

/// What one thread works in.
struct Scratch {
  double* row;
  double* other_row;
  float* tiles;
  float* staging;
  std::span<int64_t> sum_cache;
};

/// The parts of `Model::workspace`. On null memory it only measures them.
class Workspace {
 public:
  Workspace(const Kernels& kernels, const engine::Shape& shape, int threads, void* memory)
      : kernels_(kernels), shape_(shape) {
    const int64_t tile_bytes = tile_steps(shape.dims) * kernels.tile_rows * int64_t{sizeof(float)};
    const int64_t tiles = std::max(kCachedBytes / tile_bytes, std::clamp<int64_t>(kWideBytes / tile_bytes, 1, 4));
    label_rows_ = static_cast<int32_t>(std::min<int64_t>(kMaxLabelRows, tiles * kernels.tile_rows));

    Arena arena(memory);
    const int64_t problems = shape.problems;
    bounds_ = arena.take<Bound>(problems);
    centres_ = arena.take<double>(problems * shape.dims);
    lengths_ = arena.take<float>(problems * shape.clusters);
    panels_ = arena.take<float>(problems * problem_panel_values());
    shifts = arena.take<double>(shape.iterates ? problems * shape.clusters : 0);
    explained = arena.take<double>(shape.iterates ? problems * shape.clusters : 0);

    Arena one_slot;
    cut_scratch(one_slot);
    slot_bytes_ = static_cast<int64_t>(one_slot.used());
    // Threads that the rows could never keep busy need no scratch.
    slots_ = static_cast<int>(std::clamp<int64_t>(shape.rows / kernels.tile_rows, 1, threads));
    scratch_ = arena.take<std::byte>(slots_ * slot_bytes_);
    search_.emplace(kernels, shape, slots_, label_rows_, arena);
    bytes_ = arena.used();
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] const Search& search() const { return *search_; }  // NOLINT(bugprone-unchecked-optional-access)
  [[nodiscard]] int slots() const { return slots_; }
  /// The most rows that a slot can label at once.
  [[nodiscard]] int32_t label_rows() const { return label_rows_; }

  [[nodiscard]] Filter filter(const double* centroids, int64_t problem) const {
    return {.clusters = shape_.clusters,
            .centroids = centroids + problem * shape_.clusters * shape_.dims,
            .bound = bounds_ + problem,
            .centre = centres_ + problem * shape_.dims,
            .lengths = lengths_ + problem * shape_.clusters,
            .panels = panels_ + problem * problem_panel_values()};
  }

  [[nodiscard]] Scratch scratch(int64_t slot) const {
    Arena arena(scratch_ + slot * slot_bytes_);
    return cut_scratch(arena);
  }

  /// For rows [first, end) of a problem.
  [[nodiscard]] LabelJob job(const engine::Model& model, const RowBlock& rows, int32_t problem, int32_t first,
                             int32_t end, int64_t slot, int32_t* labels) const {
    const Scratch own = scratch(slot);
    return {&rows,  problem, first,     end - first, filter(model.centroids, problem),
            labels, own.row, own.tiles, own.staging};
  }

  /// Each cluster's terms of the `IterationRecord`.
  double* shifts;
  double* explained;

 private:
  static constexpr int64_t kCachedBytes = 128 << 10;  // Of tiles, and of private sums: both stay in L2.
  static constexpr int64_t kWideBytes = 2 << 20;      // Wide rows leave L2, or each would read all centroids alone.
  static constexpr int64_t kUsualLimbs = 4;

  [[nodiscard]] int64_t problem_panel_values() const {
    return panel_count(kernels_, shape_.clusters) * panel_values(kernels_, shape_.dims);
  }

  Scratch cut_scratch(Arena& arena) const {
    const int64_t all_sums = shape_.iterates ? kUsualLimbs * (shape_.dims + 2) * shape_.clusters : 0;
    const int64_t cache_words = std::min(all_sums, kCachedBytes / int64_t{sizeof(int64_t)});
    Scratch scratch = {.row = arena.take<double>(shape_.dims),
                       .other_row = arena.take<double>(shape_.dims),
                       .tiles = arena.take<float>(label_rows_ * tile_steps(shape_.dims)),
                       .staging = arena.take<float>(kTransposedRows * tile_steps(shape_.dims)),
                       .sum_cache = {}};
    if (auto* cache = arena.take<int64_t>(cache_words)) scratch.sum_cache = {cache, static_cast<size_t>(cache_words)};
    return scratch;
  }

  const Kernels& kernels_;
  const engine::Shape& shape_;
  int32_t label_rows_;
  int slots_;
  int64_t slot_bytes_;
  size_t bytes_;
  Bound* bounds_;
  double* centres_;
  float* lengths_;
  float* panels_;
  std::byte* scratch_;
  std::optional<Search> search_;
};

}  // namespace flashkmeans::cpu
