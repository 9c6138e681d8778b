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

class BudgetError : public Error {
 public:
  BudgetError(const std::string& message, int64_t device, int64_t host)
      : Error(ErrorCode::out_of_memory, message), device_needed(device), host_needed(host) {}

  /// Budgets that would do; 0 for one that does already.
  int64_t device_needed;
  int64_t host_needed;
};

}  // namespace flashkmeans::engine
