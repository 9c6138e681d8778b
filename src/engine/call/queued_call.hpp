// A call that only enqueues. It never waits for the device and takes no memory of its own, so a CUDA graph can hold it.
// Since the host learns nothing of the values, it makes no choice that rests on them, and cannot refuse them.
#pragma once

#include <optional>

#include "engine/backend/validity_ops.hpp"
#include "engine/call/direct_call.hpp"
#include "engine/rows/row_input.hpp"

namespace flashkmeans::engine {

/// All of its memory is the device's.
struct QueuedRequest {
  MatrixView rows;
  MatrixView centroids;  ///< One set for all problems, or one for each.
  Metric metric = Metric::l2;
  /// Lloyd iterations, in which empty clusters stay where they are. An invalid value turns its problem's labels into
  /// -1 and its centroids into NaN. Nothing: the rows are only labelled, and an invalid row spoils only its own label.
  std::optional<int> iterations = {};
};

class QueuedCall {
 public:
  /// Throws unless the request is valid. The back end must outlive the call.
  QueuedCall(const Backend& backend, ValidityOps& validity, const QueuedRequest& request);

  [[nodiscard]] size_t workspace_bytes() const;
  /// `centroids` receives those of each problem if there are iterations. No pointer needs more than its type's
  /// alignment.
  void enqueue(void* workspace, int32_t* labels, double* centroids) const;

 private:
  class Group;

  [[nodiscard]] bool fits() const { return request_.iterations.has_value(); }
  [[nodiscard]] Shape shape_of(int64_t problems) const;

  Device& device_;
  Ops& ops_;
  ValidityOps& validity_;
  QueuedRequest request_;
  RowInput rows_;
  RowInput start_;
  SumLayout sums_;
  std::optional<DirectStep> direct_;
  int64_t block_rows_ = 1;      ///< Of one problem.
  int64_t group_problems_ = 1;  ///< That share a block. Groups take turns in the workspace.
};

}  // namespace flashkmeans::engine
