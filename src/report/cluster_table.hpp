#pragma once

#include <string>

#include "report/report.hpp"

namespace flashkmeans::report {

/// A line for each cluster that the profile lists. `coloured` marks them as the projection does.
[[nodiscard]] std::string cluster_table(const Run& run, const io::Profile& profile, bool coloured);

}  // namespace flashkmeans::report
