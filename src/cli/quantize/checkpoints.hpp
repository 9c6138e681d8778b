// The checkpoint of one `quantize`.
#pragma once

#include <optional>

#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "io/result/quantizer_checkpoint.hpp"

namespace flashkmeans::cli {

class QuantizerCheckpoints {
 public:
  /// Every rank reads the checkpoint; only one `writes`. Under --resume it refuses one of another job.
  QuantizerCheckpoints(const Arguments& arguments, io::QuantizerJob job, bool writes, const Console& console);

  /// The state to continue from, or null.
  [[nodiscard]] const QuantizerCheckpoint* earlier() const { return earlier_ ? &*earlier_ : nullptr; }
  void save(const QuantizerCheckpoint& state) const;
  /// Call it under the `Interrupts::Hold` that commits the output.
  void remove() const;
  /// Refuses the checkpoint, by its name and with the way out.
  [[noreturn]] void refuse(const std::string& cause) const;

 private:
  [[nodiscard]] std::string position_of(const QuantizerCheckpoint& state) const;
  [[nodiscard]] std::string farewell(const QuantizerCheckpoint& state) const;

  std::string path_;
  std::string output_path_;  ///< The checkpoint is as private as the output.
  io::QuantizerJob job_;
  bool writes_;
  std::optional<QuantizerCheckpoint> earlier_;
};

}  // namespace flashkmeans::cli
