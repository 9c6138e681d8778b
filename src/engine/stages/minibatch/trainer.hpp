#pragma once

#include <array>

#include "engine/stages/device_model.hpp"
#include "engine/stages/minibatch/batch_reader.hpp"
#include "engine/stages/minibatch/centroid_index.hpp"
#include "engine/stages/monitor.hpp"

namespace flashkmeans::engine {

inline double epochs_of(const Task& task) {
  const double given = task.minibatch ? task.minibatch->epochs : 0;
  return given > 0 ? given : Schedule::default_epochs(task.longest, task.clusters, task.is_limited());
}

/// Mini-batch training of one problem, as docs/minibatch.md describes it. Every member holds the whole model and
/// takes every step; they share only the reading.
class Trainer {
 public:
  /// With `fingerprints`, a checkpoint identifies the rows by those that have been drawn, as no survey has seen all.
  Trainer(const Executor& exec, const Task& task, Monitor& monitor, const RowStore& store, const DeviceModel& model,
          bool fingerprints);
  static Bytes workspace(const Executor& exec, const Task& task, const Layout& layout);
  static int64_t useful_window_bytes(const Task& task);

  /// Trains from the model's given centroids, or from a checkpoint of `describe`, and writes the model's centroids.
  /// Returns false if it met an invalid value. `save` is called when a checkpoint is due.
  bool run(const Checkpoint& checkpoint, const std::function<void()>& save);
  /// Describes the last finished step.
  void describe(Checkpoint& checkpoint);
  /// Whether there is anything to describe.
  [[nodiscard]] bool has_begun() const { return position_.steps_done > 0; }
  [[nodiscard]] std::vector<IterationStats> curve() const;
  /// Under a size limit, for an auction to open with.
  [[nodiscard]] std::vector<double> prices() const;

 private:
  /// A checkpoint holds this, and then the arrays from `centroids` to `groups`, each padded to 256 bytes.
  struct Position {
    int64_t version = 1;
    int64_t steps = 0;
    int64_t batch_rows = 0;
    int64_t steps_done = 0;
    SearchMode mode;
    int32_t unused = 0;
    std::array<double, kCurvePoints> curve = {};
  };

  /// What the host reads at each point of the curve.
  struct Poll {
    double losses[minibatch::SumLoss::kParts];
    double invalid;
  };

  struct Arrays {
    Arrays(Carver& carver, const Executor& exec, const Task& task, const Schedule& schedule);

    minibatch::Quad* centroids;
    minibatch::Quad* axes;
    minibatch::ClusterStats* stats;
    minibatch::Demand* demands;
    CentroidIndex::Groups groups;
    int64_t state_bytes;

    double* origin;
    minibatch::Quad* unit_centre;
    double* pilot;
    Batch batch;
    int32_t* keys;
    int64_t* order;
    int64_t* offsets;
    minibatch::Split* splits;
    std::byte* scratch;
    uint64_t* fingerprints;  ///< Of the finished steps, and with the step that is under way.
    Poll* poll;
    Poll* polled;  ///< Two, pinned.
  };

  [[nodiscard]] minibatch::Clusters clusters() const;
  void choose_frame();
  void draw(const minibatch::Draws& draws, int64_t first, int32_t count, minibatch::Quad* vectors);
  void draw_start();
  void draw_batch(int64_t step);
  void resume(const Checkpoint& checkpoint);
  void take_step();
  void adjust_prices();
  void revive();
  void read_poll();
  void write_centroids();

  const Executor& exec_;
  const Task& task_;
  Monitor& monitor_;
  const DeviceModel& model_;
  MiniBatchOps& ops_;
  bool fingerprints_;
  Schedule schedule_;
  int32_t quads_;
  Workspace<Arrays> arrays_;
  BatchReader reader_;
  CentroidIndex index_;
  RandomStream random_;
  minibatch::Frame frame_;
  Position position_;
  int points_read_ = 0;
  bool met_invalid_ = false;
};

}  // namespace flashkmeans::engine
