// Labels rows from the float32 filter's scores in a projection. docs/search.md describes it, and docs/bound.md proves
// it.
#pragma once

#include "base/arena.hpp"
#include "cpu/filter.hpp"
#include "engine/backend/ops.hpp"

namespace flashkmeans::cpu {

/// The search's part of a workspace.
class Search {
 public:
  /// Takes nothing if this shape is never searched.
  Search(const Kernels& kernels, const engine::Shape& shape, int slots, int label_rows, Arena& arena);
  /// Whether a shape may be searched if its blocks have `kFewestBlockRows`.
  static bool may_pay(const engine::Shape& shape);
  /// A plan with smaller blocks is short of memory, and is spared the search's.
  static constexpr int32_t kFewestBlockRows = 512;

  [[nodiscard]] size_t heap_bytes() const;
  void note_centroids(engine::Visit visit) const;
  /// Returns whether to search. `job` has scratch, and all rows of a block.
  [[nodiscard]] bool prepare(ThreadPool& pool, const LabelJob& job) const;
  /// `guesses` may be null. Returns how many float64 distances it took, and gives up on the labels past `most`.
  int64_t label(const LabelJob& job, int64_t slot, const int32_t* guesses, int64_t most = INT64_MAX) const;

 private:
  enum class Centroids { unseen, moved, projected };
  struct State {
    Centroids centroids;
    int32_t depth;  ///< Axes, and one for the length that they leave. 0: no search.
    Bound bound;
  };
  struct RowTerms {
    double square;  ///< Of the projected row.
    double error;   ///< What the projections' rounding adds to a distance, beyond a share of it.
  };

  [[nodiscard]] std::vector<int> affordable_depths(int threads) const;
  [[nodiscard]] double trial_cycles(const LabelJob& job) const;
  void plan(ThreadPool& pool, const LabelJob& job) const;
  void project_centroids(ThreadPool& pool, const Filter& filter) const;
  void project_tile(const LabelJob& job, int base, float* projected, RowTerms* terms) const;
  [[nodiscard]] Filter projected_filter() const;

  const Kernels& kernels_;
  const engine::Shape& shape_;
  int most_depth_ = 0;
  int64_t slot_values_ = 0;
  State* state_ = nullptr;
  float* axes_ = nullptr;  ///< [dim][axis]
  float* axis_panels_ = nullptr;
  float* panels_ = nullptr;
  float* tiles_ = nullptr;  ///< For each slot.
};

}  // namespace flashkmeans::cpu
