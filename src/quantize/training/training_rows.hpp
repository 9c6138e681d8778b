// Which rows a rank trains on, and what all ranks' rows are like.
#pragma once

#include <optional>

#include "engine/rows/sampled_rows.hpp"
#include "quantize/row_passes.hpp"

namespace flashkmeans::quantize {

/// This rank's share of the rows and the weights.
Shard share_of(Call& call, const RowInput& rows, const Rows& weights);

struct RowSurvey {
  double largest_value = 0;
  double largest_weight = 0;
  uint64_t fingerprint = 0;
};

/// Throws for the first invalid row or weight.
RowSurvey survey_rows(Call& call, const Shard& shard, bool with_fingerprint, const Bytes& held);
Bytes least_memory_to_survey(const Call& call, const Shard& shard);

/// This rank's part of the seeded sample that `fit` would take, or of all rows if there are no more than `size`.
class Sample {
 public:
  Sample(const Call& call, const Shard& all, int64_t size, uint64_t seed, const Bytes& held_before);
  Sample(const Sample&) = delete;
  Sample& operator=(const Sample&) = delete;

  Shard shard;
  Bytes held;  ///< With `held_before`. A sample of rows that are on a GPU is a copy.

 private:
  std::optional<engine::SampledRows> rows_;
  std::optional<engine::SampledRows> weights_;
};

}  // namespace flashkmeans::quantize
