// Gathers the centroids' extremes across the thread blocks of one problem.
#pragma once

#include <cuda/atomic>

#include "prepare/prepare.hpp"

namespace flashkmeans::kernels {

__device__ __forceinline__ void raise(float& maximum, float value) {
  atomicMax(reinterpret_cast<int*>(&maximum), __float_as_int(value));
}

/// Takes the squares of a centroid's length in fp16, and of what that rounding moved it by.
__device__ __forceinline__ void cover_centroid(CentroidExtremes& extremes, double square, double residual,
                                               float absolute_residual) {
  const float norm = sqrtf(static_cast<float>(square));
  const float moved = fmaf(sqrtf(static_cast<float>(residual)), 1 + 0x1p-18F, fmaf(norm, 0x1p-48F, 0x1p-60F));
  raise(extremes.norm, norm * (1 + 0x1p-18F));
  raise(extremes.residual, moved);
  if (moved > absolute_residual) raise(extremes.relative_residual, (moved - absolute_residual) / norm * (1 + 0x1p-18F));
}

/// One thread of each of a problem's blocks calls it, after a barrier. The last then sees what all of them wrote.
__device__ __forceinline__ bool arrives_last(CentroidReduction& reduction, const CentroidExtremes& extremes,
                                             int blocks) {
  if (extremes.norm > 0) raise(reduction.extremes.norm, extremes.norm);
  if (extremes.residual > 0) raise(reduction.extremes.residual, extremes.residual);
  if (extremes.relative_residual > 0) raise(reduction.extremes.relative_residual, extremes.relative_residual);
  if (extremes.any_far > 0) raise(reduction.extremes.any_far, extremes.any_far);
  return cuda::atomic_ref<int32_t, cuda::thread_scope_device>(reduction.arrivals)
             .fetch_add(1, cuda::memory_order_acq_rel) == blocks - 1;
}

/// By one thread of the last block.
__device__ __forceinline__ void close_reduction(const Frames& frames, int32_t problem) {
  CentroidReduction& reduction = frames.reductions[problem];
  frames.terms[problem].centroids =
      bits_as<CentroidExtremes>(__ldcg(reinterpret_cast<const float4*>(&reduction.extremes)));
  reduction = {};
}

}  // namespace flashkmeans::kernels
