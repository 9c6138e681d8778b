// The checkpoint file: see docs/result-file.md.
#pragma once

#include <cstdint>
#include <string>

#include "flashkmeans/kmeans.hpp"
#include "io/result/record.hpp"
#include "io/result/staged_file.hpp"

namespace flashkmeans::io {

/// The run that a checkpoint belongs to.
struct Job {
  int64_t rows = 0;  ///< 0 if the run was stopped before its input was open.
  int64_t dims = 0;
  Settings settings;
  /// `Checkpoint::data_fingerprint` alone is blind to reordered columns and to a shift of all rows. 0: not recorded.
  uint64_t first_row_checksum = 0;
};

struct SavedRun {
  Job job;
  Checkpoint state;
};

inline std::string checkpoint_path_for(const std::string& result_path) { return result_path + ".checkpoint"; }

/// Whether there is anything to continue from.
inline bool holds_progress(const Checkpoint& state) { return state.run > 0 || !state.centroids.empty(); }

/// Lloyd's, without the points that mini-batch training counts as iterations.
int finished_iterations(const Job& job, const Checkpoint& state);

/// Such as "other options: --seed 1, not 2", or empty if the jobs are the same.
std::string describe_difference(const Job& saved, const Job& now);

/// The caller commits the file.
void write_checkpoint(const StagedFile& file, const Job& job, const Checkpoint& state);
SavedRun read_checkpoint(const std::string& path);

}  // namespace flashkmeans::io
