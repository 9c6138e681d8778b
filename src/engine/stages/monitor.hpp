#pragma once

#include "base/stopwatch.hpp"
#include "engine/comm/collectives.hpp"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans::engine {

/// Times the phases and runs the caller's callbacks. `enter`, `report` and `tick` throw if the run is to end.
class Monitor {
 public:
  /// Only the first member of a process is on the caller's thread, so only it calls back.
  Monitor(const Options& options, Collectives& comm) : options_(options), comm_(comm) {
    comm.while_waiting = [this] { report_if_due(); };
  }
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() { comm_.while_waiting = nullptr; }

  void enter(Phase phase) {
    close_phase();
    progress.phase = phase;
    progress.rows_done = 0;
    report();
  }

  void report() {
    since_report_.lap();
    Progress shown = progress;
    shown.iteration = greater(0, progress.iteration - curve_points);
    if (comm_.member() == 0 && options_.on_progress && !options_.on_progress(shown))
      throw Error(ErrorCode::cancelled, "the run was cancelled");
  }

  void report_if_due() {
    if (since_report_.seconds() >= kReportSeconds) report();
  }

  /// Cheap enough for every block.
  void tick() {
    report_if_due();
    comm_.keep_in_touch();
  }

  [[nodiscard]] bool takes_checkpoints() const { return comm_.member() == 0 && options_.on_checkpoint; }
  [[nodiscard]] bool checkpoint_due() const {
    return takes_checkpoints() && since_checkpoint_.seconds() >= options_.checkpoint_seconds;
  }
  void save(const Checkpoint& checkpoint) {
    options_.on_checkpoint(checkpoint);
    since_checkpoint_.lap();
  }

  void close_phase() {
    const double elapsed = in_phase_.lap();
    switch (progress.phase) {
      case Phase::checking: seconds.checking += elapsed; break;
      case Phase::seeding: seconds.seeding += elapsed; break;
      case Phase::training:
      case Phase::iterating: seconds.iterating += elapsed; break;
      case Phase::labelling: seconds.labelling += elapsed; break;
    }
  }

  Progress progress;
  Timings seconds;
  int curve_points = 0;  ///< The engine counts these as iterations, and the caller does not.

 private:
  static constexpr double kReportSeconds = 0.1;

  const Options& options_;
  Collectives& comm_;
  Stopwatch in_phase_;
  Stopwatch since_report_;
  Stopwatch since_checkpoint_;
};

}  // namespace flashkmeans::engine
