// Runs every kernel path of a device on small problems full of near ties, against the definition of a label.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/card_report.hpp"
#include "engine/backend/ops.hpp"

namespace flashkmeans::api {

struct PathCheck {
  std::string path;
  int64_t labels = 0;                    ///< That were compared.
  std::vector<std::string> faults = {};  ///< One for each problem that went wrong.
};

struct DeviceCheck {
  std::string device;
  std::optional<gpu::CardReport> card;
  std::vector<PathCheck> paths = {};

  [[nodiscard]] bool passes() const;
};

/// The CPU, then the GPUs that `device` names: with "auto", all.
std::vector<DeviceCheck> check_devices(const std::string& device);

PathCheck check_path(std::string name, const engine::BackendFactory& backend, Kernel kernel = Kernel::automatic);

}  // namespace flashkmeans::api
