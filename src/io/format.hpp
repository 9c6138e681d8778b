// How a file format plugs in.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/matrix.hpp"

namespace flashkmeans::io {

/// A file to be recognised.
struct Probe {
  static constexpr int64_t kHeadBytes = 4096;
  explicit Probe(FilePtr opened);

  FilePtr file;
  std::string name;  ///< The file's name without its folder, in lower case.
  std::string head;  ///< Its first `kHeadBytes`, or all of it.
};

/// The strongest match wins, and of equals the first format. Below `content`, well-known files that cannot be read (Git
/// LFS pointers, HTML pages, MATLAB 5, netCDF-3 and so on) are refused before any format opens them.
enum class Match {
  none,
  guess,      ///< It looks like one. Such files are not taken as shards of a folder.
  name,       ///< The extension says so.
  requested,  ///< The options say so.
  content,    ///< A signature says so.
};

struct Format {
  const char* name;
  Match (*recognise)(const Probe&, const InputOptions&);
  /// Refuses what it cannot read. A valid file without rows gives a matrix without rows.
  std::unique_ptr<Matrix> (*open)(const Probe&, const InputOptions&);
  /// Every array in the file. Null for a format that holds one matrix.
  std::vector<ArrayInfo> (*list)(const Probe&, const InputOptions&);
  /// It has no header, so a file of 0 bytes is a valid one without rows. `open` never gets such a file.
  bool may_be_blank = false;
};

/// Defined in hdf5/.
Format hdf5_format();
/// All the others. Defined in formats/.
std::span<const Format> other_formats();

/// The best match of all formats.
std::pair<Format, Match> recognise(const Probe& probe, const InputOptions& options);

/// Recognises and opens one file.
std::unique_ptr<Matrix> open_matrix(const std::string& path, const InputOptions& options);

}  // namespace flashkmeans::io
