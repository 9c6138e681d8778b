#include "io/result/checkpoint.hpp"

#include <algorithm>
#include <array>

#include "engine/stages/minibatch/schedule.hpp"
#include "io/result/archive.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

struct CentroidSet {
  const char* name;
  std::vector<double> Checkpoint::* member;
};

constexpr std::array<CentroidSet, 3> kCentroidSets = {{{"centroids", &Checkpoint::centroids},
                                                       {"previous_centroids", &Checkpoint::previous_centroids},
                                                       {"best_centroids", &Checkpoint::best_centroids}}};

template <class State, class Visitor>
void for_each_state_attribute(State& state, const Visitor& visit) {
  visit("data_fingerprint", state.data_fingerprint);
  visit("run", state.run);
  visit("iteration", state.iteration);
  visit("converged", state.converged);
  visit("best_inertia", state.best_inertia);
  visit("best_converged", state.best_converged);
}

uint64_t checksum_of(const Checkpoint& state) {
  const std::array<double, 5> position = {static_cast<double>(state.run), static_cast<double>(state.iteration),
                                          state.converged ? 1.0 : 0.0, state.best_inertia,
                                          state.best_converged ? 1.0 : 0.0};
  uint64_t sum = checksum(position);
  for (const CentroidSet& set : kCentroidSets) sum = checksum(state.*set.member, sum);
  return sum;
}

std::string shown(bool value) { return value ? "on" : "off"; }
std::string shown(const auto& value) { return concat(value); }

}  // namespace

int finished_iterations(const Job& job, const Checkpoint& state) {
  return job.settings.is_minibatch() ? std::max(state.iteration, engine::kCurvePoints) - engine::kCurvePoints
                                     : state.iteration;
}

std::string describe_difference(const Job& saved, const Job& now) {
  if (saved.rows != now.rows || saved.dims != now.dims) {
    return concat("other data: ", saved.rows, " x ", saved.dims, ", not ", now.rows, " x ", now.dims);
  }
  if (saved.first_row_checksum != 0 && saved.first_row_checksum != now.first_row_checksum) {
    return "other data: the first row differs";
  }
  std::string changes;
  for_each_setting([&](const char* /*name*/, const char* flag, auto member) {
    if (saved.settings.*member == now.settings.*member) return;
    changes += concat(changes.empty() ? "other options: " : "; ", flag, " ", shown(saved.settings.*member), ", not ",
                      shown(now.settings.*member));
  });
  return changes;
}

void write_checkpoint(const StagedFile& file, const Job& job, const Checkpoint& state) {
  size_t bytes = (state.history.size() + state.best_history.size()) * sizeof(IterationStats);
  for (const CentroidSet& set : kCentroidSets) bytes += (state.*set.member).size() * sizeof(double);
  lay_out_archive(file, FileKind::checkpoint, {}, static_cast<int64_t>(bytes));

  ArchiveWriter archive(file);
  archive.set("rows", job.rows);
  archive.set("dims", job.dims);
  archive.set("first_row_checksum", job.first_row_checksum);
  write_settings(archive, job.settings);
  for_each_state_attribute(state, [&](const char* name, auto value) { archive.set(name, value); });
  archive.set("checksum", checksum_of(state));
  for (const CentroidSet& set : kCentroidSets) {
    const std::vector<double>& values = state.*set.member;
    if (!values.empty()) archive.add(set.name, values, {std::ssize(values) / job.dims, job.dims});
  }
  write_history(archive, "history", state.history);
  write_history(archive, "best_history", state.best_history);
  archive.close();
}

SavedRun read_checkpoint(const std::string& path) {
  const ArchiveReader archive(path, FileKind::checkpoint);
  SavedRun saved;
  archive.get("rows", saved.job.rows);
  archive.get("dims", saved.job.dims);
  archive.get("first_row_checksum", saved.job.first_row_checksum);
  saved.job.settings = read_settings(archive);
  for_each_state_attribute(saved.state, [&](const char* name, auto& value) { archive.get(name, value); });
  for (const CentroidSet& set : kCentroidSets) saved.state.*set.member = archive.all<double>(set.name, 2);
  saved.state.history = read_history(archive, "history");
  saved.state.best_history = read_history(archive, "best_history");

  uint64_t expected = 0;
  archive.get("checksum", expected);
  if (checksum_of(saved.state) != expected) {
    refuse(path, "the checkpoint is damaged: its checksum is wrong; delete it to start afresh");
  }
  return saved;
}

}  // namespace flashkmeans::io
