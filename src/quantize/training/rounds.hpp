// Rounds of encoding the rows, then refitting the codebooks to their codes.
#pragma once

#include "quantize/training/refit.hpp"
#include "quantize/training/training_rows.hpp"

namespace flashkmeans::quantize {

struct Rounds {
  int first = 0;
  int end = 0;
  RefitRule rule = {};
  std::function<void(int round)> before = [](int) {};
  std::function<void(int round)> after = [](int) {};
  uint64_t seed = 0;
};

/// Returns the summed squared error before the last refit.
double run_rounds(Call& call, Model& model, const Sample& rows, const RowSurvey& survey, const Rounds& rounds);

Bytes least_memory_for_rounds(const Call& call, const Model& model, const Shard& shard, const RefitRule& rule);

}  // namespace flashkmeans::quantize
