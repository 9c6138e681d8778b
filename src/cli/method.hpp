// Lloyd's algorithm or mini-batch training, behind one set of calls.
#pragma once

#include "flashkmeans/kmeans.hpp"

namespace flashkmeans::cli {

struct Method {
  bool is_minibatch = false;
  MiniBatch minibatch;

  const Result& fit(Plan& plan, const Rows& rows, const Options& options, const Outputs& outputs) const {
    return is_minibatch ? plan.fit_minibatch(rows, options, minibatch, outputs) : plan.fit(rows, options, outputs);
  }
  MemoryPlan memory_plan(Plan& plan, const Rows& rows, const Options& options) const {
    return is_minibatch ? plan.minibatch_memory_plan(rows, options, minibatch) : plan.memory_plan(rows, options);
  }

  /// The default too. 0 for Lloyd's algorithm.
  [[nodiscard]] double epochs(const RowSource& rows, const Options& options, const SizeLimit& limit) const {
    if (!is_minibatch || minibatch.epochs > 0) return minibatch.epochs;
    const int64_t trained = options.sample > 0 && options.sample < rows.rows() ? options.sample : rows.rows();
    return default_epochs(trained, rows.dims(), options.clusters, limit);
  }
};

}  // namespace flashkmeans::cli
