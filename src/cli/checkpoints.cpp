#include "cli/checkpoints.hpp"

#include <unistd.h>

#include <tuple>

#include "cli/destinations.hpp"
#include "cli/interrupts.hpp"
#include "cli/values.hpp"

namespace flashkmeans::cli {

std::string position_text(const io::Job& job, const Checkpoint& state) {
  if (!io::holds_progress(state)) return "the start";
  const int iterations = io::finished_iterations(job, state);
  std::string place = concat("iteration ", iterations);
  if (job.settings.is_minibatch() && iterations == 0) {
    const char* part = state.centroids.empty() ? "the start of"
                       : state.iteration == 0  ? "partway through"
                                               : "the end of";
    place = concat(part, " the training");
  }
  return place + (state.run > 0 ? concat(" of run ", state.run + 1) : "");
}

Checkpoints::Checkpoints(const Arguments& arguments, bool writes, const Console& console)
    : path_(io::checkpoint_path_for(arguments.output)),
      result_path_(arguments.output),
      resume_(arguments.resume),
      writes_(writes),
      console_(console) {
  if (exists(path_) && (resume_ || writes_)) {
    try {
      earlier_ = io::read_checkpoint(path_);
    } catch (const Error&) {
      if (resume_) throw;
    }
    if (earlier_ && earlier_->job.rows == 0) earlier_.reset();
  }
  if (!resume_ && earlier_ && io::holds_progress(earlier_->state)) {
    console.warn(concat("starting afresh, though ", path_, " can go on from ",
                        position_text(earlier_->job, earlier_->state),
                        "; to continue from it, stop now and add --resume"));
  }
  prepare_blank();
}

Checkpoints::~Checkpoints() {
  const Interrupts::Hold hold;
  hold.set_rescue({});
}

void Checkpoints::prepare_blank() {
  if (!writes_) return;
  const Interrupts::Hold hold;
  blank_.reset();
  if (earlier_ && io::holds_progress(earlier_->state)) return announce(hold, earlier_->job, earlier_->state);
  io::write_checkpoint(blank_.emplace(path_, result_path_), job_, {});
  hold.set_rescue([this] {
    if (blank_) blank_->commit();
  });
  announce(hold, job_, {});
}

void Checkpoints::announce(const Interrupts::Hold& hold, const io::Job& job, const Checkpoint& state) const {
  hold.set_farewell(concat("add --resume to continue from ", position_text(job, state), ", kept in ", path_));
}

void Checkpoints::refuse(const std::string& cause) const {
  io::refuse(path_, cause, ". Repeat the command that made it, or leave out --resume to start afresh");
}

const Checkpoint* Checkpoints::begin(const io::Job& job) {
  job_ = job;
  if (resume_ && earlier_) {
    const std::string difference = io::describe_difference(earlier_->job, job);
    if (!difference.empty()) refuse("the checkpoint was made with " + difference);
  }
  prepare_blank();
  if (!resume_) return nullptr;
  if (!earlier_ || !io::holds_progress(earlier_->state)) {
    console_.note(concat("nothing to resume in ", path_, "; starting afresh"));
    return nullptr;
  }
  console_.note(concat("resuming from ", position_text(earlier_->job, earlier_->state), " in ", path_));
  return &earlier_->state;
}

bool Checkpoints::would_lose_progress(const Checkpoint& state) const {
  if (!io::holds_progress(state)) return true;  // The blank checkpoint says as much.
  if (saved_ || !earlier_) return false;
  const Checkpoint& kept = earlier_->state;
  return io::describe_difference(earlier_->job, job_).empty() && kept.data_fingerprint == state.data_fingerprint &&
         std::tie(state.run, state.iteration) < std::tie(kept.run, kept.iteration);
}

void Checkpoints::save(const Checkpoint& state) {
  if (!writes_ || would_lose_progress(state)) return;
  const Interrupts::Hold hold;
  blank_.reset();
  io::StagedFile file(path_, result_path_);
  io::write_checkpoint(file, job_, state);
  file.commit();
  saved_ = true;
  announce(hold, job_, state);
}

void Checkpoints::remove() {
  blank_.reset();
  unlink(path_.c_str());
}

}  // namespace flashkmeans::cli
