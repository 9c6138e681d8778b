#include "cli/quantize/checkpoints.hpp"

#include <unistd.h>

#include "cli/checkpoints.hpp"
#include "cli/destinations.hpp"
#include "cli/values.hpp"

namespace flashkmeans::cli {

QuantizerCheckpoints::QuantizerCheckpoints(const Arguments& arguments, io::QuantizerJob job, bool writes,
                                           const Console& console)
    : path_(io::checkpoint_path_for(arguments.output)),
      output_path_(arguments.output),
      job_(std::move(job)),
      writes_(writes) {
  if (!arguments.resume) {
    if (exists(path_)) console.warn(concat("starting afresh; to continue from ", path_, ", stop now and add --resume"));
    return;
  }
  if (!exists(path_)) {
    console.note(concat("nothing to resume in ", path_, "; starting afresh"));
    return;
  }
  io::SavedTraining saved = io::read_quantizer_checkpoint(path_);
  if (saved.job.flags != job_.flags)
    refuse(concat("the checkpoint is of another quantizer: ", saved.job.flags, "; not ", job_.flags));
  if (const std::string difference = io::describe_difference(saved.job.fit, job_.fit); !difference.empty())
    refuse("the checkpoint was made with " + difference);
  earlier_ = std::move(saved.state);
  console.note(concat("resuming ", position_of(*earlier_), " from ", path_));
  Interrupts::Hold().set_farewell(farewell(*earlier_));
}

std::string QuantizerCheckpoints::position_of(const QuantizerCheckpoint& state) const {
  if (state.rounds > 0) return concat("after refit ", state.rounds);
  if (io::holds_progress(state.fit))
    return concat("codebook ", state.codebooks + 1, " at ", position_text(job_.fit, state.fit));
  return state.codebooks > 0 ? concat("after codebook ", state.codebooks) : "at the first codebook";
}

std::string QuantizerCheckpoints::farewell(const QuantizerCheckpoint& state) const {
  return concat("add --resume to continue ", position_of(state), ", kept in ", path_);
}

void QuantizerCheckpoints::save(const QuantizerCheckpoint& state) const {
  if (!writes_) return;
  const Interrupts::Hold hold;
  io::StagedFile file(path_, output_path_);
  io::write_quantizer_checkpoint(file, job_, state);
  file.commit();
  hold.set_farewell(farewell(state));
}

void QuantizerCheckpoints::remove() const { unlink(path_.c_str()); }

void QuantizerCheckpoints::refuse(const std::string& cause) const {
  io::refuse(path_, cause, ". Repeat the command that made it, or leave out --resume to start afresh");
}

}  // namespace flashkmeans::cli
