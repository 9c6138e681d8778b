// Builds the tree: level by level, each node's centroids are sorted along the axis where they spread most. Large nodes
// go through CUB's radix sort, and then a thread block finishes each subtree. The boxes are fitted afterwards, so the
// order only decides how long a walk takes.
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "tree/tree.hpp"
#include "update/update.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 1024;
constexpr int kSubtreePlaces = 2048;
constexpr int kSamples = 16;
/// Of a key, in a large node. Eight more cost another pass of the radix sort.
constexpr int kSortedBits = 40;
constexpr uint64_t kNoCentroid = ~uint64_t{0};

/// What a node's centroids are sorted by: their values on an axis, less one of them, which keeps the digits that
/// differ.
struct Ruler {
  double origin;
  int axis;
};

/// A sort key has a position on a ruler in its upper bits, and the centroid's index in the lower ones.
struct Builder {
  Tree tree;
  uint8_t* axes;
  const double* centroids;
  int index_bits;

  [[nodiscard]] __device__ int32_t index_of(uint64_t key) const {
    return static_cast<int32_t>(key & ((uint64_t{1} << index_bits) - 1));
  }

  [[nodiscard]] __device__ double value(int32_t index, int axis) const { return centroids[index * tree.dims + axis]; }

  /// Without keys the centroids are in their own order.
  [[nodiscard]] __device__ int32_t index_at(const uint64_t* keys, int32_t place) const {
    return keys != nullptr ? index_of(keys[place]) : place;
  }

  /// Leaves the first `free_bits` zero.
  [[nodiscard]] __device__ uint64_t key(int32_t index, Ruler ruler, int free_bits) const {
    const auto bits = bits_as<int64_t>(value(index, ruler.axis) - ruler.origin);
    const auto ascending = static_cast<uint64_t>(bits < 0 ? ~bits : bits | INT64_MIN);
    return ascending >> (free_bits + index_bits) << index_bits | index;
  }

  /// Takes the widest interquartile range, which a few outliers do not sway. The whole warp calls it together, each
  /// `kSamples` lanes for one node.
  [[nodiscard]] __device__ Ruler choose_ruler(const uint64_t* keys, int32_t first, int32_t count) const {
    const int lane = static_cast<int>(threadIdx.x) % kSamples;
    const int32_t index = index_at(keys, first + (2 * lane + 1) * count / (2 * kSamples));
    Ruler best = {0, 0};
    double widest = -1;
    for (int axis = 0; axis < tree.dims; ++axis) {
      double own = value(index, axis);
#pragma unroll
      for (int run = 2; run <= kSamples; run *= 2) {
#pragma unroll
        for (int stride = run / 2; stride > 0; stride /= 2) {
          const double other = __shfl_xor_sync(kWholeWarp, own, stride == run / 2 ? run - 1 : stride);
          if ((other < own) == ((lane & stride) == 0)) own = other;
        }
      }
      const auto ranked = [&](int rank) { return __shfl_sync(kWholeWarp, own, rank, kSamples); };
      const double spread = ranked(kSamples - kSamples / 4) - ranked(kSamples / 4 - 1);
      const double median = ranked(kSamples / 2);
      if (spread > widest) best = {median, axis};
      widest = fmax(widest, spread);
    }
    return best;
  }

  __device__ void fit_leaf(int32_t node, int axis) const {
    const int32_t begin = (node - tree.leaves) * Tree::kLeafPlaces;
    Interval box = {INFINITY, -INFINITY};
    int32_t first = begin;
    for (int32_t place = begin; place < lesser(begin + Tree::kLeafPlaces, tree.clusters); ++place) {
      const double at = tree.points[place * tree.dims + axis];
      box = {fmin(box.low, at), fmax(box.high, at)};
      if (tree.members[place] < tree.members[first]) first = place;
    }
    tree.boxes[node * tree.dims + axis] = box;
    if (axis == 0) tree.firsts[node] = first;
  }

  __device__ void fit_parent(int32_t node, int axis) const {
    const Interval left = tree.boxes[2 * node * tree.dims + axis];
    const Interval right = tree.boxes[(2 * node + 1) * tree.dims + axis];
    const int32_t firsts[] = {tree.firsts[2 * node], tree.firsts[2 * node + 1]};
    tree.boxes[node * tree.dims + axis] = {fmin(left.low, right.low), fmax(left.high, right.high)};
    if (axis != axes[node]) return;
    tree.splits[node] = Split::of(axis, left.high, right.low);
    tree.firsts[node] = tree.members[firsts[1]] < tree.members[firsts[0]] ? firsts[1] : firsts[0];
  }

  /// The whole block fits the `widest` nodes of one level below `root`, and then each level up to the root.
  __device__ void fit_levels(int32_t root, int32_t widest) const {
    for (int32_t nodes = widest; nodes > 0; nodes /= 2) {
      __syncthreads();
      for (auto item = static_cast<int>(threadIdx.x); item < nodes * tree.dims; item += kThreads) {
        const int32_t node = root * nodes + item / tree.dims;
        node < tree.leaves ? fit_parent(node, item % tree.dims) : fit_leaf(node, item % tree.dims);
      }
    }
  }
};

/// Keys that keep each centroid within its node of this level.
__global__ __launch_bounds__(kThreads, 1) void tree_keys_kernel(const __grid_constant__ Builder builder, int level,
                                                                const uint64_t* keys, uint64_t* out) {
  ptx::take_turn();
  const Tree& tree = builder.tree;
  const auto place = static_cast<int32_t>(blockIdx.x * kThreads + threadIdx.x);
  const int32_t size = tree.places() >> level;
  const int32_t node = place / size;
  const Ruler ruler = builder.choose_ruler(keys, node * size, lesser(size, tree.clusters - node * size));
  if (place >= tree.clusters) return;
  if (place == node * size) builder.axes[(1 << level) + node] = static_cast<uint8_t>(ruler.axis);
  out[place] =
      static_cast<uint64_t>(node) << (63 - level) << 1 | builder.key(builder.index_at(keys, place), ruler, level);
}

/// A bitonic sort of each `size` keys, by the whole block.
__device__ void sort_each(uint64_t* keys, int count, int size) {
  for (int run = 2; run <= size; run *= 2) {
    for (int stride = run / 2; stride > 0; stride /= 2) {
      __syncthreads();
      for (auto pair = static_cast<int>(threadIdx.x); pair < count / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (stride - 1));
        const int high = low ^ (stride == run / 2 ? run - 1 : stride);
        const uint64_t both[] = {keys[low], keys[high]};
        if (both[0] <= both[1]) continue;
        keys[low] = both[1];
        keys[high] = both[0];
      }
    }
  }
}

__global__ __launch_bounds__(kThreads, 1) void subtree_kernel(const __grid_constant__ Builder builder,
                                                              const uint64_t* sorted) {
  __shared__ uint64_t keys[kSubtreePlaces];
  __shared__ Ruler rulers[kSubtreePlaces / (2 * Tree::kLeafPlaces)];
  ptx::take_turn();
  const Tree& tree = builder.tree;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto root = static_cast<int32_t>(gridDim.x + blockIdx.x);
  const int32_t places = tree.places() / static_cast<int32_t>(gridDim.x);
  const int32_t begin = static_cast<int32_t>(blockIdx.x) * places;
  const int32_t count = lesser(places, tree.clusters - begin);
  for (int place = thread; place < places; place += kThreads)
    keys[place] = place < count ? builder.index_at(sorted, begin + place) : kNoCentroid;

  for (int size = places; size > Tree::kLeafPlaces && count > 0; size /= 2) {
    __syncthreads();
    const int filled = ceil_div(count, size);
    for (int own = thread / kSamples; own < round_up(filled, kWarp / kSamples); own += kThreads / kSamples) {
      const int node = lesser(own, filled - 1);
      const Ruler ruler = builder.choose_ruler(keys, node * size, lesser(size, count - node * size));
      if (thread % kSamples != 0 || own != node) continue;
      rulers[node] = ruler;
      builder.axes[root * (places / size) + node] = static_cast<uint8_t>(ruler.axis);
    }
    __syncthreads();
    for (int place = thread; place < count; place += kThreads)
      keys[place] = builder.key(builder.index_of(keys[place]), rulers[place / size], 0);
    sort_each(keys, filled * size, size);
  }

  __syncthreads();
  for (int place = thread; place < places; place += kThreads) {
    const int32_t index = place < count ? builder.index_of(keys[place]) : INT32_MAX;
    tree.members[begin + place] = index;
    for (int axis = 0; axis < tree.dims; ++axis)
      tree.points[(begin + place) * tree.dims + axis] = place < count ? builder.value(index, axis) : INFINITY;
  }
  builder.fit_levels(root, places / Tree::kLeafPlaces);
}

__global__ __launch_bounds__(kThreads, 1) void treetop_kernel(const __grid_constant__ Builder builder,
                                                              int32_t subtrees) {
  ptx::take_turn();
  builder.fit_levels(1, subtrees / 2);
}

}  // namespace

void build_tree(const Launch& launch, const Tree& tree, const TreeScratch& scratch, const double* centroids) {
  const Builder builder = {tree, scratch.axes, centroids, bit_length(tree.clusters - 1)};
  cudaMemsetAsync(scratch.axes, 0, tree.leaves, launch.stream);  // Empty nodes choose none.
  const uint64_t* sorted = nullptr;
  int level = 0;
  for (; tree.places() >> level > kSubtreePlaces; ++level) {
    uint64_t* keys = sorted == scratch.keys ? scratch.spare_keys : scratch.keys;
    uint64_t* spare = sorted == scratch.keys ? scratch.keys : scratch.spare_keys;
    launch_dependent(launch, tree_keys_kernel, {dim3(ceil_div(tree.clusters, kThreads)), kThreads}, builder, level,
                     sorted, keys);
    sorted = sort_words(launch, keys, spare, tree.clusters, {64 - kSortedBits, 64}, scratch.sort);
  }
  launch_dependent(launch, subtree_kernel, {dim3(1 << level), kThreads}, builder, sorted);
  if (level > 0) launch_dependent(launch, treetop_kernel, {dim3(1), kThreads}, builder, 1 << level);
}

}  // namespace flashkmeans::kernels
