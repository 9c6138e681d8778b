#include "quantize/encoding/labeller.hpp"

#include <algorithm>

namespace flashkmeans::quantize {

Labeller::Labeller(Carver& carver, const Call& call, int32_t block_rows, const std::vector<Use>& uses)
    : block_rows_(block_rows) {
  int64_t columns = 0;
  engine::Footprint most;
  for (const Use& use : uses) {
    columns = std::max<int64_t>(columns, use.slices * use.width);
    for (const bool aligned : {false, true}) {
      const engine::Footprint own = call.exec.ops.footprint(shape_of(call, use, aligned));
      most.workspace = std::max(most.workspace, own.workspace);
      most.state_per_row = std::max(most.state_per_row, own.state_per_row * use.slices);
      most.copy_per_row = std::max(most.copy_per_row, own.copy_per_row * use.slices);
    }
  }
  origins_ = carver.device<double>(columns);
  workspace_ = carver.device(static_cast<int64_t>(most.workspace));
  state_ = carver.device(static_cast<int64_t>(most.state_per_row) * block_rows);
  copy_ = carver.device(static_cast<int64_t>(most.copy_per_row) * block_rows);
}

engine::Shape Labeller::shape_of(const Call& call, const Use& use, bool aligned) const {
  return {.type = use.type,
          .dims = use.width,
          .clusters = use.clusters,
          .problems = use.slices,
          .rows = int64_t{block_rows_} * use.slices,
          .block_rows = block_rows_ * use.slices,
          .aligned = aligned,
          .iterates = false,
          .tuning = call.hardware.resources.tuning};
}

void Labeller::label(const Call& call, const RowBlock& rows, const Use& use, const double* centroids,
                     int32_t* labels) const {
  RowBlock slices = engine::dense_block(rows.values, rows.type, use.width, rows.rows);
  slices.row_stride = rows.row_stride;
  slices.rows *= use.slices;
  slices.problems = use.slices;
  if (use.slices > 1) slices.problem_skew = use.width - rows.rows * rows.row_stride;
  const engine::Model model{shape_of(call, use, engine::is_aligned(slices)), const_cast<double*>(centroids), origins_,
                            nullptr, workspace_};
  const engine::Block block{slices, labels, state_, copy_};
  engine::Ops& ops = call.exec.ops;
  ops.begin(model, slices);
  ops.prepare_rows(model, block, nullptr, nullptr);
  ops.prepare_centroids(model, engine::Visit::first);
  ops.assign(model, block, engine::Visit::first, {}, nullptr);
}

}  // namespace flashkmeans::quantize
