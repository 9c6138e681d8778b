// Newton-Schulz: X <- X (3 s I - s^3 X'X) / 2 keeps the singular vectors and takes singular values in (0, 1] to 1.
#include "quantize/training/polar_factor.hpp"

namespace flashkmeans::quantize {
namespace {

constexpr double kAddedIdentity = 1e-7;
/// With this stretch s, small singular values grow by 2.55 a step, and none falls below 0.09. That raises all above
/// 1e-11.
constexpr double kStretch = 1.7;
constexpr int kStretchedSteps = 25;
constexpr int kPlainSteps = 11;

void normalise(std::vector<double>& matrix) {
  const double largest = largest_magnitude(matrix);
  if (largest == 0) return;
  double squares = 0;
  for (double& value : matrix) {
    value /= largest;
    squares += value * value;
  }
  for (double& value : matrix) value /= sqrt(squares);
}

}  // namespace

PolarFactor::PolarFactor(Carver& carver, int64_t side)
    : side_(side),
      iterates_{carver.device<double>(side * side), carver.device<double>(side * side)},
      gram_(carver.device<double>(side * side)) {}

std::vector<double> PolarFactor::of(const Call& call, std::vector<double> matrix) const {
  normalise(matrix);
  for (int64_t i = 0; i < side_; ++i) matrix[i * side_ + i] += kAddedIdentity;
  normalise(matrix);
  call.exec.copy_now(iterates_[0], matrix.data(), side_ * side_);
  int latest = 0;
  for (int step = 0; step < kStretchedSteps + kPlainSteps; ++step, latest = 1 - latest) {
    const double stretch = step < kStretchedSteps ? kStretch : 1;
    const double* x = iterates_[latest];
    auto gram = product_of(x, x, gram_, side_, side_, side_);
    std::swap(gram.a_row_stride, gram.a_depth_stride);
    call.ops.multiply(gram);
    auto next = product_of<double>(x, gram_, iterates_[1 - latest], side_, side_, side_);
    next.scale = -0.5 * stretch * stretch * stretch;
    next.keep = 1.5 * stretch;
    next.start = x;
    next.start_stride = side_;
    call.ops.multiply(next);
    call.exec.heartbeat();
  }
  call.exec.copy_now(matrix.data(), iterates_[latest], side_ * side_);
  return matrix;
}

}  // namespace flashkmeans::quantize
