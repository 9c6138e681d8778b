// The first pass: it checks the rows, and learns what the sums and the stopping rule need.
#pragma once

#include <array>
#include <vector>

#include "engine/stages/device_model.hpp"

namespace flashkmeans::engine {

/// About the rows of all members.
struct Survey {
  uint64_t fingerprint = 0;  ///< Only if `also` has had `Ops::fingerprint` add the blocks.
  uint64_t old_fingerprint = 0;
  SumLayout sums;
  SumLayout column_sums;  ///< One cluster, without weights.
  int lowest_bit = 0;     ///< Every value is a multiple of two to this power.
  /// For each problem, the squared distances to its origin.
  std::vector<double> plain_scatter;
  std::vector<double> weighted_scatter;
};

/// Throws for the first invalid row, weight or centroid. `also` sees each block once it is prepared.
Survey survey(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
              const BlockVisitor& also);
/// The same checks in a last pass, which needs no statistics. `results` are sent before its one wait for the device.
void check_rows(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
                const BlockVisitor& also, const std::array<Transfer, 2>& results = {});
Bytes survey_workspace(const Task& task);

/// Such as "NaN", and for a row "column 2 is NaN"; empty if the row is valid.
std::string describe_fault(double value);
std::string describe_fault(const std::vector<double>& row);

/// The sums to plan for before any row has been seen. Only data of a very wide range need more.
SumLayout expected_sums(const Task& task);

}  // namespace flashkmeans::engine
