// As engine/backend/validity_ops.hpp describes them.
#pragma once

#include "assign/row_state.hpp"
#include "common/launch.hpp"

namespace flashkmeans::kernels {

void find_spoiled(const Launch& launch, const RowBlock& rows, int32_t* spoiled);
void widen_centroids(const Launch& launch, const RowBlock& centroids, bool unit, double* out, int32_t* spoiled);
void strike_labels(const Launch& launch, const RowBlock& rows, RowStates states, const int32_t* spoiled,
                   int32_t* labels);
void strike_centroids(const Launch& launch, int32_t problems, int64_t values_each, const int32_t* spoiled,
                      double* centroids);

}  // namespace flashkmeans::kernels
