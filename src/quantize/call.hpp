// The device of a quantizer, and one call on it.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/backend/quantizer_ops.hpp"
#include "engine/call/scheduler.hpp"
#include "engine/rows/row_store.hpp"
#include "engine/stages/monitor.hpp"
#include "quantize/model.hpp"

namespace flashkmeans::quantize {

using engine::Bytes;
using engine::Carver;
using engine::RowInput;
using engine::Shard;
using engine::StoredBlock;

/// What is kept from call to call. K-means runs on all the back ends, and everything else on the first.
struct Hardware {
  using OpsFactory = std::function<std::unique_ptr<engine::QuantizerOps>(engine::DeviceState&)>;
  Hardware(const Resources& given, std::vector<engine::BackendFactory> factories, const OpsFactory& make_ops);

  Resources resources;
  std::vector<engine::BackendFactory> backends;
  engine::DeviceState state;
  std::unique_ptr<engine::QuantizerOps> ops;
};

class Call {
 public:
  /// Runs `work` on the device. With `ranks`, a failure on one of them ends the call on all.
  static void run(Hardware& hardware, const Options& options, Communicator* ranks,
                  const std::function<void(Call&)>& work);

  /// Refuses ranks whose `arguments` differ, and divides the free memory of those that share a machine.
  void introduce(uint64_t arguments);
  /// Runs a call of the engine, which tells the other ranks of a failure by itself.
  void hand_over(const std::function<void()>& work);

  [[nodiscard]] bool on_cpu() const { return exec.device.reaches(Location::host); }
  /// What the device's memory is charged to; 0 if it is not stated.
  [[nodiscard]] int64_t stated_budget() const {
    return on_cpu() ? hardware.resources.host_memory : hardware.resources.device_memory;
  }

  Hardware& hardware;
  engine::QuantizerOps& ops;
  engine::Collectives comm;
  engine::Monitor monitor;
  engine::Executor exec;
  engine::Sharers sharers;
  const std::function<bool(const Progress&)>& on_progress;

 private:
  Call(Hardware& own, const Options& options, Communicator* ranks);

  bool in_engine_ = false;
};

/// Refuses what is not one matrix of the model's width.
RowInput checked_rows(const Rows& rows, const Model& model);

}  // namespace flashkmeans::quantize
