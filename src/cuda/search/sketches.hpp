// What the device does to filter wide rows as sketches.
#pragma once

#include <functional>

#include "base/arena.hpp"
#include "cuda/device.hpp"
#include "cuda/search/costs.hpp"
#include "sketch/sketch.hpp"

namespace flashkmeans::gpu {

struct Workspace;

/// They take the place of the search's arrays.
struct SketchArrays {
  SketchArrays() = default;
  SketchArrays(const engine::Shape& shape, const Tiling& tiling, Arena& arena);

  kernels::SketchAxes axes;
  std::byte* tiles = nullptr;
  float* remainders = nullptr;
  kernels::BoundTerms* terms = nullptr;
  uint4* rows = nullptr;
  kernels::PackedNorms* norms = nullptr;
  kernels::PackedNorms* trial_norms = nullptr;
  kernels::SkipPlan* left = nullptr;
  int32_t* left_rows = nullptr;
};

class SketchSteps {
 public:
  using FullFilter = std::function<void(const kernels::FilterArgs&)>;

  /// `full_filter(filter)` is how all rows would be filtered in full, in one split.
  SketchSteps(CudaDevice& device, const engine::Model& model, const Tiling& tiling, const Workspace& space,
              const kernels::FilterArgs& filter, FullFilter full_filter)
      : device_(device),
        model_(model),
        tiling_(tiling),
        space_(space),
        filter_(filter),
        full_filter_(std::move(full_filter)) {}

  void choose_axes() const;
  /// Follows `choose_axes`, and any move of the centroids.
  void sketch_centroids() const;
  /// Follows that, and waits for the device. It overwrites the rows' sketches.
  [[nodiscard]] SketchTrial try_some_rows() const;

  void sketch_all_rows() const { sketch_rows(filter_); }
  /// Those that `filter` would score.
  void sketch_rows(const kernels::FilterArgs& filter) const;
  /// Filters the rows that `filter` would, and leaves it one split and a list of those with too many candidates.
  void run(kernels::FilterArgs& filter) const;

 private:
  [[nodiscard]] kernels::FramedCentroids centroids() const;
  /// Returns `full` for the rows that are left.
  [[nodiscard]] kernels::FilterArgs filter_sketches(const kernels::FilterArgs& full) const;

  CudaDevice& device_;
  const engine::Model& model_;
  const Tiling& tiling_;
  const Workspace& space_;
  kernels::FilterArgs filter_;
  FullFilter full_filter_;
};

}  // namespace flashkmeans::gpu
