#pragma once

#include <span>
#include <string>

#include "api/self_check.hpp"

namespace flashkmeans::cli {

/// The answer of `info --check`.
std::string check_text(std::span<const api::DeviceCheck> checks);

/// "12.4" for 12040.
std::string cuda_version_text(int version);

}  // namespace flashkmeans::cli
