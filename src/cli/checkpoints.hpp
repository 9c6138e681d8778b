// The checkpoint of one `fit`, from its first moment to its last.
#pragma once

#include <optional>
#include <string>

#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "cli/interrupts.hpp"
#include "io/result/checkpoint.hpp"

namespace flashkmeans::cli {

/// Where a run would continue, such as "iteration 7 of run 2".
std::string position_text(const io::Job& job, const Checkpoint& state);

class Checkpoints {
 public:
  /// Every rank reads the checkpoint; only one `writes`. From here on a signal leaves a checkpoint.
  Checkpoints(const Arguments& arguments, bool writes, const Console& console);
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;
  ~Checkpoints();

  /// Returns the state to continue from, or null. Under --resume it refuses a checkpoint of another job.
  const Checkpoint* begin(const io::Job& job);
  /// Does nothing if the file holds a later state.
  void save(const Checkpoint& state);
  /// Call it under the `Interrupts::Hold` that commits the result.
  void remove();

  /// Refuses the checkpoint, by its name and with the way out.
  [[noreturn]] void refuse(const std::string& cause) const;

 private:
  [[nodiscard]] bool would_lose_progress(const Checkpoint& state) const;
  void prepare_blank();
  void announce(const Interrupts::Hold& hold, const io::Job& job, const Checkpoint& state) const;

  std::string path_;
  std::string result_path_;  ///< The checkpoint is as private as the result.
  bool resume_;
  bool writes_;
  const Console& console_;
  io::Job job_;
  std::optional<io::SavedRun> earlier_;  ///< What the file held when this run started.
  std::optional<io::StagedFile> blank_;  ///< Ready for the watchdog, which must not wait for HDF5's lock.
  bool saved_ = false;
};

}  // namespace flashkmeans::cli
