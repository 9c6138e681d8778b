// The rules for which files a command may replace.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "io/input.hpp"
#include "io/result/kind.hpp"

namespace flashkmeans::cli {

/// A device and an inode.
using FileIdentity = std::pair<uint64_t, uint64_t>;

/// Every file that a command will write. Making it checks them all, so that no work is wasted.
class Destinations {
 public:
  /// `kind` is that of `arguments.output`, which may replace a file of the same kind without --force.
  Destinations(const Arguments& arguments, io::FileKind kind, const Console& console);

  /// Checks the files of the exports with a {stem}, and makes their folders.
  void add_shards(std::span<const io::Shard> shards);
  /// Refuses a destination that `input` reads: a shard of a folder, or the target of a link.
  void spare(const io::Input& input) const;
  /// Refuses an output that is in the way now, for a last look after long work.
  void check_output() const { check_replaceable(arguments_.output, kind_); }

 private:
  void add(const std::string& path, io::FileKind kind);
  void check_replaceable(const std::string& path, io::FileKind kind) const;

  const Arguments& arguments_;
  io::FileKind kind_;
  std::set<FileIdentity> inputs_;             ///< Those that the arguments name.
  std::map<std::string, std::string> paths_;  ///< As given, by where they lead.
};

/// The output. Without one, the result is only a step towards the exports, and is staged beside the first.
std::string result_path_for(const Arguments& arguments);

bool exists(const std::string& path);

}  // namespace flashkmeans::cli
