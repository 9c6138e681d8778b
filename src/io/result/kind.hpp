// Tells the files that flashkmeans wrote from all others.
#pragma once

#include <string>

namespace flashkmeans::io {

constexpr int kFormatVersion = 1;
/// For the quantizers that a reader of version 1 would encode wrongly with.
constexpr int kQuantizerFormatVersion = 2;

enum class FileKind { other, result, checkpoint, quantizer, generated };

/// "result", "checkpoint", "quantizer" or "generated data set".
const char* name_of(FileKind kind);

/// `other` also for what is absent or unreadable. Refuses a file of ours with a newer format version.
FileKind kind_of(const std::string& path);

}  // namespace flashkmeans::io
