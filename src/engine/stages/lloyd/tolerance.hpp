#pragma once

#include <vector>

#include "engine/stages/survey.hpp"

namespace flashkmeans::engine {

/// For each problem, the shift at which it has converged: `tol` times the mean variance of the columns.
/// `column_sums` are this member's, in the survey's layout.
std::vector<double> shift_thresholds(const Executor& exec, const Task& task, const DeviceModel& model,
                                     const Survey& survey, int64_t* column_sums);

}  // namespace flashkmeans::engine
