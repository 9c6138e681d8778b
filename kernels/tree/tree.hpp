// A k-d tree over the centroids of one problem, which labels rows of very few dimensions without any filter.
// All of it is float64. docs/bound.md has the proof.
#pragma once

#include "common/launch.hpp"

namespace flashkmeans::kernels {

struct alignas(16) Interval {
  double low;
  double high;
};

/// Where a node's left child ends and its right child begins along one axis. They may overlap.
struct alignas(16) Split {
  static constexpr uint64_t kAxisMask = 7;

  double left_high;  ///< Raised a little, since its last bits hold the axis.
  double right_low;

  FK_PORTABLE static Split of(int axis, double left_high, double right_low) {
    const double raised = left_high + (fabs(left_high) * 0x1p-48 + 0x1p-1000);
    return {bits_as<double>((bits_as<uint64_t>(raised) & ~kAxisMask) | axis), right_low};
  }
  [[nodiscard]] FK_PORTABLE int axis() const { return static_cast<int>(bits_as<uint64_t>(left_high) & kAxisMask); }
};

/// A complete binary tree. Node 1 is the root, and node n has the children 2n and 2n + 1. The centroids fill the
/// leaves' places from the left.
struct Tree {
  static constexpr int kMostDims = Split::kAxisMask + 1;
  static constexpr int kMostClusters = 1 << 24;
  static constexpr int kLeafPlaces = 4;

  int32_t dims = 0;
  int32_t clusters = 0;
  int32_t leaves = 0;          ///< A power of two, and so the number of the first leaf.
  int32_t* members = nullptr;  ///< Each place's centroid.
  double* points = nullptr;    ///< Each place's values; infinite if it has no centroid.
  Split* splits = nullptr;     ///< For each node that is not a leaf.
  Interval* boxes = nullptr;   ///< `dims` for each node.
  int32_t* firsts = nullptr;   ///< For each node, the place of its centroid of the lowest index.

  [[nodiscard]] FK_PORTABLE int32_t places() const { return leaves * kLeafPlaces; }
};

struct TreeScratch {
  uint8_t* axes = nullptr;  ///< For each node that is not a leaf.
  uint64_t* keys = nullptr;
  uint64_t* spare_keys = nullptr;  ///< Both have one for each centroid.
  void* sort = nullptr;            ///< `radix_sort_scratch` of that many.
};

void build_tree(const Launch& launch, const Tree& tree, const TreeScratch& scratch, const double* centroids);

/// Gives every row a `decided` pick.
void walk_tree(const Launch& launch, const Tree& tree, const RowBlock& rows, const RunStatus* status, int32_t* picks);

}  // namespace flashkmeans::kernels
