// What the device does for a search, one call at a time.
#pragma once

#include <optional>

#include "base/principal_axes.hpp"
#include "cuda/device.hpp"
#include "cuda/search/costs.hpp"
#include "cuda/search/grouping.hpp"
#include "cuda/workspace.hpp"

namespace flashkmeans::gpu {

/// All that is chosen for a set of centroids. It stays valid when they move, and only serves less well.
struct SearchLayout {
  PrincipalAxes axes;
  double global_scale = 1;
  double local_scale = 1;
  Grouping grouping = {};
  SearchMethod method = {};
  std::vector<float> code_axes = {};  ///< If the method has codes.
};

class SearchSteps {
 public:
  SearchSteps(CudaDevice& on, const engine::Model& of, const Tiling& with, const Workspace& space,
              const engine::Block& block, const kernels::RowStates& states)
      : device(on),
        model(of),
        tiling(with),
        rows(block.rows),
        space_(space),
        states_(states),
        ceilings_(block.ceilings) {}

  /// These wait for the device.
  [[nodiscard]] std::vector<kernels::RowSample> sample_rows(int32_t centroids) const;
  [[nodiscard]] std::vector<double> sample_centroids(int64_t count) const;
  [[nodiscard]] std::vector<kernels::NearestGroup> nearest_groups(const SearchLayout& layout) const;
  /// In the local scale, and padded.
  [[nodiscard]] std::vector<double> group_centres(const SearchLayout& layout) const;
  /// Follows `pack_groups`, and fills in what the layout's method leaves of some rows.
  void try_method(SearchLayout& layout) const;

  void load_axes(const SearchLayout& layout) const;
  void load_groups(const SearchLayout& layout) const;
  /// Follows `load_groups`, and any move of the centroids.
  void pack_groups(const SearchLayout& layout) const;
  /// Follows the three above, and any change of method.
  void begin(const SearchLayout& layout) const;
  /// Follows any later `pack_groups`.
  void project_centroids(const SearchLayout& layout) const;
  /// Decides the rows that `filter` would score, and leaves it a list of those that it could not.
  void run(const SearchLayout& layout, kernels::FilterArgs& filter) const;

  [[nodiscard]] bool has_ceilings() const { return ceilings_ != nullptr; }

  CudaDevice& device;
  const engine::Model& model;
  const Tiling& tiling;
  const RowBlock& rows;

 private:
  [[nodiscard]] kernels::SearchArgs arguments(const SearchLayout& layout) const;
  [[nodiscard]] kernels::PackGroupsArgs packing(const SearchLayout& layout) const;
  void mark_pairs(const SearchLayout& layout, const kernels::SearchArgs& args) const;

  template <class T>
  void upload(T* to, const std::vector<T>& values) const {
    device.copy(to, values.data(), values.size() * sizeof(T), engine::Lane::compute);
  }
  template <class T>
  void download(T* to, const T* from, int64_t count) const {
    device.copy(to, from, count * sizeof(T), engine::Lane::compute);
    device.synchronize(engine::Lane::compute);
  }

  const Workspace& space_;
  kernels::RowStates states_;
  const float* ceilings_;
};

}  // namespace flashkmeans::gpu
