// The checkpoint of a quantizer's training: that of the fit that is under way, and what came before it.
#pragma once

#include "flashkmeans/quantizers.hpp"
#include "io/result/checkpoint.hpp"

namespace flashkmeans::io {

struct QuantizerJob {
  Job fit;            ///< Its `dims` are those of a codebook.
  std::string flags;  ///< The quantizer's own, as a message can show them.
};

struct SavedTraining {
  QuantizerJob job;
  QuantizerCheckpoint state;
};

/// The caller commits the file.
void write_quantizer_checkpoint(const StagedFile& file, const QuantizerJob& job, const QuantizerCheckpoint& state);
SavedTraining read_quantizer_checkpoint(const std::string& path);

}  // namespace flashkmeans::io
