#include "cuda/direct_ops.hpp"

#include <algorithm>

#include "assign/assign.hpp"
#include "direct/direct.hpp"
#include "engine/rows/row_input.hpp"

namespace flashkmeans::gpu {
namespace {

size_t workspace_bytes(const DirectAssignment& work) { return kernels::DirectWorkspace(work.centroids, nullptr).bytes; }

/// Than a filter, by measurements on an H200.
bool is_quicker(const RowBlock& rows, int32_t clusters, bool measures) {
  if (measures && rows.problems == 1 &&
      search_may_pay({.dims = rows.dims, .clusters = clusters, .rows = rows.rows, .iterates = false}))
    return false;
  // Beside a pass of more multiply-adds, a filter's frame and launches cost little.
  constexpr double kShortPass = 1.5e10;
  const double work = static_cast<double>(rows.rows) * std::max(clusters, 64) * std::max(rows.dims, 64);
  // Deep rows are read again for each group, and the centroids are never split over thread blocks.
  if (rows.dims > kernels::kMostDirectDepth) {
    const int32_t few = rows.type == DType::bf16 && rows.dims <= 768 ? 256 : 128;  // A filter copies bfloat16 rows.
    return rows.dims <= 4096 && clusters * rows.dims <= 1 << 20 && (clusters <= few || work < kShortPass);
  }
  if (rows.dims <= 16) return work < kShortPass / 4 || (rows.dims == 16 && clusters <= 32);
  return rows.dims > kernels::kNarrowDepth || work < kShortPass || clusters <= (measures ? 1024 : 512);
}

}  // namespace

bool suits_direct_kernels(const DirectAssignment& work, const Card& card, bool measures) {
  constexpr size_t kMostBytes = 256 << 20;
  const RowBlock& rows = work.rows;
  const int32_t clusters = work.centroids.longest;
  if (!card.hopper || !card.tensor_cores || size_of(rows.type) != 2 || work.centroids.type != rows.type ||
      rows.dims % 8 != 0 || std::max(rows.row_stride, work.centroids.row_stride) > INT32_MAX ||
      !engine::is_aligned(rows) || !engine::is_aligned(work.centroids) ||
      clusters > kernels::kMostDirectGroups * kernels::kGroupCentroids || workspace_bytes(work) > kMostBytes)
    return false;
  return is_quicker(rows, clusters, measures);
}

size_t CudaDirectOps::direct_workspace(const DirectAssignment& work, bool measures) const {
  return suits_direct_kernels(work, gpu_.card(), measures) ? workspace_bytes(work) : 0;
}

void CudaDirectOps::assign_directly(const DirectAssignment& work, void* workspace) {
  const kernels::DirectWorkspace space(work.centroids, workspace);
  kernels::pack_stored(gpu_.launch(), work, space);
  kernels::label_stored(gpu_.launch(), work, space,
                        kernels::accumulation_error(space.slabs * space.format.depth / 16, kHopperUnits));
  if (work.inertia != nullptr) kernels::round_inertia(gpu_.launch(), work, space);
  check(cudaGetLastError(), "assigning rows");
}

}  // namespace flashkmeans::gpu
