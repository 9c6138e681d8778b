// Which stages a call has. This is the only place that turns options into steps.
#pragma once

#include "engine/call/arguments.hpp"
#include "engine/call/pipeline.hpp"
#include "engine/rows/sampled_rows.hpp"

namespace flashkmeans::engine {

/// Whether a problem of this many rows is trained on a sample.
inline bool is_sampled(const Call& call, int64_t rows) {
  return call.trains && call.options->sample > 0 && call.options->sample < rows;
}

/// The pipelines of one task, in order: one, or with a sample one that trains on it and one that labels all rows.
class StageList {
 public:
  StageList(const Call& call, const Task& task);
  StageList(const StageList&) = delete;
  StageList& operator=(const StageList&) = delete;

  /// A sample of rows that are on a device is copied out before it is used.
  void collect_sample(const Executor& exec);

  std::vector<Pipeline> pipelines;

 private:
  void bind_sample(Task& task);

  std::optional<SampledRows> rows_;
  std::optional<SampledRows> weights_;
};

}  // namespace flashkmeans::engine
