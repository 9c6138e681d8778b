#include "io/result/quantizer_checkpoint.hpp"

#include <array>

#include "io/result/archive.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

uint64_t training_checksum(const QuantizerCheckpoint& state) {
  const std::array<double, 2> position = {static_cast<double>(state.codebooks), static_cast<double>(state.rounds)};
  return checksum(state.rotation, checksum(state.centroids, checksum(position)));
}

}  // namespace

void write_quantizer_checkpoint(const StagedFile& file, const QuantizerJob& job, const QuantizerCheckpoint& state) {
  constexpr int64_t kSpareBytes = 4 << 20;
  size_t values = 0;
  for (const auto* array : {&state.centroids, &state.rotation, &state.fit.centroids, &state.fit.previous_centroids,
                            &state.fit.best_centroids})
    values += array->size();
  file.require_room(static_cast<int64_t>(values * sizeof(double)) + kSpareBytes);
  write_checkpoint(file, job.fit, state.fit);
  ArchiveWriter archive(file);
  archive.set("quantizer", job.flags);
  archive.set("quantizer_fingerprint", state.fingerprint);
  archive.set("quantizer_checksum", training_checksum(state));
  archive.set("finished_codebooks", state.codebooks);
  archive.set("finished_rounds", state.rounds);
  archive.add("codebooks", state.centroids);
  if (!state.rotation.empty()) archive.add("rotation", state.rotation);
  archive.close();
}

SavedTraining read_quantizer_checkpoint(const std::string& path) {
  SavedRun fit = read_checkpoint(path);
  SavedTraining saved{{fit.job, ""}, {}};
  QuantizerCheckpoint& state = saved.state;
  const ArchiveReader archive(path, FileKind::checkpoint);
  archive.get("quantizer", saved.job.flags);
  if (saved.job.flags.empty())
    refuse(path, "it is the checkpoint of a fit, not of a quantizer; delete it to start afresh");
  archive.get("quantizer_fingerprint", state.fingerprint);
  archive.get("finished_codebooks", state.codebooks);
  archive.get("finished_rounds", state.rounds);
  state.centroids = archive.all<double>("codebooks");
  state.rotation = archive.all<double>("rotation");
  state.fit = std::move(fit.state);
  uint64_t expected = 0;
  archive.get("quantizer_checksum", expected);
  if (training_checksum(state) != expected)
    refuse(path, "the checkpoint is damaged: its checksum is wrong; delete it to start afresh");
  return saved;
}

}  // namespace flashkmeans::io
