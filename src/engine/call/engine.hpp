#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "engine/call/scheduler.hpp"

namespace flashkmeans::engine {

/// Serves calls on one back end, or on several with a thread for each.
class Engine {
 public:
  Engine(Resources resources, const std::vector<BackendFactory>& backends);

  /// Fits, or with `centroids` assigns. The result is valid until the next call.
  Result& run(const Rows& rows, const MatrixView* centroids, const Options& given, const Outputs& outputs,
              const MiniBatch* minibatch = nullptr);
  MemoryPlan memory_plan(const Rows& rows, const Options& options, const MiniBatch* minibatch = nullptr);
  void set_stream(void* stream) { resources_.stream = stream; }

  PlanSettings settings;

 private:
  Call prepare(const Rows& rows, const MatrixView* centroids, const Options& options, const Outputs& outputs,
               const MiniBatch* minibatch);
  MemoryPlan plan(const Call& call);
  void aim(Call& call, const Outputs& outputs);
  DeviceReport serve(int member, ThreadGroup* group, const Call& call);
  std::vector<DeviceReport> serve_together(const Call& call);

  Resources resources_;
  std::vector<std::unique_ptr<DeviceState>> devices_;
  Result result_;
  std::vector<int32_t> labels_to_group_;
  std::mutex sink_turn_;
};

/// Runs a step that comes before the ranks first meet, so that a failure here ends the others too.
template <class Step>
decltype(auto) before_meeting(Communicator* ranks, const Step& step) {
  try {
    return step();
  } catch (...) {
    Collectives(ranks).fail();
  }
}

}  // namespace flashkmeans::engine
