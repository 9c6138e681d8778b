#include "cuda/tree.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "update/update.hpp"

namespace flashkmeans::gpu {
namespace {

using kernels::Tree;

bool tree_pays(const engine::Shape& shape, const Card& card) {
  // By dimensions. Above so many centroids, the tree was quicker on uniform rows on an H100.
  constexpr std::array<int, Tree::kMostDims> kLogOfFewClusters = {8, 8, 11, 13, 14, 16, 18, 19};
  // From a count of instructions, for cards with a 32nd or a 64th of float32's speed.
  constexpr int64_t kSlowFloat64 = 16;
  const int64_t places = std::bit_ceil<uint32_t>(shape.clusters);
  const int64_t rows_to_repay_building = std::clamp<int64_t>((int64_t{1} << 33) / places, 1 << 15, 1 << 19);
  // Under the dot metric rows lie far from all centroids, and boxes rule out few of them.
  return shape.metric != Metric::dot && shape.rows > rows_to_repay_building &&
         places > (card.hopper ? 1 : kSlowFloat64) << kLogOfFewClusters.at(shape.dims - 1);
}

}  // namespace

bool uses_tree(const engine::Shape& shape, const Card& card) {
  const Tuning& tuning = shape.tuning;
  const bool asks_for_filter =
      tuning.kernel != Kernel::automatic || tuning.skipping == Switch::on || tuning.centroid_splits > 0;
  if (shape.search == Switch::off || asks_for_filter || shape.problems > 1 || shape.nearest > 0 ||
      shape.dims > Tree::kMostDims || shape.clusters > Tree::kMostClusters) {
    return false;
  }
  return shape.search == Switch::on || tree_pays(shape, card);
}

TreeArrays::TreeArrays(const engine::Shape& shape, Arena& arena) {
  nodes.dims = shape.dims;
  nodes.clusters = shape.clusters;
  nodes.leaves = static_cast<int32_t>(std::bit_ceil<uint32_t>(ceil_div(shape.clusters, Tree::kLeafPlaces)));
  const int64_t leaves = nodes.leaves;
  nodes.members = arena.take<int32_t>(nodes.places());
  nodes.points = arena.take<double>(int64_t{nodes.places()} * shape.dims);
  nodes.splits = arena.take<kernels::Split>(leaves);
  nodes.boxes = arena.take<kernels::Interval>(2 * leaves * shape.dims);
  nodes.firsts = arena.take<int32_t>(2 * leaves);
  scratch = {arena.take<uint8_t>(leaves), arena.take<uint64_t>(shape.clusters), arena.take<uint64_t>(shape.clusters),
             arena.take<std::byte>(static_cast<int64_t>(kernels::radix_sort_scratch(shape.clusters)))};
}

}  // namespace flashkmeans::gpu
