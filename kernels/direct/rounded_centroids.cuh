// The operands of centroids for float32 rows: moved into a frame, and rounded to fp16. The frame comes from medians of
// a few rows and centroids. A poor one costs time, never a label.
#pragma once

#include "direct/centroid_sums.cuh"
#include "direct/direct.hpp"

namespace flashkmeans::kernels {

template <class T>
class RoundedCentroids {
 public:
  using Stored = T;
  /// Of shared memory, for each dimension.
  static constexpr int kSharedBytes = sizeof(float);

  /// The whole block calls this and `find_frame` together.
  __device__ __forceinline__ RoundedCentroids(const DirectAssignment& work, const DirectWorkspace& space, uint4* memory)
      : work_(work), space_(space), shifts_(reinterpret_cast<float*>(memory)) {
    if (threadIdx.x < kSample) reaches()[threadIdx.x] = 0;
    __syncthreads();
  }

  __device__ __forceinline__ void find_frame() {
    find_centre();
    __syncthreads();
    const auto reach_of = [](int i) { return __int_as_float(reaches()[i]); };
    float reach = ninther(reach_of);
    for (int i = 0; i < kSample; ++i) reach = reach > 0 ? reach : reach_of(i);
    scale_ = reach > 0 ? __int_as_float(min(max(254 - (__float_as_int(reach) >> 23), 1), 254) << 23) : 1;
    float* frame = space_.frame(static_cast<int32_t>(blockIdx.y));
#pragma unroll 1
    for (auto dim = static_cast<int>(threadIdx.x); dim < space_.padded_dims(); dim += static_cast<int>(blockDim.x)) {
      const float shift = dim < work_.rows.dims ? -shifts_[dim] * scale_ : 0;
      shifts_[dim] = isfinite(shift) ? shift : 0;
      if (blockIdx.x == 0) frame[kFirstShift + dim] = shifts_[dim];
    }
    if (blockIdx.x == 0 && threadIdx.x == 0) reinterpret_cast<float4&>(*frame) = {scale_};
    __syncthreads();
  }

  /// The eight operands of a thread's two steps.
  __device__ __forceinline__ uint4 operands(const T* centroid, const T* before, int piece, CentroidSums& sums) const {
    constexpr double kTooFarToScore = 0x1p100;
    float rounded[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int dim = 8 * piece + i;
      const T own = dim < work_.rows.dims ? __ldg(centroid + dim) : 0;
      const T other = dim < work_.rows.dims ? __ldg(before + dim) : 0;
      const double value = fma(to_double(own), double{scale_}, double{shifts_[dim]});
      rounded[i] = __half2float(__float2half_rn(static_cast<float>(value)));
      const auto residual = static_cast<float>(value - rounded[i]);
      if (own != other) sums.differences = 1;
      sums.excess = fmaf(residual, residual, sums.excess);
      sums.square += !is_valid_value(own) ? NAN : isfinite(rounded[i]) ? rounded[i] * rounded[i] : kTooFarToScore;
    }
    return {two_halves(rounded[0], rounded[1]), two_halves(rounded[2], rounded[3]), two_halves(rounded[4], rounded[5]),
            two_halves(rounded[6], rounded[7])};
  }

  /// A little over what was summed, for the roundings of that sum and of the frame.
  __device__ __forceinline__ static float excess(const CentroidSums& totals) {
    return fmaf(sqrtf(totals.excess), 1 + 0x1p-10F, 0x1p-30F);
  }

 private:
  static constexpr int kSample = 9;

  /// How far each centroid of the sample is from the centre on any axis, as bits.
  __device__ __forceinline__ static int* reaches() {
    __shared__ int own[kSample];
    return own;
  }

  /// The median of three medians of three.
  template <class Value>
  __device__ __forceinline__ static float ninther(Value value) {
    const auto median = [](float a, float b, float c) { return fmaxf(fminf(a, b), fminf(fmaxf(a, b), c)); };
    const auto of_three = [&](int i) { return median(value(i), value(i + 3), value(i + 6)); };
    return median(of_three(0), of_three(1), of_three(2));
  }

  template <class Value>
  __device__ __forceinline__ static float sampled(const RowBlock& block, int i, int dim) {
    const auto problem = static_cast<int32_t>(blockIdx.y);
    const auto place = static_cast<int32_t>(__umulhi(block.longest, (2 * i + 1) * (UINT32_MAX / (2 * kSample))));
    return static_cast<float>(__ldg(block.row<Value>(problem, problem * block.longest + place) + dim));
  }

  /// Leaves it in `shifts_`.
  __device__ __forceinline__ void find_centre() const {
    float own_reaches[kSample] = {};
#pragma unroll 1
    for (auto dim = static_cast<int>(threadIdx.x); dim < work_.rows.dims; dim += static_cast<int>(blockDim.x)) {
      const float centre = ninther([&](int i) { return sampled<float>(work_.rows, i, dim); });
#pragma unroll
      for (int i = 0; i < kSample; ++i)
        own_reaches[i] = fmaxf(own_reaches[i], fabsf(sampled<T>(work_.centroids, i, dim) - centre));
      shifts_[dim] = centre;
    }
#pragma unroll
    for (int i = 0; i < kSample; ++i) {
      const int reach = warp_max(__float_as_int(own_reaches[i]));
      if (lane_number() == 0) atomicMax(&reaches()[i], reach);
    }
  }

  const DirectAssignment& work_;
  const DirectWorkspace& space_;
  float* shifts_;
  float scale_ = 1;
};

}  // namespace flashkmeans::kernels
