// Errors that our own front ends tell apart. To other callers they are plain `Error`s.
#pragma once

#include <cstdint>

#include "flashkmeans/error.hpp"

namespace flashkmeans::engine {

/// The checkpoint is damaged, or is not of this call.
class CheckpointError : public Error {
 public:
  explicit CheckpointError(const std::string& cause) : Error(ErrorCode::invalid_data, "the checkpoint " + cause) {}
};

struct Shortfall {
  int64_t budget = 0;
  int64_t needed = 0;  ///< A budget that would do; 0 if this one does.
};

/// Whoever passes on only a share of a budget throws it again, in terms of the whole.
class BudgetError : public Error {
 public:
  BudgetError(Shortfall on_device, Shortfall on_host, const std::string& details = {});

  Shortfall device;
  Shortfall host;
};

}  // namespace flashkmeans::engine
