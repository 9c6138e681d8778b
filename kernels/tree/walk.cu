// A thread takes a row down to its leaf, and then into every other subtree that could hold a nearer centroid. It needs
// no stack: one bit for each level says whether the sibling there is still to be seen.
#include <array>
#include <bit>
#include <cfloat>

#include "assign/assign.hpp"
#include "base/element.hpp"
#include "common/dependent_launch.cuh"
#include "tree/tree.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 128;

/// Where so many dimensions are parted in two.
template <int kCount>
constexpr int kLeftOf = static_cast<int>(std::bit_floor(kCount - 1U));

/// `sum_of_squares` of up to `kLanes` terms, without the lanes that stay zero.
template <int kCount, int kFirst = 0, class Term>
__device__ __forceinline__ double few_squares(Term term) {
  if constexpr (kCount == 1) {
    const double value = term(kFirst);
    return value * value;
  } else {
    constexpr int kLeft = kLeftOf<kCount>;
    return few_squares<kLeft, kFirst>(term) + few_squares<kCount - kLeft, kFirst + kLeft>(term);
  }
}

template <int kDims>
class Walk {
 public:
  __device__ __forceinline__ Walk(const Tree& tree, const RowBlock& rows, int32_t row) : tree_(tree) {
    switch (rows.type) {
      case DType::u8: load(rows.row<uint8_t>(0, row)); break;
      case DType::i8: load(rows.row<int8_t>(0, row)); break;
      case DType::f16: load(rows.row<Half>(0, row)); break;
      case DType::bf16: load(rows.row<BFloat16>(0, row)); break;
      case DType::f32: load(rows.row<float>(0, row)); break;
      case DType::f64: load(rows.row<double>(0, row)); break;
    }
    if (rows.divisors == nullptr) return;
#pragma unroll
    for (double& value : row_) value /= rows.divisors[row];
  }

  __device__ __forceinline__ int32_t label() {
    // The survey refuses an invalid row later on. Nothing could be ruled out for it.
#pragma unroll
    for (const double value : row_) {
      if (!is_valid_value(value)) return 0;
    }
    descend();
    // Only now is there a distance to hold the splits against.
    unseen_ = 0;
#pragma unroll 4
    for (int32_t node = node_ / 2, bit = 1; node > 0; node /= 2, bit *= 2)
      unseen_ |= fork(node).reaches_other ? bit : 0;
    while (backtrack()) descend();
    return tree_.members[best_];
  }

 private:
  struct Fork {
    bool goes_right;
    bool reaches_other;
  };

  struct alignas(16) Leaf {
    double points[Tree::kLeafPlaces][kDims];
  };

  template <class T>
  __device__ __forceinline__ void load(const T* values) {
#pragma unroll
    for (int j = 0; j < kDims; ++j) row_[j] = to_double(values[j]);
  }

  /// `row_[axis]` would move the row out of its registers.
  template <int kCount, int kFirst = 0>
  [[nodiscard]] __device__ __forceinline__ double value_on(int axis) const {
    if constexpr (kCount == 1) {
      return row_[kFirst];
    } else {
      constexpr int kLeft = kLeftOf<kCount>;
      const double left = value_on<kLeft, kFirst>(axis);
      const double right = value_on<kCount - kLeft, kFirst + kLeft>(axis);
      return (axis & kLeft) != 0 ? right : left;
    }
  }

  [[nodiscard]] __device__ __forceinline__ Fork fork(int32_t node) const {
    const Split split = tree_.splits[node];
    const double own = value_on<kDims>(split.axis());
    const double to_left = own - split.left_high;
    const double to_right = split.right_low - own;
    const bool goes_right = to_right < to_left;
    const double gap = goes_right ? to_left : to_right;
    return {goes_right, gap * fabs(gap) <= least_};
  }

  [[nodiscard]] __device__ __forceinline__ bool precedes_best(int32_t place) const {
    return tree_.members[place] < tree_.members[best_];
  }

  __device__ __forceinline__ void measure(int32_t place, const double* point) {
    const double distance = few_squares<kDims>([&](int j) { return row_[j] - point[j]; });
    if (distance < least_ || (distance == least_ && precedes_best(place))) {
      least_ = distance;
      best_ = place;
    }
  }

  /// To the nearest leaf below the node, whose centroids it measures.
  __device__ __forceinline__ void descend() {
    while (node_ < tree_.leaves) {
      const Fork way = fork(node_);
      node_ = 2 * node_ + (way.goes_right ? 1 : 0);
      unseen_ = 2 * unseen_ + (way.reaches_other ? 1 : 0);
    }
    const int32_t index = node_ - tree_.leaves;
    const Leaf leaf = reinterpret_cast<const Leaf*>(tree_.points)[index];
#pragma unroll
    for (int i = 0; i < Tree::kLeafPlaces; ++i) measure(index * Tree::kLeafPlaces + i, leaf.points[i]);
  }

  /// Moves to the deepest unseen sibling that could hold the label, if there is one.
  __device__ __forceinline__ bool backtrack() {
    while (unseen_ != 0) {
      const int levels = __ffs(unseen_) - 1;
      node_ = (node_ >> levels) ^ 1;
      unseen_ = (unseen_ >> levels) ^ 1;
      const double bound = few_squares<kDims>([&](int j) {
        const Interval box = tree_.boxes[node_ * kDims + j];
        return row_[j] - lesser(greater(row_[j], box.low), box.high);
      });
      if (bound < least_) return true;
      if (bound != least_) continue;
      // It can only tie. Among equal centroids, or from a row so far out that all seem equal, the first one ends that.
      const int32_t first = tree_.firsts[node_];
      measure(first, tree_.points + first * kDims);
      if (precedes_best(first)) return true;
    }
    return false;
  }

  const Tree& tree_;
  double row_[kDims];
  double least_ = DBL_MAX;  // Empty places and nodes are farther.
  int32_t best_ = 0;        // A place.
  int32_t node_ = 1;
  int32_t unseen_ = 0;
};

template <int kDims>
__global__ __launch_bounds__(kThreads, 4) void walk_kernel(const __grid_constant__ Tree tree,
                                                           const __grid_constant__ RowBlock rows,
                                                           const RunStatus* status, int32_t* picks) {
  ptx::take_turn();
  const auto row = static_cast<int32_t>(blockIdx.x * kThreads + threadIdx.x);
  if (row < rows.rows && !is_passed_over(status, 0)) picks[row] = decided(Walk<kDims>(tree, rows, row).label());
}

}  // namespace

void walk_tree(const Launch& launch, const Tree& tree, const RowBlock& rows, const RunStatus* status, int32_t* picks) {
  constexpr std::array kKernels = {walk_kernel<1>, walk_kernel<2>, walk_kernel<3>, walk_kernel<4>,
                                   walk_kernel<5>, walk_kernel<6>, walk_kernel<7>, walk_kernel<8>};
  static_assert(kKernels.size() == Tree::kMostDims);
  Launch late = launch;
  late.starts_early = false;  // It would inherit the small L1 cache of the kernel before it.
  launch_dependent(late, kKernels[tree.dims - 1], {dim3(ceil_div(rows.rows, kThreads)), kThreads}, tree, rows, status,
                   picks);
}

}  // namespace flashkmeans::kernels
