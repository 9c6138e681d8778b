// Which back ends a call runs on.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/backend/ops.hpp"

namespace flashkmeans::api {

/// The one GPU that holds all of a call's device memory, if it has any.
struct HoldingGpu {
  void add(const void* memory, Location location, const char* name);
  void add(const Rows& rows, const char* name);

  std::optional<int> index;
};

class DeviceChoice {
 public:
  /// Refuses an unknown name.
  explicit DeviceChoice(std::string name);

  /// Empty means the CPU.
  std::vector<int> gpus(std::optional<int> holder);

 private:
  enum class Kind { automatic, cpu, any_gpu, all_gpus, listed };
  [[nodiscard]] std::vector<int> gpus_without_hint() const;

  std::string name_;
  Kind kind_ = Kind::listed;
  std::vector<int> listed_;
  std::optional<std::vector<int>> default_gpus_;
};

std::vector<engine::BackendFactory> backends_for(const std::vector<int>& gpus, Allocator* allocator);

/// What users should be told of the devices that have been used. Each note is given out once.
std::vector<std::string> take_notes();

}  // namespace flashkmeans::api
