// An assignment that the back end makes in one step, on rows and outputs that are in its memory. It needs no plan and
// no stages, which would take longer than a small one does.
#pragma once

#include <optional>

#include "engine/backend/direct_ops.hpp"
#include "engine/call/scheduler.hpp"

namespace flashkmeans::engine {

struct DirectStep {
  DirectOps* ops;
  DirectAssignment work;  ///< Without its outputs.
  size_t workspace_bytes;

  /// Nothing if the back end has no such step for these inputs, which lie in its memory.
  static std::optional<DirectStep> of(Ops& ops, const RowInput& rows, const RowInput& centroids, Metric metric,
                                      bool measures);
};

/// Nothing if the call is not of that kind, or the step gave up. The stages then make it, or name its invalid value.
std::optional<DeviceReport> assign_directly(DeviceState& state, Collectives& comm, const Call& call);

}  // namespace flashkmeans::engine
