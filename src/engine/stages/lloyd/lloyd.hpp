#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "engine/stages/labelling.hpp"
#include "engine/stages/monitor.hpp"
#include "engine/stages/survey.hpp"

namespace flashkmeans::engine {

/// Lloyd's loop. The device closes iterations and decides convergence; the host follows by polling its records.
class Lloyd {
 public:
  /// `relabels`: a pass will label the rows for the final centroids.
  Lloyd(const Executor& exec, const Task& task, Monitor& monitor, RowStore& store, const DeviceModel& model,
        const Survey& survey, bool relabels);
  static Bytes workspace(const Executor& exec, const Task& task, const Layout& rows, const SumLayout& sums,
                         bool relabels) {
    return workspace_bytes<Arrays>(exec, task, rows, sums, relabels);
  }

  /// Begins a run from the model's centroids, or from the checkpoint's if it has any.
  void start(const Checkpoint& checkpoint);
  /// Iterates until every problem has stopped. `save` is called between iterations when a checkpoint is due.
  void run(const std::function<void()>& save);
  /// Describes the last finished iteration, also after a pass was cut short.
  void describe(Checkpoint& checkpoint);

  [[nodiscard]] const Summary& summary(int32_t problem) const { return tracks_[problem].summary; }
  /// What tracked blocks need in order to have the labels of the final centroids.
  [[nodiscard]] std::optional<Visit> relabelling() const;
  /// Without `relabels`: writes the last iteration's labels and counts and the centroids. Returns each inertia.
  std::vector<double> keep_last_labels();

 private:
  struct Arrays {
    Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& rows, const SumLayout& sums,
           bool relabels);

    int64_t* persistent;  ///< Sums of the tracked rows, which only changed rows move between.
    int64_t* totals;
    int64_t* column_sums;
    int64_t* counts;
    double* before_last;  ///< The centroids before their last move.
    double* before_refill;
    RunStatus* status_out;
    std::byte* polls;
  };

  struct Track {
    Summary summary;
    RunState state = RunState::running;
    double threshold = 0;
    int64_t changes = 0;
    bool imprecise = false;  ///< Its last inertia has yet to be measured.
    /// Of the latest iteration that had empty clusters: the number it ended on, the rows it took, its labels.
    int halted_at = -1;
    int64_t refilled = 0;
    uint64_t label_hash = 0;
  };

  [[nodiscard]] int iterations_left() const;
  [[nodiscard]] bool any_in(RunState state) const;
  [[nodiscard]] bool is_halted() const;
  [[nodiscard]] double most_explained(int32_t problem) const;
  [[nodiscard]] int64_t* sums() const { return uses_totals_ ? arrays_.totals : arrays_.persistent; }
  [[nodiscard]] bool keeps_last_sums() const { return !uses_totals_ || task_.problems == 1; }
  void resume(const Checkpoint& checkpoint);
  void upload_status();
  void enqueue(int iterations);
  void enqueue_iteration();
  void finalize(const int64_t* sums, bool halt_on_empty);
  void set_thresholds();
  void post_poll(int iterations);
  void read_poll();
  void catch_up();
  void refill_halted();
  void measure_imprecise();
  void hand_over(bool with_counts);

  const Executor& exec_;
  const Task& task_;
  Monitor& monitor_;
  RowStore& store_;
  const DeviceModel& model_;
  const Survey& survey_;
  const SumLayout& layout_;
  bool relabels_;
  int64_t words_;
  bool incremental_;      ///< Tracked blocks move only their changed rows.
  int64_t tracked_rows_;  ///< Of all members, if incremental.
  bool uses_totals_;      ///< `finalize` cannot read the persistent sums alone.
  bool keeps_before_last_;
  bool needs_thresholds_;
  Workspace<Arrays> arrays_;
  std::vector<Track> tracks_;
  std::deque<int> polls_;  ///< The iterations enqueued before each poll that is on its way.
  int64_t polls_posted_ = 0;
  int passes_ = 0;
  int first_iteration_ = 0;
  bool handed_over_ = false;  ///< The final centroids and counts are on their way to the targets.
  Stopwatch since_iteration_;
};

}  // namespace flashkmeans::engine
