#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "engine/survey.hpp"

namespace flashkmeans::engine {

/// Lloyd's loop. The device closes iterations and decides convergence; the host follows by polling its records.
class Lloyd {
 public:
  Lloyd(const Context& context, const Job& job, RowStore& store, const DeviceModel& model, const Findings& findings);
  static Bytes reserve(const Context& context, const Job& job, const SumLayout& layout, int64_t return_rows);

  /// Begins a run from the model's centroids, or from the checkpoint's if it has any.
  void start(const Checkpoint& checkpoint);
  /// Iterates until every problem has stopped. `save` is called between iterations when a checkpoint is due.
  /// `hand_over`, if given, enqueues copies of the outcome. It may be called behind the last iteration that is allowed,
  /// before the wait for it. Returns whether that happened and nothing has changed since.
  bool run(const std::function<void()>& save, const std::function<void()>& hand_over);
  /// Describes the last finished iteration, also after a pass was cut short.
  void describe(Checkpoint& checkpoint);

  [[nodiscard]] const Summary& summary(int32_t problem) const { return tracks_[problem].summary; }
  /// Whether the tracked blocks have the labels of the last iteration.
  [[nodiscard]] bool has_labels() const { return passes_ > 0; }
  /// The centroids before their last move, if the labels may have to be made again from them.
  [[nodiscard]] double* centroids_before_last() const { return before_last_.get(); }
  /// Whether all problems have the sums of their last iteration at hand.
  [[nodiscard]] bool keeps_last_sums() const { return !uses_totals_ || job_.problems == 1; }
  /// Those sums, if they do and there has been one.
  [[nodiscard]] const int64_t* last_sums() const;

 private:
  struct Track {
    Summary summary;
    RunState state = RunState::running;
    double threshold = 0;
    int64_t changes = 0;
    /// Of the latest iteration that had empty clusters: the number it ended on, the rows it took, its labels.
    int halted_at = -1;
    int64_t refilled = 0;
    uint64_t label_hash = 0;
  };

  [[nodiscard]] bool keeps_before_last() const;
  [[nodiscard]] int iterations_left() const;
  [[nodiscard]] bool any_in(RunState state) const;
  void resume(const Checkpoint& checkpoint);
  void upload_status();
  void enqueue(int iterations);
  void iterate();
  void assign_block(const StoredBlock& block, Visit visit);
  void finalize(const int64_t* sums, bool halt_on_empty);
  void set_thresholds(int64_t* column_sums);
  void post_poll(int iterations);
  void read_poll();
  void catch_up();
  void refill_halted();
  void stash(Buffer<double>& copy);

  const Context& context_;
  const Job& job_;
  RowStore& store_;
  const DeviceModel& model_;
  const Findings& findings_;
  const SumLayout& layout_;
  int64_t words_;
  bool incremental_;      ///< Tracked blocks move only their changed rows.
  int64_t tracked_rows_;  ///< Of the whole team, if incremental.
  bool uses_totals_;      ///< `finalize` cannot read the persistent sums alone.
  bool needs_thresholds_;
  double expected_seconds_;
  Buffer<int64_t> persistent_;
  Buffer<int64_t> totals_;
  Buffer<double> before_last_;
  Buffer<double> before_refill_;
  Buffer<RunStatus> status_out_;
  Buffer<std::byte> mirrors_[kPolls];
  std::vector<Track> tracks_;
  std::deque<int> polls_;  ///< The iterations enqueued before each poll that is on its way.
  int64_t polls_posted_ = 0;
  int passes_ = 0;
  int first_iteration_ = 0;
  bool started_ = false;
  bool captured_ = false;
  std::function<void()> one_iteration_;
  Stopwatch since_iteration_;
};

}  // namespace flashkmeans::engine
