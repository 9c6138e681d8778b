// A filter for rows that are read only once, which prepares them in its registers.
#pragma once

#include "prepare/prepare.hpp"

namespace flashkmeans::kernels {

/// What `prepare_rows` would have been given. The rows are bfloat16, or fp16 that needs no copy.
struct RawRows {
  const float* centres = nullptr;
  const double* scales = nullptr;
  SurveyCounters* counters = nullptr;
};

/// Below it, the filter for few centroids is quicker, even after a pass of its own.
constexpr int kLeastRawDepth = 64;

/// `filter_narrow` from `kLeastRawDepth` on, for picks alone. It writes the rows' states, and reports invalid rows.
void filter_narrow_raw(const Launch& launch, const FilterArgs& args, const RawRows& raw);

}  // namespace flashkmeans::kernels
