#pragma once

#include "cpu/kernels.hpp"

namespace flashkmeans::cpu {

/// Lists the `count` nearest centroids of each of the job's rows, and writes the first as its label.
void list_nearest(const Kernels& kernels, const LabelJob& job, int count, int32_t* centroids, double* distances);

}  // namespace flashkmeans::cpu
