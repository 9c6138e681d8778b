#include "cuda/direct_ops.hpp"

#include <algorithm>

#include "assign/measure.hpp"
#include "direct/direct.hpp"

namespace flashkmeans::gpu {
namespace {

kernels::DirectWorkspace workspace_of(const DirectAssignment& work, void* memory = nullptr) {
  return {work, kHopperUnits, memory};
}

bool takes_types(DType rows, DType centroids) {
  if (rows == DType::f32) return centroids == DType::f32 || centroids == DType::f64;
  return size_of(rows) == 2 && centroids == rows;
}

bool has_short_pitch(const RowBlock& rows) {
  return rows.row_stride <= UINT32_MAX / static_cast<int64_t>(size_of(rows.type));
}

/// Than a filter, by measurements on an H100 and an H200.
bool is_quicker(const RowBlock& rows, int32_t clusters, bool measures) {
  if (measures && rows.problems == 1 &&
      search_may_pay({.dims = rows.dims, .clusters = clusters, .rows = rows.rows, .iterates = false}))
    return false;
  // Beside a pass of more multiply-adds, a filter's frame and launches cost little.
  constexpr double kShortPass = 1.5e10;
  const double work = static_cast<double>(rows.rows) * std::max(clusters, 64) * std::max(rows.dims, 64);
  // Rounding leaves many ties among many centroids, and a filter settles those more cheaply.
  if (rows.type == DType::f32 && clusters > (work < kShortPass ? 1024 : 256)) return false;
  // Only a filter splits the centroids over thread blocks.
  if (rows.dims > kernels::most_whole_dims(false)) return rows.rows >= 8192 || clusters * rows.dims <= 2 << 20;
  if (rows.dims <= 16) return work < kShortPass / 4 || (rows.dims == 16 && clusters <= 32);
  return rows.dims > kernels::kNarrowDepth || work < kShortPass || clusters <= (measures ? 1024 : 512);
}

void measure(kernels::Launch launch, const DirectAssignment& work, WideSum* inertia) {
  launch.starts_early = false;  // It would inherit the scoring kernel's small L1 cache.
  kernels::measure(
      launch,
      {work.rows, work.wide_centroids, work.centroids.longest, work.labels, work.distances, inertia, work.counts},
      work.centroids);
}

}  // namespace

bool suits_direct_kernels(const DirectAssignment& work, const Card& card, bool measures) {
  constexpr size_t kMostBytes = 256 << 20;
  const RowBlock& rows = work.rows;
  const int32_t clusters = work.centroids.longest;
  if (!card.hopper || !card.tensor_cores || !takes_types(rows.type, work.centroids.type) ||
      rows.dims > kernels::kMostDirectDims || !has_short_pitch(rows) || !has_short_pitch(work.centroids) ||
      clusters > kernels::kMostDirectGroups * kernels::kGroupCentroids || workspace_of(work).bytes > kMostBytes)
    return false;
  return is_quicker(rows, clusters, measures);
}

size_t CudaDirectOps::direct_workspace(const DirectAssignment& work, bool measures) const {
  return suits_direct_kernels(work, gpu_.card(), measures) ? workspace_of(work).bytes : 0;
}

void CudaDirectOps::assign_directly(const DirectAssignment& work, void* workspace) {
  const kernels::Launch launch = gpu_.launch();
  const kernels::DirectWorkspace space = workspace_of(work, workspace);
  kernels::pack_directly(launch, work, space);
  if (space.in_slabs) {
    kernels::score_slabs(launch, work, space);
    kernels::settle_slabs(launch, work, space);
    if (work.counts != nullptr) measure(launch, work, space.inertia);
  } else {
    kernels::label_whole_rows(launch, work, space);
  }
  if (work.inertia != nullptr) kernels::round_inertia(launch, work, space);
  check(cudaGetLastError(), "assigning rows");
}

}  // namespace flashkmeans::gpu
